//! Parking and delaying: a message leaves its queue only once a copy is confirmed and routed.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Crew;
use crate::amqp::{Publication, Queue};
use crate::backend::ErrorKind;
use crate::consumer::Job;
use crate::container::engine::Engine;
use crate::container::health::Witness;
use crate::{Backoff, Event, HealthState, copies};

/// A copy that takes longer is reported, and no longer delays a stop.
const PROMPT: Duration = Duration::from_secs(2);
/// How long a message is held for its copy before its queue is left alone. Meanwhile the other
/// messages flow, which is what clears a memory alarm.
const HOLD: Duration = Duration::from_secs(3 * 60);
/// An alarm ends when it ends, and each publish that was given up would still arrive then.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);

pub(super) enum Destination {
    Parking(String),
    Delay(Duration),
    /// A delay for a message whose attempt has not been made.
    Renewal(Duration),
}

impl Crew {
    pub(super) fn copy_aside(self: &Arc<Self>, mut job: Job, to: Destination, reason: String) {
        job.place.key = None;
        self.set_aside(1, |crew| async move {
            let queue = job.message.queue().to_owned();
            let (target, copy, event) = match to {
                Destination::Parking(name) => {
                    let copy = copies::parked(&job.message, &name, &reason);
                    (copies::parking_queue(&name), copy, Event::Parked { queue, reason })
                }
                Destination::Delay(delay) | Destination::Renewal(delay) => {
                    let (target, mut message) =
                        (copies::delay_queue(&queue, delay), job.message.clone());
                    message.attempt -= u32::from(matches!(to, Destination::Renewal(_)));
                    let copy = copies::delayed(&message, &target.name, &reason);
                    (target, copy, Event::Delayed { queue, delay })
                }
            };
            if let Some(job) = crew.hold_for_copy(job, target, copy).await {
                crew.engine.emit(event);
                job.ack.ack();
            }
        });
    }

    /// Gives the job back once its copy is safe. Otherwise the message stays in its queue.
    async fn hold_for_copy(&self, job: Job, target: Queue, copy: Publication) -> Option<Job> {
        let (engine, queue): (_, Arc<str>) = (self.engine.clone(), job.message.queue().into());
        let obstacle =
            Obstacle { engine: engine.clone(), queue: queue.clone(), id: Witness::copy() };
        let mut copying = Box::pin(async move { deliver(&obstacle, &target, copy).await });
        let prompt = engine.gate.copying();
        if timeout(PROMPT, &mut copying).await.is_ok() {
            return Some(job);
        }
        drop(prompt);
        let held = async {
            let in_time = timeout(HOLD, &mut copying).await.is_ok();
            // Only a quorum queue counts returns, and it is never auto-delete.
            let is_quorum = job.message.redelivered() && job.message.returns() > 0;
            if !in_time && !is_quorum && !engine.topology.outlives_consumers(&queue).await {
                (&mut copying).await;
                return true;
            }
            in_time
        };
        match self.wait(&job, held).await {
            Some(true) => return Some(job),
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
            self.wait(&job, self.left(&queue)).await;
        } else {
            self.put_back([job].into_iter());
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
async fn deliver(obstacle: &Obstacle, target: &Queue, copy: Publication) {
    let engine = &obstacle.engine;
    let mut pauses = Backoff::default().max(Duration::from_secs(2)).pauses();
    loop {
        let mut attempt = pin!(async {
            engine.topology.ensure(target).await?;
            engine.broker.publish_in_company(copy.clone(), PATIENCE).await
        });
        let result = match timeout(PROMPT, &mut attempt).await {
            Ok(result) => result,
            Err(_) => {
                obstacle.report(target, &"the broker does not confirm it, as during an alarm");
                attempt.await
            }
        };
        let Err(error) = result else { return };
        if error.kind() == Some(ErrorKind::Unroutable) {
            engine.topology.forget(target);
        }
        obstacle.report(target, &error);
        sleep(pauses.next().unwrap_or_default()).await;
    }
}
