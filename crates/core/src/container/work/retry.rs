//! The wait for another attempt at the same delivery.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Crew;
use crate::consumer::Job;
use crate::policy::breaker::Probe;

/// Messages that need another attempt, each with the time to wait.
pub(super) type Retries = Vec<(Job, Duration)>;

impl Crew {
    /// Where order matters, waits here and puts the retries first in `line`. Otherwise they wait
    /// aside. Says whether to go on; if not, they are left in `run`.
    pub(super) async fn await_retries(
        self: &Arc<Self>,
        retries: Retries,
        run: &mut Vec<Job>,
        line: &mut VecDeque<Job>,
    ) -> bool {
        if !self.engine.is_ordered() {
            self.retry_aside(retries);
            return true;
        }
        let wait = retries.iter().map(|(_, wait)| *wait).max().unwrap_or_default();
        run.extend(retries.into_iter().map(|(job, _)| job));
        if self.wait(&run[0], sleep(wait)).await.is_none() {
            return false;
        }
        run.drain(..)
            .rev()
            .filter_map(|job| self.keep_for_retry(job))
            .for_each(|job| line.push_front(job));
        true
    }

    pub(super) fn retry_aside(self: &Arc<Self>, retries: Retries) {
        for (job, wait) in retries {
            self.set_aside(1, |crew| async move {
                // Each ack timeout would bring the message closer to its delivery limit.
                let (Ok(job) | Err(job)) = crew.await_turn(job, wait).await;
                crew.put_back(crew.keep_for_retry(job).into_iter());
            });
        }
    }

    /// For an attempt that must queue at the open breaker. In its slot it would keep out those
    /// whose turn comes first.
    pub(super) fn probe_aside(self: &Arc<Self>, job: Job) {
        self.set_aside(1, |crew| async move {
            // One whose turn does not come goes back untried, and the smaller window leaves it there.
            crew.put_back(crew.await_turn(job, Duration::ZERO).await.into_iter());
        });
    }

    /// Waits for `wait`, and then for the breaker. `Err` if the delivery's time ran out first.
    async fn await_turn(&self, mut job: Job, wait: Duration) -> Result<Job, Job> {
        job.place.key = None;
        let turn = async {
            sleep(wait).await;
            let left = self.engine.settings.delivery_timeout.saturating_sub(job.arrived.elapsed());
            timeout(left, self.engine.gate.pass_breaker(Probe::Costly)).await.is_ok()
        };
        let in_time = self.wait(&job, turn).await;
        job.progress.admitted = in_time.is_some();
        if in_time == Some(false) { Err(job) } else { Ok(job) }
    }

    /// Under stateful retry, the message goes by way of its queue instead.
    fn keep_for_retry(&self, job: Job) -> Option<Job> {
        // An item would come back inside its batch, and never be counted or judged alone.
        if !self.engine.settings.retry.stateful || job.progress.alone || job.ack.is_part() {
            return Some(job);
        }
        self.engine.memory.note(&job.message, job.message.attempt - 1, None);
        job.ack.requeue();
        None
    }
}
