//! Configuring and starting a container.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::engine::Parts;
use super::settings::Settings;
use super::{Concurrency, Container, Layout, Prefetch};
use crate::amqp::{Declaration, Value};
use crate::handler::{Handler, Needs, erase};
use crate::scaler::{AdaptiveScaler, Scaler};
use crate::{AckMode, Broker, Error, Message, OnFailure, Result, Retry};

/// The settings of a [`Container`]. Only a queue is required. All are checked by
/// [`start`](Self::start), before it connects.
#[must_use = "nothing is consumed until `start`"]
pub struct ContainerBuilder {
    broker: Broker,
    settings: Settings,
    parts: Parts,
    scaler: Box<dyn Scaler>,
}

impl ContainerBuilder {
    pub(super) fn new(broker: Broker) -> Self {
        let scaler = Box::new(AdaptiveScaler::default());
        Self { broker, settings: Settings::default(), parts: Parts::default(), scaler }
    }

    /// Adds a queue to consume. Several queues take turns.
    pub fn queue(mut self, name: impl Into<String>) -> Self {
        self.settings.queues.push(name.into());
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

    /// Replaces the [`AdaptiveScaler`].
    pub fn scaler(mut self, scaler: impl Scaler) -> Self {
        self.scaler = Box::new(scaler);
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

    /// The handler time that all attempts at one delivery may take together. The default of
    /// 25 minutes is inside the broker's ack timeout of 30: raise both for longer jobs.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = timeout;
        self
    }

    /// How long [`start`](Self::start) waits for an unreachable broker. The default is 60 s.
    pub fn start_timeout(mut self, timeout: Duration) -> Self {
        self.settings.start_timeout = timeout;
        self
    }

    /// The longest that a stop may take. The default is 25 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// Shares a value with the handler, which takes it as [`State<T>`](crate::State). There can
    /// be one of each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.parts.states.push(Arc::new(value));
        self
    }

    /// Handles messages with the same key one at a time and in order, retries included, and
    /// different keys in parallel. The container looks as far ahead as its prefetch.
    pub fn order_by<K: Hash>(
        mut self,
        key: impl Fn(&Message) -> K + Send + Sync + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        self.parts.key = Some(Arc::new(move |message| {
            // Messages whose key cannot be had share one.
            catch_unwind(AssertUnwindSafe(|| hasher.hash_one(key(message)))).unwrap_or(0)
        }));
        self
    }

    /// [Orders by](Self::order_by) a header. Messages without it share one key.
    pub fn order_by_header(self, name: impl Into<String>) -> Self {
        let name = name.into();
        // Producers differ in how they type the same value.
        self.order_by(move |message| match message.header(&name)? {
            Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
            other => {
                Some(other.as_i64().map_or_else(|| format!("{other:?}"), |n| n.to_string()).into())
            }
        })
    }

    /// [Orders by](Self::order_by) the routing key.
    pub fn order_by_routing_key(self) -> Self {
        self.order_by(|message| message.routing_key().to_owned())
    }

    /// Starts consuming, and returns once every queue is subscribed.
    ///
    /// It waits for an unreachable broker until the start timeout. A bad setting, a missing queue
    /// or a refusal fails it at once. After that, the container recovers from everything.
    pub async fn start<Args: 'static, H: Handler<Args>>(mut self, handler: H) -> Result<Container> {
        let mut needs = Needs::default();
        H::declare(&mut needs);
        self.resolve(&needs)?;
        Container::launch(self.broker, self.settings, self.parts, self.scaler, erase(handler)).await
    }

    /// Fills in the settings that follow from others, and refuses those that contradict.
    fn resolve(&mut self, needs: &Needs) -> Result<()> {
        let Self { settings, parts, scaler, .. } = self;
        let implied = if needs.acks > 0 { AckMode::Manual } else { AckMode::Auto };
        let mode = *settings.ack_mode.get_or_insert(implied);
        if needs.acks != usize::from(mode == AckMode::Manual) {
            let problem = format!(
                "it is {mode:?}, and the handler takes {} `Ack` arguments; manual mode needs one, \
                 the others none",
                needs.acks
            );
            return Err(Error::setting("ack_mode", problem));
        }
        let has_state = |id| parts.states.iter().any(|state| (**state).type_id() == id);
        if let Some((_, name)) = needs.states.iter().find(|(id, _)| !has_state(*id)) {
            let problem = format!("the handler takes `State<{name}>`; give it one of that type");
            return Err(Error::setting("state", problem));
        }
        if scaler.receive_timeout().is_some()
            && *settings.layout.get_or_insert(Layout::Simple) != Layout::Simple
        {
            return Err(Error::setting("scaler", "it counts rounds, which needs `layout` simple"));
        }
        if parts.key.is_some() && settings.layout() != Layout::Pooled {
            return Err(Error::setting("order_by", "order per key needs `layout` pooled"));
        }
        let declared = parts.topology.iter().try_for_each(Declaration::check);
        declared.map_err(|problem| Error::setting("declare", problem))?;
        settings.check()
    }
}

impl fmt::Debug for ContainerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
