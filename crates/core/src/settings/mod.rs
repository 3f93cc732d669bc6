//! The plain values that configure a container.

mod check;
mod declare;
mod groups;
#[cfg(feature = "config")]
mod read;
mod recovery;
mod retry;
mod setters;
mod shape;

use std::time::Duration;

pub(crate) use check::{check_queue, require};
pub(crate) use groups::Batching;
pub use groups::{AckMode, Consume, CrashGuard, OnPanic, Shutdown};
#[cfg(feature = "config")]
pub use read::{Config, ConnectionSettings};
pub use recovery::{Backoff, Recovery, Severity};
pub use retry::{OnFailure, Retry};
pub use shape::{Concurrency, Layout, Prefetch};

use crate::copies;

/// Every setting of a container that is a plain value. The methods of
/// [`ContainerBuilder`](crate::ContainerBuilder) describe them, and
/// [`Container::configured`](crate::Container::configured) takes them all at once.
///
/// With the feature `config` it implements `Deserialize`, with the keys of a listener in a config
/// file.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The default scaler is Spring's.
    pub(crate) is_spring: bool,
    /// The queues are streams, which take nothing back and must get no copies.
    pub(crate) is_stream: bool,
    pub(crate) name: Option<String>,
    /// `None` until someone says, since an empty list must be meant.
    pub(crate) queues: Option<Vec<String>>,
    pub(crate) declare: Option<declare::Declare>,
    pub(crate) concurrency: Concurrency,
    pub(crate) layout: Option<Layout>,
    pub(crate) prefetch: Prefetch,
    pub(crate) byte_budget: u64,
    pub(crate) max_body: u64,
    pub(crate) consume: Consume,
    pub(crate) batch: Option<Batching>,
    pub(crate) ack_mode: Option<AckMode>,
    pub(crate) ack_batch: Option<Batching>,
    pub(crate) transacted: bool,
    pub(crate) reply_to: Option<String>,
    pub(crate) retry: Retry,
    pub(crate) on_failure: OnFailure,
    pub(crate) on_panic: OnPanic,
    pub(crate) crash_guard: CrashGuard,
    pub(crate) circuit_breaker: bool,
    pub(crate) rate_limit: Option<f64>,
    pub(crate) handler_timeout: Option<Duration>,
    pub(crate) delivery_timeout: Duration,
    pub(crate) idle_after: Option<Duration>,
    pub(crate) start_timeout: Duration,
    pub(crate) recovery: Recovery,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) shutdown: Shutdown,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_spring: false,
            is_stream: false,
            name: None,
            queues: None,
            declare: None,
            concurrency: Concurrency::default(),
            layout: None,
            prefetch: Prefetch::Auto,
            byte_budget: 64 << 20,
            max_body: 128 << 20,
            consume: Consume::default(),
            batch: None,
            ack_mode: None,
            ack_batch: None,
            transacted: false,
            reply_to: None,
            retry: Retry::default(),
            on_failure: OnFailure::Park,
            on_panic: OnPanic::Retry,
            crash_guard: CrashGuard::Counted,
            circuit_breaker: true,
            rate_limit: None,
            handler_timeout: None,
            delivery_timeout: Duration::from_secs(25 * 60),
            idle_after: None,
            start_timeout: Duration::from_secs(60),
            recovery: Recovery::default(),
            shutdown_timeout: Duration::from_secs(25),
            shutdown: Shutdown::default(),
        }
    }
}

impl Settings {
    /// Every default of Spring AMQP's simple container, those that lose messages too.
    pub fn spring_defaults() -> Self {
        let mut settings = Self::default();
        settings.use_spring_defaults();
        settings
    }

    /// Sets all that Spring's simple container does otherwise by default.
    pub(crate) fn use_spring_defaults(&mut self) {
        const FIVE_SECONDS: Duration = Duration::from_secs(5);
        self.is_spring = true;
        self.layout.get_or_insert(Layout::Simple);
        self.prefetch = Prefetch::Fixed(250);
        self.retry = Retry::attempts(1);
        self.on_failure = OnFailure::Requeue;
        self.crash_guard = CrashGuard::Off;
        self.circuit_breaker = false;
        self.delivery_timeout = Duration::MAX;
        self.shutdown_timeout = FIVE_SECONDS;
        self.shutdown = Shutdown::default().drain(true);
        self.recovery = Recovery::default()
            .missing_queue(Severity::Fatal)
            .mismatch(Severity::Tolerate)
            .refused_login(Severity::Fatal)
            .wait_at_start(false)
            .declaration_retries(3)
            .probe_interval(Some(Duration::from_secs(60)))
            .backoff(Backoff::fixed(FIVE_SECONDS));
    }

    /// The same settings for other queues.
    #[must_use]
    pub fn with_queues(self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { queues: Some(queues.into_iter().map(Into::into).collect()), ..self }
    }

    /// The queues to consume.
    pub fn queues(&self) -> &[String] {
        self.queues.as_deref().unwrap_or_default()
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout.unwrap_or_default()
    }

    /// How many messages a handler takes at once.
    pub(crate) fn batch_size(&self) -> usize {
        self.batch.map_or(1, |batch| batch.size.into())
    }

    /// The prefetch, unless it is tuned. It always has room for a batch in each slot.
    pub(crate) fn fixed_prefetch(&self, max_concurrency: usize) -> Option<usize> {
        let slots = if self.layout() == Layout::Pooled { max_concurrency } else { 1 };
        let in_use = slots * self.batch_size();
        let count = match self.prefetch {
            Prefetch::Fixed(count) => in_use.max(count.into()),
            Prefetch::Auto if self.can_resize() => return None,
            Prefetch::Auto => in_use + 250,
        };
        Some(count.max(self.least_prefetch()))
    }

    /// An exclusive consumer cannot subscribe twice, a global limit belongs to no one
    /// subscription, and a resize would hold an ack back from its commit, or move a consumer to
    /// another shard.
    pub(crate) fn can_resize(&self) -> bool {
        let Consume { exclusive, global_prefetch, delay, .. } = self.consume;
        !(exclusive || global_prefetch || self.transacted) && delay.is_zero()
    }

    pub(crate) fn least_prefetch(&self) -> usize {
        self.batch_size().max(self.ack_batch.map_or(1, |batch| batch.size.into()))
    }

    /// Where the failures of `queue` are parked, if they are: what to give
    /// [`Query::parking_queue`](crate::parked::Query::parking_queue).
    pub fn parking_queue(&self, queue: &str) -> Option<String> {
        match &self.on_failure {
            OnFailure::Park => Some(copies::default_parking_name(queue)),
            OnFailure::ParkIn(parking) => Some(parking.clone()),
            OnFailure::Reject | OnFailure::Requeue => None,
        }
    }
}
