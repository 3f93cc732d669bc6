//! Steps between a delivery and its handler: post-processors, then the splitting of batches.
//!
//! They run on the handler's task. An error from one is a failure of that message alone.

#[cfg(feature = "compression")]
mod decompress;
mod split;

#[cfg(feature = "compression")]
pub use decompress::Decompress;
pub use split::{NoBatches, Splitter, SpringBatches};

use crate::{Failure, Message};

/// Changes or discards a message before its handler sees it. Any function of this shape is one.
///
/// A message that fails later is parked as it was received, so that a replay takes the same way.
pub trait PostProcessor: Send + Sync + 'static {
    /// Gives the message to go on with, or `None` to ack it unhandled.
    fn process(&self, message: Message) -> Result<Option<Message>, Failure>;
}

impl<F> PostProcessor for F
where
    F: Fn(Message) -> Result<Option<Message>, Failure> + Send + Sync + 'static,
{
    fn process(&self, message: Message) -> Result<Option<Message>, Failure> {
        self(message)
    }
}
