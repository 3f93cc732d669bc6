//! Configuring and starting a container.

mod code;
mod resolve;

use std::fmt;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::Container;
use super::engine::Parts;
use crate::amqp::Declaration;
use crate::handler::{Handler, Needs, Stack};
use crate::settings::{Batching, Settings};
use crate::{
    AckMode, Broker, Concurrency, Consume, CrashGuard, Error, Layout, OnFailure, OnPanic, Prefetch,
    Recovery, Result, Retry, Shutdown,
};

/// The settings of a [`Container`]. Only a queue is required. All are checked by
/// [`start`](Self::start), before it connects.
#[must_use = "nothing is consumed until `start`"]
pub struct ContainerBuilder {
    broker: Broker,
    settings: Settings,
    parts: Parts,
    refusal: Option<Error>,
}

impl ContainerBuilder {
    pub(super) fn new(broker: Broker, settings: Settings) -> Self {
        Self { broker, settings, parts: Parts::default(), refusal: None }
    }

    /// Has the start fail with an error that was found before there was a builder.
    pub(crate) fn unless(self, refusal: Option<Error>) -> Self {
        Self { refusal, ..self }
    }

    /// Adds a queue to consume. Several queues take turns.
    pub fn queue(self, name: impl Into<String>) -> Self {
        self.queues([name])
    }

    /// Adds queues to consume. With none, the container waits for [`Container::add_queue`].
    pub fn queues(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.queues.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// Declares a queue, an exchange or a binding before consuming, and again after any fault.
    pub fn declare(mut self, declaration: impl Into<Declaration>) -> Self {
        self.parts.topology.push(declaration.into());
        self
    }

    /// Names the container in logs. The default is its first queue.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    /// How many handlers may run at once: `8`, or `1..=64` to scale with the load. The default is
    /// 1, which keeps the order of each queue.
    pub fn concurrency(mut self, concurrency: impl Into<Concurrency>) -> Self {
        self.settings.concurrency = concurrency.into();
        self
    }

    /// How handlers are spread over channels. The default is [`Layout::Pooled`].
    pub fn layout(mut self, layout: Layout) -> Self {
        self.settings.layout = Some(layout);
        self
    }

    /// Fixes the prefetch, which is otherwise [automatic](Prefetch::Auto).
    pub fn prefetch(mut self, prefetch: impl Into<Prefetch>) -> Self {
        self.settings.prefetch = prefetch.into();
        self
    }

    /// How many bytes of bodies automatic prefetch may aim to hold, judging by the sizes seen.
    /// It still gives the minimum concurrency a message each. The default is 64 MiB.
    pub fn byte_budget(mut self, bytes: u64) -> Self {
        self.settings.byte_budget = bytes;
        self
    }

    /// Who settles a message. The default follows from the handler's arguments.
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.settings.ack_mode = Some(mode);
        self
    }

    /// How often a failing message is tried. The default is three times.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.settings.retry = retry;
        self
    }

    /// What becomes of a message that has used up its attempts. The default is to park it.
    pub fn on_failure(mut self, action: OnFailure) -> Self {
        self.settings.on_failure = action;
        self
    }

    /// Whether intake slows to probes when every message fails, so that an outage leaves the
    /// backlog in its queue and not in the parking queue. On by default.
    pub fn circuit_breaker(mut self, on: bool) -> Self {
        self.settings.circuit_breaker = on;
        self
    }

    /// Spaces attempts evenly, at most this many a second in the whole container.
    pub fn rate_limit(mut self, per_second: impl Into<f64>) -> Self {
        self.settings.rate_limit = Some(per_second.into());
        self
    }

    /// Ends an attempt that takes longer than this, by dropping the handler's future.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = Some(timeout);
        self
    }

    /// How long all attempts at one delivery, and their waits, may take. The default of
    /// 25 minutes is inside the broker's ack timeout of 30: raise both for longer jobs.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = timeout;
        self
    }

    /// A larger body is given up on without an attempt. The default is 128 MiB.
    pub fn max_body(mut self, bytes: u64) -> Self {
        self.settings.max_body = bytes;
        self
    }

    /// How to subscribe: exclusively, with a priority, and so on.
    pub fn consume(mut self, consume: Consume) -> Self {
        self.settings.consume = consume;
        self
    }

    /// For a handler that takes a [`Batch`](crate::Batch): up to `size` messages, but no later
    /// than `wait` after the first arrived. The default is 100 and 100 ms.
    pub fn batch(mut self, size: u16, wait: Duration) -> Self {
        self.settings.batch = Some(Batching { size, wait });
        self
    }

    /// Sends acks, and commits them, only when there are `size`, or at most `wait` late. By
    /// default they are coalesced as the load allows, and about a millisecond late.
    pub fn ack_batch(mut self, size: u16, wait: Duration) -> Self {
        self.settings.ack_batch = Some(Batching { size, wait });
        self
    }

    /// Whether channels are transacted, so that a handler's [`Outbox`](crate::Outbox) and reply
    /// commit with its ack. Messages that finish during one commit share the next.
    ///
    /// Nothing reports a message that reaches no queue, and a broker alarm stalls the acks too.
    pub fn transacted(mut self, on: bool) -> Self {
        self.settings.transacted = on;
        self
    }

    /// Where a [`Reply`](crate::Reply) goes if the request names no address: `exchange/key`, or
    /// a queue.
    pub fn reply_to(mut self, address: impl Into<String>) -> Self {
        self.settings.reply_to = Some(address.into());
        self
    }

    /// What a panic in a handler leads to. By default it is a failed attempt.
    pub fn on_panic(mut self, action: OnPanic) -> Self {
        self.settings.on_panic = action;
        self
    }

    /// Which messages are suspected of killing the process.
    pub fn crash_guard(mut self, guard: CrashGuard) -> Self {
        self.settings.crash_guard = guard;
        self
    }

    /// Turns on [`Event::Idle`](crate::Event::Idle).
    pub fn idle_after(mut self, interval: Duration) -> Self {
        self.settings.idle_after = Some(interval);
        self
    }

    /// How to start and to recover, and when to give up.
    pub fn recovery(mut self, recovery: Recovery) -> Self {
        self.settings.recovery = recovery;
        self
    }

    /// How long [`start`](Self::start) waits for an unreachable broker. The default is 60 s.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.settings.start_timeout = timeout;
        self
    }

    /// How to stop.
    pub fn shutdown(mut self, shutdown: Shutdown) -> Self {
        self.settings.shutdown = shutdown;
        self
    }

    /// The longest that a stop may take. The default is 25 s, inside the 30 that Kubernetes
    /// allows.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// Starts consuming, and returns once every queue is subscribed.
    ///
    /// It waits for an unreachable broker until the start timeout. A bad setting, a missing queue
    /// or a refusal fails it at once. After that, the container recovers from everything.
    // A named return type, so that a wrong handler is one compiler error and not three.
    pub fn start<Args: 'static, H: Handler<Args>>(
        mut self,
        handler: H,
    ) -> BoxFuture<'static, Result<Container>> {
        Box::pin(async move {
            let mut needs = Needs::default();
            H::declare(&mut needs);
            self.resolve(&needs)?;
            let mut layers = std::mem::take(&mut self.parts.middleware);
            layers.extend(self.parts.transactions.take().map(|(_, manager)| manager));
            let stack = Stack::new(layers, handler);
            Container::launch(self.broker, self.settings, self.parts, (stack, needs)).await
        })
    }
}

impl fmt::Debug for ContainerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
