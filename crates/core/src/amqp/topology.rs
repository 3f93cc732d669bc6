//! Queues, exchanges and bindings to declare.

use super::{Table, Value, check_name, value};

/// A queue to declare.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Queue {
    /// Its name. If it is empty, the broker makes one up.
    pub name: String,
    /// Whether it outlives a restart of the broker.
    pub durable: bool,
    /// Whether it belongs to one connection and ends with it.
    pub exclusive: bool,
    /// Whether it ends with its last consumer.
    pub auto_delete: bool,
    /// Whether [`name`](Self::name) is only a label. See [`Queue::broker_named`].
    pub(crate) is_label: bool,
    /// Its `x-` arguments.
    pub arguments: Table,
}

impl Queue {
    /// A durable queue of the virtual host's default type, which is usually classic.
    pub fn durable(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            durable: true,
            exclusive: false,
            auto_delete: false,
            is_label: false,
            arguments: Table::new(),
        }
    }

    /// A durable, replicated queue.
    pub fn quorum(name: impl Into<String>) -> Self {
        Self::durable(name).argument("x-queue-type", "quorum")
    }

    /// A queue that belongs to one connection and ends with it.
    pub fn exclusive(name: impl Into<String>) -> Self {
        Self { durable: false, exclusive: true, ..Self::durable(name) }
    }

    /// For a container: an exclusive queue that the broker names, anew after each reconnect.
    /// `label` stands for it in bindings and everywhere else, and
    /// [`Container::queue_name`](crate::Container::queue_name) gives its name.
    pub fn broker_named(label: impl Into<String>) -> Self {
        Self { is_label: true, ..Self::exclusive(label) }
    }

    /// Makes the queue end with its last consumer.
    pub fn auto_delete(mut self) -> Self {
        self.auto_delete = true;
        self
    }

    /// Sets an argument, such as `x-dead-letter-exchange`.
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name.into(), value.into());
        self
    }
}

/// An exchange to declare.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Exchange {
    /// Its name.
    pub name: String,
    /// Its type: `direct`, `topic`, `fanout`, `headers`, or one from a plugin.
    pub kind: String,
    /// Whether it outlives a restart of the broker.
    pub durable: bool,
    /// Its arguments.
    pub arguments: Table,
}

impl Exchange {
    /// A durable exchange of any type.
    pub fn new(name: impl Into<String>, kind: impl Into<String>) -> Self {
        Self { name: name.into(), kind: kind.into(), durable: true, arguments: Table::new() }
    }

    /// A durable exchange that routes on equal keys.
    pub fn direct(name: impl Into<String>) -> Self {
        Self::new(name, "direct")
    }

    /// A durable exchange that routes on patterns with `*` and `#`.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(name, "topic")
    }

    /// A durable exchange that routes to every bound queue.
    pub fn fanout(name: impl Into<String>) -> Self {
        Self::new(name, "fanout")
    }
}

/// A route from an exchange to a queue.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Binding {
    /// Where messages come from.
    pub exchange: String,
    /// The key or pattern that they must match.
    pub routing_key: String,
    /// Where they go.
    pub queue: String,
    /// Its arguments, which a headers exchange matches on.
    pub arguments: Table,
}

impl Binding {
    /// Routes what `exchange` gets with `routing_key` to `queue`.
    pub fn new(
        exchange: impl Into<String>,
        routing_key: impl Into<String>,
        queue: impl Into<String>,
    ) -> Self {
        Self {
            exchange: exchange.into(),
            routing_key: routing_key.into(),
            queue: queue.into(),
            arguments: Table::new(),
        }
    }
}

/// Anything that can be declared.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Declaration {
    /// An exchange.
    Exchange(Exchange),
    /// A queue.
    Queue(Queue),
    /// A binding.
    Binding(Binding),
}

impl Declaration {
    /// Says why this cannot be sent.
    pub(crate) fn check(&self) -> Result<(), String> {
        let arguments = match self {
            Self::Exchange(exchange) => {
                check_name("exchange name", &exchange.name)?;
                check_name("exchange type", &exchange.kind)?;
                &exchange.arguments
            }
            Self::Queue(queue) => {
                check_name("queue name", &queue.name)?;
                &queue.arguments
            }
            Self::Binding(binding) => {
                check_name("exchange name", &binding.exchange)?;
                check_name("routing key", &binding.routing_key)?;
                check_name("queue name", &binding.queue)?;
                &binding.arguments
            }
        };
        value::check(arguments)
    }
}

impl From<Exchange> for Declaration {
    fn from(exchange: Exchange) -> Self {
        Self::Exchange(exchange)
    }
}

impl From<Queue> for Declaration {
    fn from(queue: Queue) -> Self {
        Self::Queue(queue)
    }
}

impl From<Binding> for Declaration {
    fn from(binding: Binding) -> Self {
        Self::Binding(binding)
    }
}

/// What the broker says of a queue. The counts are hints: a quorum queue whose
/// leader is slow to answer reports zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name, which the broker may have made up.
    pub name: String,
    /// Messages that wait for a consumer. Unacknowledged ones are not counted.
    pub ready: u32,
    /// Its consumers.
    pub consumers: u32,
}

impl QueueInfo {
    /// What a backend makes of `queue.declare-ok`.
    pub fn new(name: impl Into<String>, ready: u32, consumers: u32) -> Self {
        Self { name: name.into(), ready, consumers }
    }
}
