//! Whether a container is doing its job, and if not, why.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;

/// What a container, or its reading of one queue, is doing. Later states are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HealthState {
    /// Subscribed. Silence is healthy.
    Consuming,
    /// Paused by the application.
    Paused,
    /// Not yet subscribed.
    Starting,
    /// Connected, but held up: the circuit breaker is open, failed messages cannot be parked, or
    /// ordered messages wait for a blocking handler that has timed out.
    Blocked,
    /// Not subscribed after a fault, and trying again.
    Recovering,
    /// Stopped for good.
    Stopped,
}

/// One word in lower case, which scripts may rely on.
impl fmt::Display for HealthState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Consuming => "consuming",
            Self::Paused => "paused",
            Self::Starting => "starting",
            Self::Blocked => "blocked",
            Self::Recovering => "recovering",
            Self::Stopped => "stopped",
        })
    }
}

/// A state, with its cause and age.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Condition {
    /// What it is doing.
    pub state: HealthState,
    /// What is wrong, if anything.
    pub cause: Option<String>,
    /// When the state began.
    pub since: SystemTime,
}

/// The health of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// That of the worst queue.
    pub overall: Condition,
    /// That of each queue.
    pub queues: BTreeMap<String, Condition>,
}

impl Health {
    /// Whether every queue is being consumed: what a readiness probe wants to know.
    pub fn is_consuming(&self) -> bool {
        self.overall.state == HealthState::Consuming
    }
}

impl Condition {
    fn new(state: HealthState) -> Self {
        Self { state, cause: None, since: SystemTime::now() }
    }

    fn set(&mut self, state: HealthState, cause: Option<&String>) -> bool {
        let changed = self.state != state || self.cause.as_ref() != cause;
        if self.state != state {
            *self = Self::new(state);
        }
        self.cause = cause.cloned();
        changed
    }
}

/// Who reports on a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Witness {
    Consumer(usize),
    Breaker,
    /// A copy that cannot be made, or a thread that does not end.
    Passing(u64),
}

impl Witness {
    pub(super) fn passing() -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self::Passing(SERIAL.fetch_add(1, Relaxed))
    }
}

type Reports = BTreeMap<Witness, (HealthState, Option<String>)>;

/// Gathers reports into one [`Health`].
pub(super) struct Board {
    reports: Mutex<BTreeMap<Arc<str>, Reports>>,
    pub(super) health: watch::Sender<Health>,
}

impl Board {
    pub(super) fn new(queues: &[Arc<str>]) -> Self {
        let overall = Condition::new(HealthState::Starting);
        let health = watch::Sender::new(Health { overall, queues: BTreeMap::new() });
        let board = Self { reports: Mutex::default(), health };
        board.set_queues(queues);
        board
    }

    pub(super) fn set_queues(&self, queues: &[Arc<str>]) {
        let mut reports = self.reports.lock();
        let kept = |queue: &Arc<str>| (queue.clone(), reports.remove(queue).unwrap_or_default());
        *reports = queues.iter().map(kept).collect();
        self.health.send_modify(|health| {
            health.queues.retain(|queue, _| reports.contains_key(queue.as_str()));
            for queue in queues {
                let starting = || Condition::new(HealthState::Starting);
                health.queues.entry(queue.to_string()).or_insert_with(starting);
            }
            sum_up(health);
        });
    }

    /// Files a report on `queue`, or on all. No state withdraws it. Says whether the health changed.
    pub(super) fn report(
        &self,
        witness: Witness,
        queue: Option<&str>,
        state: Option<HealthState>,
        cause: Option<&str>,
    ) -> bool {
        let bound = queue.map_or(Bound::Unbounded, Bound::Included);
        let mut all = self.reports.lock();
        self.health.send_if_modified(|health| {
            let mut changed = false;
            for (name, reports) in all.range_mut::<str, _>((bound, bound)) {
                match state {
                    Some(state) => reports.insert(witness, (state, cause.map(Into::into))),
                    None => reports.remove(&witness),
                };
                if let Some(condition) = health.queues.get_mut(&**name)
                    && let Some((state, cause)) = verdict(reports)
                {
                    changed |= condition.set(*state, cause.as_ref());
                }
            }
            if changed {
                sum_up(health);
            }
            changed
        })
    }

    pub(super) fn stopped(&self, cause: Option<&String>) {
        self.reports.lock().clear();
        self.health.send_modify(|health| {
            for condition in health.queues.values_mut().chain([&mut health.overall]) {
                condition.set(HealthState::Stopped, cause);
            }
        });
    }
}

/// A queue is as well as its best consumer, unless something holds them all up.
fn verdict(reports: &Reports) -> Option<&(HealthState, Option<String>)> {
    let best = reports.range(..Witness::Breaker).map(|(_, report)| report).min_by_key(|r| r.0)?;
    let obstacle = reports.range(Witness::Breaker..).map(|(_, report)| report).next();
    Some(obstacle.filter(|_| best.0 == HealthState::Consuming).unwrap_or(best))
}

fn sum_up(Health { overall, queues }: &mut Health) {
    match queues.values().max_by_key(|condition| condition.state) {
        Some(worst) => overall.set(worst.state, worst.cause.as_ref()),
        None => overall.set(HealthState::Consuming, None),
    };
}
