//! The lock around the model, and the one timer that drives it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use crate::Version;
use crate::model::Model;

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<Inner>>);

struct Inner {
    model: Model,
    /// Exists only while the model has a deadline.
    alarm: Option<Alarm>,
    /// The runtime last seen, for calls from other threads.
    runtime: Option<Handle>,
    watchers: Vec<oneshot::Sender<()>>,
}

/// A task that sleeps until a deadline.
struct Alarm(Instant, AbortHandle);

impl Drop for Alarm {
    fn drop(&mut self) {
        self.1.abort();
    }
}

impl Shared {
    pub(super) fn new(version: Version) -> Self {
        let model = Model::new(version, Instant::now());
        let inner = Inner { model, alarm: None, runtime: None, watchers: Vec::new() };
        Self(Arc::new(Mutex::new(inner)))
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&Model) -> T) -> T {
        self.access(false, |model| look(model))
    }

    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        self.access(true, change)
    }

    /// Resolves when the model may have changed.
    pub(super) fn next_change(&self) -> oneshot::Receiver<()> {
        let (watcher, change) = oneshot::channel();
        let watchers = &mut self.0.lock().watchers;
        watchers.retain(|watcher| !watcher.is_closed());
        watchers.push(watcher);
        change
    }

    pub(super) fn remember_runtime(&self) {
        self.0.lock().runtime = Handle::try_current().ok();
    }

    fn access<T>(&self, changes: bool, action: impl FnOnce(&mut Model) -> T) -> T {
        let now = Instant::now();
        let inner = &mut *self.0.lock();
        let caught_up = inner.model.advance(now);
        let result = action(&mut inner.model);
        inner.model.advance(now);
        if changes || caught_up {
            inner.watchers.clear();
        }
        let deadline = inner.model.next_deadline();
        if deadline != inner.alarm.as_ref().map(|alarm| alarm.0) {
            inner.alarm = deadline.and_then(|at| self.set_alarm(at, inner.runtime.as_ref()));
        }
        result
    }

    /// Without any runtime there is no alarm, and the next call catches up.
    fn set_alarm(&self, at: Instant, fallback: Option<&Handle>) -> Option<Alarm> {
        let runtime = Handle::try_current().ok().or_else(|| fallback.cloned())?;
        let broker = Arc::downgrade(&self.0);
        let task = runtime.spawn(async move {
            sleep_until(at).await;
            if let Some(broker) = broker.upgrade() {
                Self(broker).read(|_| ());
            }
        });
        Some(Alarm(at, task.abort_handle()))
    }
}
