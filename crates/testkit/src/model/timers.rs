//! Events in the order of their times, and of their making where times are equal.

use std::collections::BTreeMap;

use tokio::time::Instant;

type Key = (Instant, u64);

/// The place of one event that can be moved or called off.
#[derive(Default)]
pub(super) struct Timer(Option<Key>);

pub(super) struct Timers<E> {
    events: BTreeMap<Key, E>,
    serial: u64,
}

impl<E> Timers<E> {
    pub(super) fn new() -> Self {
        Self { events: BTreeMap::new(), serial: 0 }
    }

    pub(super) fn add(&mut self, at: Instant, event: E) {
        self.serial += 1;
        self.events.insert((at, self.serial), event);
    }

    /// Makes `timer` fire at `at`, unless it is set to fire sooner.
    pub(super) fn set_by(&mut self, timer: &mut Timer, at: Instant, event: E) {
        if timer.0.is_none_or(|(set, _)| at < set) {
            self.clear(timer);
            self.add(at, event);
            timer.0 = Some((at, self.serial));
        }
    }

    /// Calls `timer` off. One that has fired needs this before it is set again.
    pub(super) fn clear(&mut self, timer: &mut Timer) {
        if let Some(key) = timer.0.take() {
            self.events.remove(&key);
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<(Instant, E)> {
        let first = self.events.first_entry().filter(|first| first.key().0 <= now)?;
        Some((first.key().0, first.remove()))
    }
}
