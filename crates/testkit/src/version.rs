//! The releases of RabbitMQ that the broker can play.

/// Which RabbitMQ to behave like.
///
/// | | 3.10 | 4.2 | 4.3 |
/// |---|---|---|---|
/// | A quorum queue's default delivery limit | none | 20 | 20 |
/// | A hand-back (`basic.nack`) counts toward it | yes | yes | no |
/// | Largest body | 128 MiB | 16 MiB | 16 MiB |
/// | The ack timeout | closes the channel | closes the channel | cancels the consumer; quorum queues only |
/// | Global prefetch | works | works | is per consumer |
/// | A queue that is neither durable nor exclusive | allowed | allowed | ends the connection |
/// | A publisher's `x-death` | counted on | ignored | ignored |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Version {
    /// RabbitMQ 3.10.
    V3_10,
    /// RabbitMQ 4.2.
    #[default]
    V4_2,
    /// RabbitMQ 4.3.
    V4_3,
}
