//! Waiting for a fate, or for any state of the broker.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::MemoryBroker;
use crate::model::Trail;
use crate::{Cause, Fate, MessageId};

const VIRTUAL_PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);
const REAL_PATIENCE: Duration = Duration::from_secs(60);
/// How often a wait looks at the clocks when nothing happens.
const GLANCE: Duration = Duration::from_secs(10);

/// Waiting, and the fates of messages.
///
/// A wait never hangs. It panics, with the state of every queue, after a day on a paused clock
/// or a minute on the real one, whichever comes first.
impl MemoryBroker {
    /// A handle to the same broker, whose waits panic after `patience` on tokio's clock instead.
    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self.clone() }
    }

    /// Waits until the message has left its queue for good, and says how. A requeue is not a
    /// fate, nor is a retry that waits in a delay queue.
    ///
    /// The broker tells a parked or delayed copy by its headers, and takes for its original the
    /// oldest unacked delivery with the same body, ids and headers. So let messages differ if
    /// their fates should.
    ///
    /// # Panics
    /// If no fate comes, if history was off when the message was published, or if it was routed
    /// to several queues, for which there is [`fate_in`](Self::fate_in).
    pub async fn fate(&self, id: MessageId) -> Fate {
        self.wait_for(&format!("the fate of {id:?}"), || self.fate_now(id)).await
    }

    /// Like [`fate`](Self::fate), for the copy that was routed to `queue`.
    pub async fn fate_in(&self, id: MessageId, queue: &str) -> Fate {
        let fate = || match self.trails(id).into_iter().find(|trail| trail.queue == queue) {
            Some(trail) => trail.fate,
            None => panic!("{id:?} was not routed to {queue:?}"),
        };
        self.wait_for(&format!("the fate of {id:?} in {queue:?}"), fate).await
    }

    /// Like [`fate`](Self::fate), but without waiting: `None` while the message is ready, unacked
    /// or delayed.
    #[track_caller]
    pub fn fate_now(&self, id: MessageId) -> Option<Fate> {
        match self.trails(id).as_slice() {
            [] => Some(Fate::Dropped(Cause::Unroutable)),
            [trail] => trail.fate.clone(),
            trails => panic!("{id:?} was routed to {} queues; use `fate_in`", trails.len()),
        }
    }

    /// How often the message has been delivered so far, its delayed copies included. A retry in
    /// place reuses its delivery.
    #[track_caller]
    pub fn deliveries(&self, id: MessageId) -> u32 {
        self.trails(id).iter().map(|trail| trail.deliveries).sum()
    }

    /// How often the container has retried the message so far, in place or after a delay.
    #[track_caller]
    pub fn retries(&self, id: MessageId) -> u32 {
        let in_place =
            self.trails(id).into_iter().map(|trail| trail.retries_in_place.load(Relaxed));
        in_place.sum::<u32>() + self.delayed_retries(id)
    }

    /// How often the container has sent the message to a delay queue so far.
    #[track_caller]
    pub fn delayed_retries(&self, id: MessageId) -> u32 {
        self.trails(id).iter().map(|trail| trail.delayed_retries).sum()
    }

    /// Waits until `queue` has no ready and no unacked message. Panics if it does not exist.
    pub async fn drained(&self, queue: &str) {
        let empty = || Some(self.queue(queue)).filter(|queue| queue.ready + queue.unacked == 0);
        self.wait_for(&format!("{queue:?} to drain"), empty).await;
    }

    /// Waits until `condition` holds. It is tried whenever the broker changes, so it should
    /// depend on nothing else, and should change nothing.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        self.wait_for("a condition", || condition(self).then_some(())).await;
    }

    async fn wait_for<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let (start, real_start) = (Instant::now(), std::time::Instant::now());
        loop {
            let change = self.shared.next_change();
            if let Some(found) = probe() {
                return found;
            }
            let waited = start.elapsed();
            let left = self.patience.unwrap_or(VIRTUAL_PATIENCE).saturating_sub(waited);
            let overdue = self.patience.is_none() && real_start.elapsed() > REAL_PATIENCE;
            if left.is_zero() || overdue {
                panic!("waited {waited:.0?} in vain for {what}{}", self.summary());
            }
            let _ = timeout(left.min(GLANCE), change).await;
        }
    }

    #[track_caller]
    fn trails(&self, id: MessageId) -> Vec<Trail> {
        let trails = self.shared.read(|model| model.history.trails(id));
        trails.expect("the message was published with history off, or to another broker")
    }

    fn summary(&self) -> String {
        self.shared.read(|model| {
            let mut text = format!("\n  open connections: {}", model.connections.len());
            for queue in model.queues.values() {
                let (name, ready, unacked) =
                    (&queue.declared.name, queue.ready.len(), queue.unacked);
                let consumers = queue.consumers.len();
                let _ = write!(
                    text,
                    "\n  queue {name:?}: {ready} ready, {unacked} unacked, {consumers} consumers"
                );
            }
            for violation in &model.history.violations {
                let _ = write!(text, "\n  violation: {violation}");
            }
            text
        })
    }
}
