//! The prefetch window of one subscription.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::settler::Settler;
use crate::backend::Settlement;

/// Counts a subscription's deliveries in and out, and can hold their settlements back, which
/// stops the broker from sending more.
pub(super) struct Window {
    pub(super) settler: Arc<Settler>,
    pub(super) cancelled_by_broker: CancellationToken,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    traffic: Traffic,
    held: Option<Vec<Settlement>>,
}

/// What has passed through a subscription since it began.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) received: u64,
    pub(crate) bytes: u64,
    pub(crate) finished: u64,
}

impl Traffic {
    pub(crate) fn unfinished(&self) -> u64 {
        self.received - self.finished
    }
}

impl Window {
    pub(super) fn new(settler: Arc<Settler>) -> Self {
        let cancelled_by_broker = CancellationToken::new();
        Self { settler, cancelled_by_broker, state: Mutex::default(), changed: Notify::new() }
    }

    pub(super) fn receive(&self, count: usize, bytes: usize) {
        let mut state = self.state.lock();
        state.traffic.received += count as u64;
        state.traffic.bytes += bytes as u64;
        self.changed.notify_one();
    }

    pub(super) fn settle(&self, settlements: impl Iterator<Item = Settlement> + Clone) {
        let mut state = self.state.lock();
        state.traffic.finished += settlements.clone().count() as u64;
        if let Some(held) = &mut state.held {
            held.extend(settlements);
            self.changed.notify_one();
        } else {
            drop(state);
            self.settler.settle(settlements);
        }
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// Holds settlements back until the seal is dropped.
    pub(super) fn seal(&self) -> Seal<'_> {
        self.state.lock().held = Some(Vec::new());
        self.settler.flush();
        Seal(self)
    }

    pub(super) async fn first_delivery(&self) {
        self.until(|state| state.traffic.received > 0).await;
    }

    async fn until(&self, reached: impl Fn(&State) -> bool) {
        while !reached(&self.state.lock()) {
            self.changed.notified().await;
        }
    }
}

pub(super) struct Seal<'a>(&'a Window);

impl Seal<'_> {
    /// Waits until the broker has used all its credit, so that nothing more is on its way.
    pub(super) async fn full(&self, prefetch: u16) {
        let held = |state: &State| state.held.as_ref().map_or(0, Vec::len) as u64;
        self.0.until(|state| state.traffic.unfinished() + held(state) >= prefetch.into()).await;
    }

    pub(super) async fn finished(&self) {
        self.0.until(|state| state.traffic.unfinished() == 0).await;
    }
}

impl Drop for Seal<'_> {
    fn drop(&mut self) {
        let held = self.0.state.lock().held.take();
        self.0.settler.settle(held.into_iter().flatten());
        self.0.settler.flush();
    }
}
