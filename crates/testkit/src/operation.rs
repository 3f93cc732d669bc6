//! What clients send to the broker.

use std::num::NonZeroU16;
use std::sync::Arc;

use leveret_core::amqp::{Binding, Exchange, Publication, Queue};
use leveret_core::backend::{Settlement, Subscribe, Tx};
use tokio::time::Instant;

/// Names a connection. Ids rise, and are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(crate) u64);

impl ConnectionId {
    /// Stands for the test when it declares or publishes by itself.
    pub(crate) const TEST: Self = Self(0);
}

/// Names a channel among those of all connections. Ids rise, and are never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChannelId(pub(crate) u64);

/// An entry of the [wire log](crate::MemoryBroker::wire_log).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logged {
    /// When the broker read it.
    pub at: Instant,
    /// The channel that it came on.
    pub channel: ChannelId,
    /// What was asked, whether or not it was granted.
    pub operation: Operation,
}

/// One request on a channel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Operation {
    /// `channel.open`.
    Open,
    /// `exchange.declare`.
    DeclareExchange(Exchange),
    /// `queue.declare`.
    DeclareQueue(Queue),
    /// `queue.bind`.
    Bind(Binding),
    /// A passive `queue.declare` of this queue.
    InspectQueue(String),
    /// `queue.delete` of this queue.
    DeleteQueue(String),
    /// `basic.qos`.
    Prefetch {
        /// How many deliveries may be unsettled.
        count: NonZeroU16,
        /// Whether that is for the whole channel.
        global: bool,
    },
    /// `basic.consume`.
    Subscribe(Subscribe),
    /// `basic.cancel` of this consumer tag.
    Cancel(String),
    /// An ack, a nack or a reject.
    Settle(Settlement),
    /// `basic.publish`, once for each message of a batch.
    Publish(Vec<Arc<Publication>>),
    /// `tx.select` or `tx.commit`.
    Transact(Tx),
    /// `channel.close`, by a call or by dropping the channel.
    Close,
}

/// A kind of call to the backend, for a fault to strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// Connecting.
    Connect,
    /// Opening a channel.
    OpenChannel,
    /// Declaring an exchange, a queue or a binding.
    Declare,
    /// Inspecting a queue.
    InspectQueue,
    /// Deleting a queue.
    DeleteQueue,
    /// Setting the prefetch.
    Prefetch,
    /// Subscribing.
    Subscribe,
    /// Cancelling a subscription.
    Cancel,
    /// Sending an ack, a nack or a reject.
    Settle,
    /// Publishing a batch.
    Publish,
    /// Committing a transaction.
    Commit,
    /// Selecting transactions.
    Transact,
    /// Closing a channel or a connection, other than by dropping it.
    Close,
}

impl Operation {
    pub(crate) fn call(&self) -> CallKind {
        match self {
            Self::Open => CallKind::OpenChannel,
            Self::DeclareExchange(_) | Self::DeclareQueue(_) | Self::Bind(_) => CallKind::Declare,
            Self::InspectQueue(_) => CallKind::InspectQueue,
            Self::DeleteQueue(_) => CallKind::DeleteQueue,
            Self::Prefetch { .. } => CallKind::Prefetch,
            Self::Subscribe(_) => CallKind::Subscribe,
            Self::Cancel(_) => CallKind::Cancel,
            Self::Settle(_) => CallKind::Settle,
            Self::Publish(_) => CallKind::Publish,
            Self::Transact(Tx::Commit) => CallKind::Commit,
            Self::Transact(Tx::Select) => CallKind::Transact,
            Self::Close => CallKind::Close,
        }
    }
}
