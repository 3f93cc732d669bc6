//! One slot: it takes messages, and sees them through the gate and their attempts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

use super::Crew;
use super::record::Stopwatch;
use super::retry::Retries;
use crate::consumer::Job;
use crate::count::Counted;
use crate::policy::breaker::Probe;

/// A worker that never has to wait lets other tasks run after this long, or this many messages.
const TURN: (Duration, u32) = (Duration::from_micros(200), 256);

impl Crew {
    /// It takes only what it can start at once, so overload waits in the broker.
    pub(super) async fn work(self: Arc<Self>) {
        let leave = |workers: usize| (workers > self.allowed()).then(|| workers - 1);
        let (mut turn_began, mut taken, mut ended) = (Instant::now(), 0, None);
        let (mut line, mut run, mut keys) = (VecDeque::new(), Vec::new(), Vec::new());
        while self.workers.fetch_update(SeqCst, SeqCst, leave).is_err() {
            match self.engine.settings.batch {
                None => line.extend(self.next_job(&mut taken).await),
                Some(batch) => {
                    Box::pin(self.gather(batch, &mut line, &mut taken)).await;
                    ended = None;
                }
            }
            if line.is_empty() {
                continue;
            }
            let _running = Counted::new(&self.running);
            // Straight after another, a message begins where that one ended, which saves reading the clock.
            let began = ended.filter(|_| taken > 0).unwrap_or_else(Instant::now);
            if taken == 0 {
                turn_began = began;
            } else if taken >= TURN.1 || began - turn_began >= TURN.0 {
                // Inside the job's time, so that the scaler sees it when the cores are the limit.
                tokio::task::yield_now().await;
                (turn_began, taken) = (Instant::now(), 0);
            }
            taken += 1;
            keys.extend(line.iter().filter_map(|job| job.place.key));
            ended = self.process(&mut line, &mut run, began).await;
            if !keys.is_empty() {
                self.buffer.release(keys.drain(..), self.engine.settings.batch.is_none());
            }
        }
        self.buffer.wake_one();
        // The slots may have grown again just as this worker left.
        self.staff();
    }

    /// Works through `line`, holding the slot and the messages' keys for as long as they need
    /// them. `run` is scratch space, for the messages of one attempt. If the last thing done was
    /// an attempt, it says when that ended.
    async fn process(
        self: &Arc<Self>,
        line: &mut VecDeque<Job>,
        run: &mut Vec<Job>,
        taken: Instant,
    ) -> Option<Instant> {
        let (mut taken, mut entered) = (Some(taken), None);
        while !line.is_empty() {
            let mut retries = Retries::new();
            self.next_run(line, run, &mut retries);
            let watch = Stopwatch::new(taken.take().unwrap_or_else(Instant::now));
            let inside = self.engine.gate.try_enter(run, entered.take());
            let attempted = match inside {
                Some(inside) if self.may_start(run) => {
                    let ended = self.attempt(run, watch, &mut retries).await;
                    if retries.is_empty() {
                        (taken, entered) = (ended, Some(inside));
                    }
                    true
                }
                inside => {
                    self.buffer.set_brisk(false);
                    match inside {
                        _ if run.is_empty() => true,
                        Some(_) => false,
                        None => Box::pin(self.attempt_in_turn(run, watch, &mut retries)).await,
                    }
                }
            };
            if !attempted {
                run.extend(retries.into_iter().map(|(job, _)| job));
            } else if retries.is_empty() || Box::pin(self.await_retries(retries, run, line)).await {
                continue;
            }
            self.put_back(run.drain(..).chain(line.drain(..)));
        }
        taken
    }

    /// Moves the messages for one attempt from `line` to `run`. It ends early at one that cannot
    /// be prepared and should be retried, which goes to `retries`.
    fn next_run(
        self: &Arc<Self>,
        line: &mut VecDeque<Job>,
        run: &mut Vec<Job>,
        retries: &mut Retries,
    ) {
        while run.len() < self.engine.settings.batch_size() && retries.is_empty() {
            let Some(job) = line.pop_front() else { return };
            let is_first = run.is_empty();
            run.push(job);
            let prepared = self.prepare(run, line, retries);
            if prepared.is_some_and(|progress| progress.alone || progress.suspect) {
                if let Some(job) = run.pop_if(|_| !is_first) {
                    line.push_front(job);
                }
                return;
            }
        }
    }

    #[inline]
    pub(super) fn may_start(&self, run: &[Job]) -> bool {
        !self.is_halted() && !run.iter().any(|job| job.ack.is_void())
    }

    /// The slow way in, when the gate is not clear. Says whether `run` is dealt with.
    async fn attempt_in_turn(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        mut watch: Stopwatch,
        retries: &mut Retries,
    ) -> bool {
        let (gate, first) = (&self.engine.gate, &run[0]);
        let is_fresh = first.message.attempt == 1 && self.engine.settings.retry.in_place > 1;
        let is_ordered = self.engine.is_ordered();
        if !is_ordered && !is_fresh && !first.progress.admitted && gate.breaker_is_open() {
            run.drain(..).for_each(|job| self.probe_aside(job));
            return true;
        }
        let turn = async {
            if !first.progress.admitted {
                gate.pass_breaker(if is_ordered { Probe::Costly } else { Probe::Fresh }).await;
            }
            gate.pass_rate_limit(run.len()).await;
        };
        if self.wait(first, turn).await.is_none() {
            return false;
        }
        if first.progress.suspect {
            return self.try_suspect(run, watch, retries).await;
        }
        let Some(_inside) = self.wait(first, gate.enter()).await.filter(|_| self.may_start(run))
        else {
            return false;
        };
        watch.began = Instant::now();
        self.attempt(run, watch, retries).await;
        true
    }
}
