//! Streams and super streams, under the same container as queues.
//!
//! A stream keeps its messages, so a reader needs two things that a queue's consumer does not: a
//! place to [`Start`], and a record of its progress. [`Streams`] takes those, and gives the usual
//! [`ContainerBuilder`](crate::ContainerBuilder).
//!
//! ```
//! # use leveret_core::{Broker, Message, stream::{Start, protocol::Protocol}};
//! # async fn run(broker: &Broker, native: impl Protocol) -> leveret_core::Result<()> {
//! let streams = broker.streams().protocol(native).name("billing").start_at(Start::First);
//! let container = streams
//!     .read("events")
//!     .concurrency(8)
//!     .start(|event: Message| async move { println!("offset {:?}", event.offset()) })
//!     .await?;
//! # container.stop().await
//! # }
//! ```

// A stream is a backend around another. A `channel` passes declarations and copies through, and
// answers a subscription with a `line`, which a `reader` fills from a `protocol`. The line's
// `tracker` turns settlements into the offset that the reader stores, and its `bookmark` outlives
// the channel. `continuity` checks that what is read follows on from what was, and a `lookout`
// that a start by time skips nothing. A `pin` makes an offset of "from now on".
mod bookmark;
mod builder;
mod channel;
mod continuity;
mod line;
mod lookout;
mod offsets;
mod over_amqp;
mod pin;
pub mod protocol;
mod reader;
mod source;
mod super_stream;
mod tracker;

use std::time::SystemTime;

pub use builder::Streams;
pub use offsets::{Checkpoints, OffsetStore, StoreError};
pub use super_stream::SuperStream;

use crate::Message;
use crate::amqp::Queue;
use crate::backend::run::OFFSET;

/// Where to begin in a stream when no offset is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    /// At the oldest message that the stream still holds.
    First,
    /// At the newest chunk, which holds the last message and may hold some before it.
    Last,
    /// At the first message that is written from now on.
    Next,
    /// At this offset, or at the oldest message if that one is gone.
    Offset(u64),
    /// At the first chunk written at or after this time, by the broker's clock.
    Time(SystemTime),
}

impl Queue {
    /// A stream. Limit it with the argument `x-max-age` or `x-max-length-bytes`.
    pub fn stream(name: impl Into<String>) -> Self {
        Self::durable(name).argument("x-queue-type", "stream")
    }
}

impl Message {
    /// Its place in its stream. A copy that was parked in a queue keeps it.
    pub fn offset(&self) -> Option<u64> {
        self.header(OFFSET)?.as_i64()?.try_into().ok()
    }
}
