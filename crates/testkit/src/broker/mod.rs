//! The in-memory broker, as a test sees it.

mod client;
mod faults;
mod inspect;
mod shared;
mod stream;
mod wait;

use std::fmt;
use std::time::Duration;

use leveret_core::amqp::{Declaration, Publication};
use leveret_core::backend::Result;

pub use self::faults::Permission;
pub use self::inspect::{ChannelStatus, ConnectionStatus, ConsumerStatus, QueueStatus};
use self::shared::Shared;
use crate::{ConnectionId, MessageId, Version};

/// A RabbitMQ in memory. It is a [`Backend`](leveret_core::backend::Backend), and its clones
/// share one broker: give one to the code under test and keep one.
///
/// Its own methods act at once, past any latency, alarm or denial, and panic when a test asks for
/// the impossible. It keeps time by tokio's clock, paused or not, and runs a task only while
/// something is due.
///
/// It has one virtual host, whatever the URL says. It has no policies, stream retention, plugins, direct
/// reply-to, at-least-once dead-lettering or message priorities in quorum queues.
#[derive(Clone)]
pub struct MemoryBroker {
    shared: Shared,
    patience: Option<Duration>,
}

impl Default for MemoryBroker {
    fn default() -> Self {
        Self::with_version(Version::default())
    }
}

impl fmt::Debug for MemoryBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBroker").field("queues", &self.queue_names()).finish_non_exhaustive()
    }
}

/// Setting up.
impl MemoryBroker {
    /// An empty broker that behaves like RabbitMQ 4.2.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty broker that behaves like `version`.
    pub fn with_version(version: Version) -> Self {
        Self { shared: Shared::new(version), patience: None }
    }

    /// Sets the time of a round trip, which starts at zero. A delivery or a settlement takes half
    /// of it and a call all of it. Tokio's timers round up to the millisecond.
    pub fn set_latency(&self, round_trip: Duration) {
        self.shared.update(|model| model.wire.round_trip = round_trip);
    }

    /// Sets how long later deliveries may stay unsettled: 30 minutes at first. It strikes on the
    /// dot, where RabbitMQ may be a minute late.
    pub fn set_ack_timeout(&self, timeout: Duration) {
        self.shared.update(|model| model.ack_timeout = timeout);
    }

    /// Sets how many channels a later connection may have: 2047 at first.
    pub fn set_channel_max(&self, channels: u16) {
        self.shared.update(|model| model.channel_max = channels);
    }

    /// Turns the recording of fates and of the wire log on or off. It starts on; with it off,
    /// memory does not grow with the messages that have passed.
    pub fn set_history(&self, enabled: bool) {
        self.shared.update(|model| model.history.enabled = enabled);
    }

    /// Adds a user, or changes the password of one. Until the first is added, any login works.
    pub fn add_user(&self, name: &str, password: &str) {
        self.shared.update(|model| model.faults.passwords.insert(name.into(), password.into()));
    }

    /// Declares a queue, an exchange or a binding. An exclusive queue is locked to every client.
    ///
    /// # Panics
    /// If RabbitMQ would refuse it.
    #[track_caller]
    pub fn declare(&self, declaration: impl Into<Declaration>) {
        let (declaration, by) = (declaration.into(), ConnectionId::TEST);
        let result = self.shared.update(|model| match declaration {
            Declaration::Exchange(exchange) => model.declare_exchange(by, exchange),
            Declaration::Queue(queue) => model.declare_queue(by, queue).map(drop),
            Declaration::Binding(binding) => model.bind(by, binding),
            other => panic!("the in-memory broker cannot declare {other:?}"),
        });
        granted("declare", result);
    }

    /// Publishes a message, and returns the id by which to ask for its [fate](Self::fate).
    ///
    /// # Panics
    /// If RabbitMQ would refuse, return or nack it, as when its queue is not declared.
    #[track_caller]
    pub fn publish(&self, message: Publication) -> MessageId {
        self.publish_redelivered(message, 0)
    }

    /// Publishes a message as if consumers had requeued it `times` times. It arrives flagged as
    /// redelivered, and a quorum queue counts those times toward its limit. Panics like
    /// [`publish`](Self::publish).
    #[track_caller]
    pub fn publish_redelivered(&self, message: Publication, times: u32) -> MessageId {
        granted("publish", self.shared.update(|model| model.inject(message, times)))
    }

    /// Publishes a message `count` times, for load: the copies share their content and have no
    /// fates. Panics like [`publish`](Self::publish).
    #[track_caller]
    pub fn publish_many(&self, message: Publication, count: usize) {
        granted("publish", self.shared.update(|model| model.inject_many(message, count)));
    }
}

#[track_caller]
fn granted<T>(action: &str, result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the test cannot {action} that: {error}"),
    }
}
