//! A container's events, kept for the test to look through.

use std::sync::Arc;

use leveret::{Container, Event};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;

use super::wait::until;

/// Collects events in the background. Of a burst of hundreds it may miss the oldest.
pub(crate) struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    /// The first of these for a container also gets the events since its start.
    pub(crate) fn of(container: &Container) -> Self {
        let (mut source, seen) = (container.events(), Arc::<Mutex<Vec<_>>>::default());
        let sink = seen.clone();
        tokio::spawn(async move {
            loop {
                match source.recv().await {
                    Ok(event) => sink.lock().push(event),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => break,
                }
            }
        });
        Self(seen)
    }

    pub(crate) fn all(&self) -> Vec<Event> {
        self.0.lock().clone()
    }

    pub(crate) fn count(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        self.0.lock().iter().filter(|event| wanted(event)).count()
    }

    /// The cause of each fault of a consumer.
    pub(crate) fn failures(&self) -> Vec<String> {
        let cause = |event: &Event| match event {
            Event::ConsumerFailed { error, .. } => Some(error.to_string()),
            _ => None,
        };
        self.0.lock().iter().filter_map(cause).collect()
    }

    /// Waits for the first event that is `wanted`, which may be a past one.
    #[track_caller]
    pub(crate) fn wait(&self, wanted: impl Fn(&Event) -> bool) -> impl Future<Output = Event> {
        until(async move || {
            let seen = self.0.lock();
            let missing =
                || format!("the last events are {:?}", &seen[seen.len().saturating_sub(8)..]);
            seen.iter().find(|event| wanted(event)).cloned().ok_or_else(missing)
        })
    }
}
