//! The trial of a message that may have killed a process.
//!
//! A crash returns every prefetched message, so a high delivery count proves nothing. A suspect
//! therefore runs alone, with a marker on the broker that is removed afterwards. Markers that are
//! still there at its next delivery are crashes of its own.
//!
//! Enough crashes would still take every prefetched message to its queue's delivery limit. So
//! before each trial, those that are near it take a turn through a delay queue, which resets their
//! count.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Crew;
use super::copy::Destination;
use super::record::Stopwatch;
use super::retry::Retries;
use crate::amqp::Publication;
use crate::backend::ErrorKind;
use crate::consumer::Job;
use crate::{Error, Failure, copies};

/// One unfinished run may be bad luck.
const GUILTY_AFTER: u32 = 2;
/// At this count a message is renewed.
const WORN: i64 = 12;
const RENEWAL_DELAY: Duration = Duration::from_secs(1);
/// Without markers and renewals, it is parked at this count, before the broker drops it at 20.
const LAST_CHANCE: i64 = 15;
/// The longest that others make way for a suspect, and that it waits for them to.
const SOLITUDE: Duration = Duration::from_secs(10);
/// How long to do without markers after one was not confirmed.
const MARKER_PAUSE: Duration = Duration::from_secs(60);

impl Crew {
    /// Makes the attempt at the one suspect in `run`, or gives up on it. Says whether it did either.
    pub(super) async fn try_suspect(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        mut watch: Stopwatch,
        retries: &mut Retries,
    ) -> bool {
        let engine = &self.engine;
        self.renew_worn(run).await;
        if run.is_empty() {
            return true;
        }
        let Some(alone) = self.wait(&run[0], engine.gate.enter_alone(SOLITUDE)).await else {
            return false;
        };
        let markers = copies::trial_queue(&run[0].message);
        let name = markers.name.clone();
        let marked = async {
            // During an alarm, waiting for each marker would stop the consuming that ends it.
            if let Some((_, error)) = engine
                .gate
                .stalled_marker
                .lock()
                .clone()
                .filter(|(at, _)| at.elapsed() < MARKER_PAUSE)
            {
                return Err(error);
            }
            let crashes = engine.broker.declare(markers).await?.map_or(0, |info| info.ready);
            if crashes < GUILTY_AFTER {
                // More may have arrived. And a crash must not undo the last verdict.
                self.renew_worn(&mut Vec::new()).await;
                engine.copying.confirmed(SOLITUDE).await;
                let marker = [Publication::to_queue(&name)];
                engine.broker.publish_within(&marker, SOLITUDE).await.inspect_err(|error| {
                    if error.kind() == Some(ErrorKind::TimedOut) {
                        *engine.gate.stalled_marker.lock() = Some((Instant::now(), error.clone()));
                    }
                })?;
            }
            Ok::<_, Error>(crashes)
        };
        let (marked, returns) = (marked.await, run[0].message.returns());
        let verdict = match &marked {
            Ok(crashes) => (*crashes >= GUILTY_AFTER).then(|| {
                format!("the process ended {crashes} times while it handled this message alone")
            }),
            Err(error) => {
                tracing::warn!(container = engine.name, error = ?error.to_string(), "no crash marker");
                (returns >= LAST_CHANCE)
                    .then(|| format!("it has gone back to its queue {returns} times"))
            }
        };
        // Outlives the attempt, so that no other message's crash can leave this marker behind.
        let mut make_way = pin!(async move {
            sleep(SOLITUDE).await;
            drop(alone);
            std::future::pending().await
        });
        let may_start = self.may_start(run);
        if may_start && let Some(reason) = verdict {
            run.drain(..)
                .for_each(|job| self.fail(job, Failure::permanent(reason.as_str()), retries));
        } else if may_start {
            run[0].progress.suspect = false;
            watch.began = Instant::now();
            tokio::select! {
                _ = self.attempt(run, watch, retries) => {}
                () = &mut make_way => {}
            }
        }
        if marked.is_ok() {
            // If this fails the queue expires, and one stray marker convicts nobody.
            engine.broker.delete_queue(&name).await.ok();
        }
        may_start
    }

    /// Sends the worn messages in `run` and in the buffer through a delay queue, where it can.
    async fn renew_worn(self: &Arc<Self>, run: &mut Vec<Job>) {
        if self.engine.settings.is_stream {
            return;
        }
        let is_worn = |job: &Job| {
            job.message.returns() >= WORN && copies::can_delay(&job.message, RENEWAL_DELAY)
        };
        let worn_in = |job: &Job| is_worn(job).then(|| job.message.queue().to_owned());
        let mut queues: BTreeSet<_> = self.buffer.pick(worn_in);
        queues.extend(run.iter().filter_map(worn_in));
        for queue in queues {
            let target = copies::delay_queue(&queue, RENEWAL_DELAY);
            let Ok(()) = self.engine.topology.ensure(&target).await else { continue };
            let picks = |job: &Job| job.message.queue() == queue && is_worn(job);
            for job in run.extract_if(.., |job| picks(job)).chain(self.buffer.remove(picks)) {
                let reason = "it was close to its queue's delivery limit".into();
                self.copy_aside(job, Destination::Renewal(RENEWAL_DELAY), reason);
            }
        }
    }
}
