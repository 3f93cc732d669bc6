//! The listener container.
//!
//! A [`supervisor`] keeps a feeder ([`feed`]) for each channel. A feeder keeps a
//! `BlockingQueueConsumer` filling the buffer of its crew, whose workers do the [`work`].

mod builder;
mod copying;
mod engine;
mod event;
mod feed;
mod gate;
mod health;
mod memory;
mod monitor;
mod roster;
mod supervisor;
mod topology;
mod work;

use std::fmt;
use std::sync::Arc;

pub use builder::ContainerBuilder;
use engine::{Engine, Parts};
pub use event::Event;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
pub use health::{Condition, Health, HealthState};
use roster::Roster;
use supervisor::Supervisor;
use tokio::sync::{broadcast, mpsc, watch};
use tokio_util::sync::DropGuard;

use crate::handler::{Needs, Stack};
use crate::scaler::AdaptiveScaler;
use crate::settings::Settings;
use crate::{Broker, Concurrency, Error, Result, Status};

/// A running listener: it feeds a handler from queues, scales it, settles each message and
/// recovers from faults.
///
/// Clones control the same container. Dropping the last one begins a graceful stop, but only
/// [`stop`](Self::stop) waits for it.
#[derive(Clone)]
#[must_use = "a container stops when it is dropped"]
pub struct Container(Arc<Inner>);

struct Inner {
    engine: Arc<Engine>,
    roster: Arc<Roster>,
    ended: Shared<BoxFuture<'static, Result<()>>>,
    _stop_on_drop: DropGuard,
}

impl Container {
    /// Begins to configure a container on `broker`.
    pub fn builder(broker: &Broker) -> ContainerBuilder {
        Self::configured(broker, Settings::default())
    }

    /// The same, starting from other settings than the defaults: a config file's, or
    /// [Spring's](Settings::spring_defaults).
    pub fn configured(broker: &Broker, settings: Settings) -> ContainerBuilder {
        ContainerBuilder::new(broker.clone(), settings)
    }

    async fn launch(
        broker: Broker,
        settings: Settings,
        mut parts: Parts,
        handler: (Stack, Needs),
    ) -> Result<Self> {
        let (reporter, reports) = mpsc::unbounded_channel();
        let roster = Arc::new(Roster::new(settings.concurrency.min));
        let scaler = parts.scaler.take().unwrap_or_else(|| Box::new(AdaptiveScaler::default()));
        let runtime = parts.runtime.take().unwrap_or_else(tokio::runtime::Handle::current);
        let rounds = scaler.receive_timeout();
        let engine = Arc::new(Engine::new(broker, settings, parts, handler, rounds, reporter));
        let supervisor = Supervisor::new(engine.clone(), roster.clone(), scaler, reports);
        let ended = runtime
            .spawn(supervisor.run())
            .map(|joined| joined.unwrap_or_else(|error| Err(Error::Panicked(error.to_string()))));
        let container = Self(Arc::new(Inner {
            ended: ended.boxed().shared(),
            _stop_on_drop: engine.stop.clone().drop_guard(),
            engine,
            roster,
        }));
        tokio::select! {
            biased;
            () = container.0.engine.started.cancelled() => {}
            ended = container.stopped() => ended?,
        }
        Ok(container)
    }

    /// Stops for good: no new handler starts, running ones finish and their acks reach the
    /// broker, and the other messages go back to their queues.
    ///
    /// It returns within the shutdown timeout. Handlers that overrun are dropped, their messages
    /// are redelivered, and the error says so. Later calls give the same result at once.
    pub async fn stop(&self) -> Result<()> {
        self.0.roster.begin_stop(&self.0.engine);
        self.stopped().await
    }

    /// Waits until the container has stopped, without asking it to.
    pub async fn stopped(&self) -> Result<()> {
        self.0.ended.clone().await
    }

    /// Runs until `signal` completes, then [stops](Self::stop).
    pub async fn run_until(&self, signal: impl Future) -> Result<()> {
        tokio::select! {
            _ = signal => self.stop().await,
            ended = self.stopped() => ended,
        }
    }

    /// Changes the minimum and maximum. The concurrency moves at once only if it lies outside
    /// them, and no running handler is interrupted.
    pub fn set_concurrency(&self, concurrency: impl Into<Concurrency>) -> Result<()> {
        let concurrency = concurrency.into();
        self.0.engine.settings.check_concurrency(concurrency)?;
        self.0.engine.plan.send_modify(|plan| plan.concurrency = concurrency);
        Ok(())
    }

    /// Begins to consume one more queue, without disturbing the others. If it is missing,
    /// [`health`](Self::health) says so until it is there.
    pub fn add_queue(&self, queue: &str) -> Result<()> {
        self.0.engine.settings.check_queue(queue)?;
        self.change_queues(|queues| {
            if let Err(at) = queues.binary_search(&queue.into()) {
                queues.insert(at, queue.into());
            }
        });
        Ok(())
    }

    /// Stops consuming a queue, if it was. Its running handlers finish, and its buffered messages
    /// go back.
    pub fn remove_queue(&self, queue: &str) {
        self.change_queues(|queues| queues.retain(|other| &**other != queue));
    }

    fn change_queues(&self, change: impl FnOnce(&mut Vec<Arc<str>>)) {
        self.0.engine.plan.send_modify(|plan| {
            let mut queues = plan.queues.to_vec();
            change(&mut queues);
            if !self.0.engine.stop.is_cancelled() {
                self.0.engine.board.set_queues(&queues);
            }
            plan.queues = queues.into();
        });
    }

    /// What the broker calls the [broker-named](crate::amqp::Queue::broker_named) queue `label`
    /// now. Any other queue's name is given back as it is.
    pub fn queue_name(&self, label: &str) -> String {
        self.0.engine.topology.name_of(label)
    }

    /// Starts no more handlers until [`resume`](Self::resume). Running ones finish, buffered
    /// messages go back to their queues, and then [`health`](Self::health) says paused.
    ///
    /// Leaving would delete an auto-delete queue. So on one of those, or on a queue that the user
    /// has no right to configure, the container stays subscribed and keeps its buffer.
    pub fn pause(&self) {
        self.0.engine.plan.send_modify(|plan| plan.paused = true);
        self.0.roster.halt();
        // A resume from another thread may have come between the two, and must not be undone.
        self.0.engine.plan.send_modify(|_| {});
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.0.engine.plan.send_modify(|plan| plan.paused = false);
    }

    /// The current figures.
    pub fn status(&self) -> Status {
        self.0.roster.status()
    }

    /// The current health.
    pub fn health(&self) -> Health {
        self.0.engine.board.health.borrow().clone()
    }

    /// The health as it changes.
    pub fn watch_health(&self) -> watch::Receiver<Health> {
        self.0.engine.board.health.subscribe()
    }

    /// Subscribes to events. The first subscriber also gets the last 256 before it.
    ///
    /// The container never waits for a subscriber: one that falls 256 events behind is told so,
    /// and misses the oldest.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.0.engine.events.lock().join()
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container").field("name", &self.0.engine.name).finish_non_exhaustive()
    }
}
