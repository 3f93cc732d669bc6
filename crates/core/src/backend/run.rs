//! Deliveries that share their memory, as a stream's do.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::Delivery;
use crate::amqp::Value;

/// The consumer argument that says where to start, and the header that holds a message's offset.
pub(crate) const OFFSET: &str = "x-stream-offset";

/// Messages with consecutive offsets. There may be gaps between chunks.
pub trait Chunk: Send + Sync + 'static {
    /// One offset for each message.
    fn offsets(&self) -> Range<u64>;

    /// The message at `index`, from 0. Its tag and its redelivered flag are not used.
    fn message(&self, index: usize) -> &dyn Delivery;

    /// A number that is the same whenever this process reads the message at `index`, and likely
    /// another for what a new stream of the same name holds at that offset.
    fn fingerprint(&self, index: usize) -> u64 {
        let (message, mut hasher) = (self.message(index), DefaultHasher::new());
        hasher.write(message.body());
        hasher.write(format!("{:?}", (message.properties(), message.headers())).as_bytes());
        hasher.finish()
    }

    /// The size of the bodies at `indices`, and whether any of those messages has `header`. Here
    /// the compiler knows the type of the messages, which makes this several times as fast.
    #[doc(hidden)]
    fn survey(&self, indices: Range<u32>, header: &str) -> (usize, bool) {
        indices.map(|index| self.message(index as usize)).fold((0, false), |(bytes, found), it| {
            (bytes + it.body().len(), found || it.header(header).is_some())
        })
    }
}

/// Consecutive messages of a chunk, delivered under consecutive tags.
pub struct Run {
    pub(crate) stream: Arc<str>,
    pub(crate) chunk: Arc<dyn Chunk>,
    /// Where they are in the chunk.
    pub(crate) indices: Range<u32>,
    pub(crate) first_tag: u64,
    pub(crate) redelivered: bool,
}

impl Run {
    /// The value of [`OFFSET`] for the message at `index`.
    pub(crate) fn offset(&self, index: u32) -> Value {
        (self.chunk.offsets().start + u64::from(index)).cast_signed().into()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("indices", &self.indices).finish_non_exhaustive()
    }
}
