//! What can become of a message.

/// Names a message that the test published. It is not the `message_id` property, and no consumer
/// sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub(crate) u64);

/// How a message left its queue for good.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// A consumer acked it.
    Acked,
    /// The container put a copy in a parking queue, then acked the original.
    Parked {
        /// The parking queue.
        queue: String,
        /// Why the last attempt failed.
        reason: String,
        /// How often the handler tried.
        attempts: u32,
    },
    /// The broker moved it through its queue's dead-letter exchange.
    DeadLettered {
        /// Where it went; the oldest queue, if it went to several.
        queue: String,
        /// Why.
        cause: Cause,
    },
    /// It is gone, with no ack and no copy.
    Dropped(Cause),
}

/// Why the broker dead-lettered or dropped a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A consumer rejected it without requeueing.
    Rejected,
    /// Its time to live ran out.
    Expired,
    /// Its queue was full.
    MaxLength,
    /// It came back to a quorum queue too often.
    DeliveryLimit,
    /// Its queue was deleted, or was transient and the broker stopped.
    QueueDeleted,
    /// It was transient and the broker stopped.
    Restart,
    /// It was not mandatory and matched no queue.
    Unroutable,
}
