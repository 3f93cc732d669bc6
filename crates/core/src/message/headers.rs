//! The headers of parked and delayed copies. They are a stored format, and do not change.

/// The last error.
pub const REASON: &str = "x-exception-message";
/// The exchange that the message was first published to.
pub const EXCHANGE: &str = "x-original-exchange";
/// Its first routing key.
pub const ROUTING_KEY: &str = "x-original-routingKey";
/// The queue in which it failed.
pub const QUEUE: &str = "x-leveret-queue";
/// On a parked copy: its attempts in all.
pub const ATTEMPTS: &str = "x-leveret-attempts";
/// On a parked copy: when it was parked.
pub const PARKED_AT: &str = "x-leveret-parked-at";
/// On a parked copy: set if that queue is a stream.
pub const STREAM: &str = "x-leveret-stream";
/// On a delayed copy: its attempts so far.
pub const RETRY: &str = "x-leveret-retry";
/// Set if the original was not persistent.
pub const TRANSIENT: &str = "x-leveret-transient";
/// The original's `expiration`, which would expire the copy.
pub const EXPIRATION: &str = "x-leveret-expiration";
/// The original's `user_id`, for which the broker would refuse the copy.
pub const USER_ID: &str = "x-leveret-user-id";
/// The original's `CC`, which would route the copy elsewhere.
pub const CC: &str = "x-leveret-cc";
/// The original's `BCC`.
pub const BCC: &str = "x-leveret-bcc";
/// The `x-death` from before its first delay.
pub const DEATH: &str = "x-leveret-death";
