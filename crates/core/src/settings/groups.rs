//! Settings for subscribing, settling and stopping.

use std::time::Duration;

use super::setters::settings_group;
use crate::amqp::{Table, Value};

settings_group! {
    /// How a container subscribes to its queues.
    pub struct Consume {
        /// Whether to be the only consumer of each queue. While another is, the container starts
        /// all the same and waits its turn. Quorum queues ignore this.
        exclusive: bool = false,
        /// The protocol's `no-local` bit, which RabbitMQ ignores.
        no_local: bool = false,
        /// Whether the prefetch is shared by all queues of a channel. Quorum queues refuse this,
        /// and RabbitMQ 4.3 ignores it.
        global_prefetch: bool = false,
        /// A pause before each subscription, taken in turn, so that the sharding plugin can
        /// spread consumers evenly.
        delay: Duration = Duration::ZERO,
        /// All arguments of `basic.consume`.
        arguments: Table = Table::new(),
    }
}

impl Consume {
    /// Sets one argument of `basic.consume`.
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name.into(), value.into());
        self
    }

    /// The broker serves consumers of a higher priority first, while they have room.
    pub fn priority(self, priority: i32) -> Self {
        self.argument("x-priority", priority)
    }
}

/// Who settles a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AckMode {
    /// The container, by what the handler returns.
    #[default]
    Auto,
    /// The handler, through its [`Ack`](crate::Ack) argument. Taking one selects this mode.
    Manual,
    /// Nobody: a message is acked as its handler starts, so a failure or a crash loses it.
    ///
    /// This is not the protocol's no-ack, under which the broker ignores the prefetch and the
    /// client buffers without limit.
    None,
}

/// Gathers up to `size` messages, but waits no longer than `wait` from the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Batching {
    /// The most messages.
    pub(crate) size: u16,
    /// The longest wait. Later messages do not restart it.
    pub(crate) wait: Duration,
}

/// 100 messages or 100 ms.
impl Default for Batching {
    fn default() -> Self {
        Self { size: 100, wait: Duration::from_millis(100) }
    }
}

settings_group! {
    /// How a container uses its [`shutdown_timeout`](crate::ContainerBuilder::shutdown_timeout).
    pub struct Shutdown {
        /// Whether to work through the buffer too. By default only running handlers finish, and
        /// the rest is handed back.
        drain: bool = false,
        /// Whether handlers that overrun are dropped and their channels closed, as by default.
        /// If not, the stop returns on time and they finish in the background.
        force: bool = true,
    }
}

/// What a panic in a handler leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnPanic {
    /// It is a failed attempt like any other.
    #[default]
    Retry,
    /// The container stops, and the message goes back to its queue.
    Stop,
    /// The process exits with status 99, as Spring's does on a JVM error.
    Exit,
}

/// Which messages are suspected of killing the process.
///
/// A suspect runs alone for up to 10 s, with a marker left on the broker meanwhile. It is parked
/// once two such runs have not ended, which spares its innocent neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CrashGuard {
    /// Those that a quorum queue has had back three times.
    #[default]
    Counted,
    /// Every redelivered one. This works on classic queues too, which do not count, but makes
    /// the prefetched messages slow after each lost connection.
    Redelivered,
    /// None.
    Off,
}
