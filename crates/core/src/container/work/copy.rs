//! Parking and delaying: a message leaves its queue only once a copy is confirmed and routed.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{sleep, timeout};

use super::Crew;
use crate::amqp::{Publication, Queue};
use crate::backend::ErrorKind;
use crate::consumer::{Job, ack_all};
use crate::container::engine::Engine;
use crate::container::health::Witness;
use crate::count::Counted;
use crate::{Backoff, Event, HealthState, Result, copies};

/// A copy that takes longer is reported, and no longer delays a stop.
const PROMPT: Duration = Duration::from_secs(2);
/// How long a message is held for its copy before its queue is left alone. Meanwhile the other
/// messages flow, which is what clears a memory alarm.
const HOLD: Duration = Duration::from_secs(3 * 60);
/// An alarm ends when it ends, and each publish that was given up would still arrive then.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// The publishing of a group of copies.
type Sending = Shared<BoxFuture<'static, Result<()>>>;

pub(super) enum Destination {
    Parking {
        queue: String,
        from_stream: bool,
    },
    Delay(Duration),
    /// A delay for a message whose attempt has not been made.
    Renewal(Duration),
}

/// A message that waits for its copy.
pub(super) struct Original {
    job: Job,
    to: Destination,
    reason: String,
}

impl Original {
    fn target(&self) -> Queue {
        match &self.to {
            Destination::Parking { queue, .. } => copies::parking_queue(queue),
            Destination::Delay(delay) | Destination::Renewal(delay) => {
                copies::delay_queue(self.job.message.queue(), *delay)
            }
        }
    }

    fn copy(&self) -> Publication {
        let Self { job: Job { message, .. }, to, reason } = self;
        match to {
            Destination::Parking { queue, from_stream } => {
                copies::parked(message, queue, reason, *from_stream)
            }
            Destination::Delay(delay) => copies::delayed(message, *delay, reason),
            Destination::Renewal(delay) => {
                let mut untried = message.clone();
                untried.attempt -= 1;
                copies::delayed(&untried, *delay, reason)
            }
        }
    }

    /// Announces that the copy is safe, and gives the job to ack.
    fn release(self, engine: &Engine) -> Job {
        let (queue, reason) = (self.job.message.queue().into(), self.reason);
        engine.emit(match self.to {
            Destination::Parking { .. } => Event::Parked {
                queue,
                message_id: self.job.message.properties().message_id,
                reason,
            },
            Destination::Delay(delay) | Destination::Renewal(delay) => {
                Event::Delayed { queue, delay }
            }
        });
        self.job
    }
}

impl Crew {
    /// Copies in company. If that fails each goes again alone, so it may arrive twice.
    pub(super) fn copy_aside(self: &Arc<Self>, mut job: Job, to: Destination, reason: String) {
        job.place.key = None;
        let original = Original { job, to, reason };
        let Some(turn) = self.copies.join(original.copy(), original) else { return };
        self.set_aside(0, |crew| async move {
            let _prompt = crew.engine.copying.prompt();
            let (copies, originals, _turn) = turn.await;
            let _sending = Counted::many(&crew.sending, originals.len());
            let (engine, target) = (crew.engine.clone(), originals[0].target());
            let sent = async move { publish(&engine, &target, &copies).await }.boxed().shared();
            if let Ok(Ok(())) = timeout(PROMPT, sent.clone()).await {
                let released = originals.into_iter().map(|original| original.release(&crew.engine));
                return ack_all(&mut released.collect());
            }
            for original in originals {
                let sent = sent.clone();
                crew.set_aside(1, |crew| async move {
                    if let Some(original) = crew.hold_for_copy(original, sent).await {
                        original.release(&crew.engine).ack.ack();
                    }
                });
            }
        });
    }

    /// For a copy whose `first` try is late or has failed. Gives the original back once the copy
    /// is safe. Otherwise the message stays in its queue.
    async fn hold_for_copy(&self, original: Original, first: Sending) -> Option<Original> {
        let (engine, job) = (self.engine.clone(), &original.job);
        let queue: Arc<str> = job.message.queue().into();
        let obstacle =
            Obstacle { engine: engine.clone(), queue: queue.clone(), id: Witness::passing() };
        let (target, copy, has_failed) =
            (original.target(), original.copy(), first.peek().is_some());
        let mut copying = Box::pin(async move { deliver(&obstacle, &target, copy, first).await });
        let prompt = engine.copying.prompt();
        if has_failed && timeout(PROMPT, &mut copying).await.is_ok() {
            return Some(original);
        }
        drop(prompt);
        let held = async {
            let in_time = timeout(HOLD, &mut copying).await.is_ok();
            // Only a quorum queue counts returns, and it is never auto-delete.
            let is_quorum = job.message.returns() > 0;
            if !in_time && !is_quorum && !engine.topology.outlives_consumers(&queue).await {
                (&mut copying).await;
                return true;
            }
            in_time
        };
        match self.wait(job, held).await {
            Some(true) => return Some(original),
            // A message can come back only so often, so it does not until its copy has gone
            // through. That makes one duplicate in the end.
            Some(false) if engine.suspend(&queue, true) => {
                engine.emit(Event::QueueSuspended { queue: queue.to_string() });
                tokio::spawn(engine.stop.clone().run_until_cancelled_owned({
                    let (engine, queue) = (engine.clone(), queue.clone());
                    async move {
                        copying.await;
                        engine.suspend(&queue, false);
                    }
                }));
            }
            Some(false) | None => {}
        }
        if engine.is_suspended(&queue) {
            self.wait(job, self.left(&queue)).await;
        } else {
            self.put_back([original.job].into_iter());
        }
        None
    }

    /// Waits until the queue is no longer subscribed, or no longer needs to be left.
    async fn left(&self, queue: &str) {
        while self.subscribed.lock().iter().any(|name| &**name == queue)
            && self.engine.is_suspended(queue)
        {
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// One copy's report in the container's health, withdrawn on drop.
struct Obstacle {
    engine: Arc<Engine>,
    queue: Arc<str>,
    id: Witness,
}

impl Obstacle {
    fn report(&self, target: &Queue, why: &dyn std::fmt::Display) {
        let cause = format!("a failed message cannot be copied to {:?}: {why}", target.name);
        let engine = &self.engine;
        if engine.board.report(self.id, Some(&self.queue), Some(HealthState::Blocked), Some(&cause))
        {
            tracing::error!(container = engine.name, queue = ?self.queue, ?cause, "blocked");
        }
    }
}

impl Drop for Obstacle {
    fn drop(&mut self) {
        self.engine.board.report(self.id, Some(&self.queue), None, None);
    }
}

/// Tries until `copy` is confirmed in `target`.
async fn deliver(obstacle: &Obstacle, target: &Queue, copy: Publication, first: Sending) {
    let mut pauses = Backoff::default().max(Duration::from_secs(2)).pauses();
    let (mut attempt, mut patience) = (first.boxed(), Duration::ZERO);
    loop {
        let result = match timeout(patience, &mut attempt).await {
            Ok(result) => result,
            Err(_) => {
                obstacle.report(target, &"the broker does not confirm it, as during an alarm");
                attempt.await
            }
        };
        let Err(error) = result else { return };
        obstacle.report(target, &error);
        sleep(pauses.next().unwrap_or_default()).await;
        (attempt, patience) =
            (publish(&obstacle.engine, target, slice::from_ref(&copy)).boxed(), PROMPT);
    }
}

async fn publish(engine: &Engine, target: &Queue, copies: &[Publication]) -> Result<()> {
    let _turn = engine.copying.turn_at(&target.name).await;
    engine.topology.ensure(target).await?;
    engine.broker.publish_within(copies, PATIENCE).await.inspect_err(|error| {
        if error.kind() == Some(ErrorKind::Unroutable) {
            engine.topology.forget(target);
        }
    })
}
