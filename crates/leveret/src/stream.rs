//! Streams and super streams, under the same container as queues. Begin with
//! [`Broker::streams`](leveret_core::Broker::streams), which gives a [`Streams`].
//!
//! The feature `stream` adds `Native`, RabbitMQ's stream protocol. Without it, streams are read
//! over AMQP 0-9-1.

pub use leveret_core::stream::*;
#[cfg(feature = "stream")]
pub use leveret_stream::{Native, NativeMessage};
