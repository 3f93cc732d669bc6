//! Starts and stops an application's containers together.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;

use crate::{Container, Error, HealthState, Result};

type Factory = Box<dyn Fn() -> BoxFuture<'static, Result<Container>> + Send + Sync>;

/// Containers by name, which start in the order of their phases and stop in reverse.
///
/// Each is registered as the code that starts it, so it can be started again after a stop.
/// Containers on one [`Broker`](crate::Broker) share its connection.
///
/// ```
/// # use leveret_core::{Broker, Container, Message, Registration, Registry};
/// # async fn run(broker: Broker) -> leveret_core::Result<()> {
/// let mut registry = Registry::new();
/// let start = move || Container::builder(&broker).queue("orders").start(|_: Message| async {});
/// registry.add(Registration::new("orders", start).group("shop").phase(1))?;
/// registry.start().await?;
/// registry.stop_group("shop").await
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Registry {
    entries: Vec<Arc<Registration>>,
}

/// One container's entry in a [`Registry`].
#[must_use]
pub struct Registration {
    name: String,
    groups: Vec<String>,
    phase: i32,
    auto_start: bool,
    factory: Factory,
    running: Mutex<Option<Container>>,
    /// Held through a start or a stop.
    turn: tokio::sync::Mutex<()>,
}

impl Registration {
    /// An entry in phase 0 that starts with the registry.
    pub fn new<F>(name: impl Into<String>, start: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Container>> + Send + 'static,
    {
        Self {
            name: name.into(),
            groups: Vec::new(),
            phase: 0,
            auto_start: true,
            factory: Box::new(move || start().boxed()),
            running: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    /// Adds it to a group. Every entry is also the group of its own name.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.groups.push(group.into());
        self
    }

    /// A lower phase starts earlier and stops later.
    pub fn phase(self, phase: i32) -> Self {
        Self { phase, ..self }
    }

    /// Whether [`Registry::start`] starts it. If not, [`Registry::start_group`] does.
    pub fn auto_start(self, auto_start: bool) -> Self {
        Self { auto_start, ..self }
    }

    /// Says whether it was not running yet.
    async fn start(&self) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let runs = |container: &Container| container.health().overall.state != HealthState::Stopped;
        if self.running.lock().as_ref().is_some_and(runs) {
            return Ok(false);
        }
        let container = (self.factory)().await?;
        *self.running.lock() = Some(container);
        Ok(true)
    }

    async fn stop(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        let Some(container) = self.running.lock().clone() else { return Ok(()) };
        container.stop().await
    }
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an entry, without starting it. Its name must be new.
    pub fn add(&mut self, entry: Registration) -> Result<()> {
        if self.entries.iter().any(|other| other.name == entry.name) {
            return Err(Error::setting("name", format!("{:?} is registered twice", entry.name)));
        }
        let at = self.entries.partition_point(|other| other.phase <= entry.phase);
        self.entries.insert(at, Arc::new(entry));
        Ok(())
    }

    /// The container last started under `name`.
    pub fn get(&self, name: &str) -> Option<Container> {
        self.entries.iter().find(|entry| entry.name == name)?.running.lock().clone()
    }

    /// Every container that has been started, with its name.
    pub fn containers(&self) -> impl Iterator<Item = (&str, Container)> {
        self.entries.iter().filter_map(|entry| Some((&*entry.name, entry.running.lock().clone()?)))
    }

    /// Starts the entries that start by themselves. If one fails, those started here are stopped.
    pub async fn start(&self) -> Result<()> {
        start(&self.select(|entry| entry.auto_start)).await
    }

    /// The same for a group, or for the entry of that name.
    pub async fn start_group(&self, group: &str) -> Result<()> {
        start(&self.group(group)?).await
    }

    /// Stops every container, and gives the first error. Those of one phase stop together.
    pub async fn stop(&self) -> Result<()> {
        stop(&self.select(|_| true)).await
    }

    /// The same for a group, or for the entry of that name.
    pub async fn stop_group(&self, group: &str) -> Result<()> {
        stop(&self.group(group)?).await
    }

    fn select(&self, chosen: impl Fn(&Registration) -> bool) -> Vec<&Registration> {
        self.entries.iter().map(|entry| &**entry).filter(|entry| chosen(entry)).collect()
    }

    fn group(&self, group: &str) -> Result<Vec<&Registration>> {
        let members =
            self.select(|entry| entry.name == group || entry.groups.iter().any(|g| g == group));
        match members.is_empty() {
            true => Err(Error::setting("group", format!("no entry or group is called {group:?}"))),
            false => Ok(members),
        }
    }
}

async fn start(entries: &[&Registration]) -> Result<()> {
    let mut started = Vec::new();
    for phase in entries.chunk_by(|a, b| a.phase == b.phase) {
        let results = join_all(phase.iter().map(|entry| entry.start())).await;
        started.extend(
            phase
                .iter()
                .zip(&results)
                .filter(|(_, r)| matches!(r, Ok(true)))
                .map(|(entry, _)| *entry),
        );
        if let Some(error) = results.into_iter().find_map(Result::err) {
            stop(&started).await.ok();
            return Err(error);
        }
    }
    Ok(())
}

async fn stop(entries: &[&Registration]) -> Result<()> {
    let mut results = Vec::new();
    for phase in entries.chunk_by(|a, b| a.phase == b.phase).rev() {
        results.extend(join_all(phase.iter().map(|entry| entry.stop())).await);
    }
    results.into_iter().collect()
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").field("name", &self.name).finish_non_exhaustive()
    }
}
