//! Taking the next message, or the next batch, from the buffer.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;

use tokio::time::timeout;

use super::Crew;
use crate::consumer::Job;
use crate::container::engine::Report;
use crate::count::Counted;
use crate::settings::Batching;

impl Crew {
    /// Zeroes `taken` if it had to wait.
    pub(super) async fn next_job(&self, taken: &mut u32) -> Option<Job> {
        if let Some(job) = self.buffer.try_take() {
            if *taken == 0 {
                self.activity.notify_one();
                self.engine.activity.notify_one();
            }
            return Some(job);
        }
        *taken = 0;
        let waiting = self.buffer.wait(|| self.is_overstaffed());
        match self.engine.receive_timeout {
            None => waiting.await,
            Some(limit) => {
                if timeout(limit, waiting).await.is_err() {
                    self.engine.report(Report::Round { consumer: self.id, busy: false });
                }
            }
        }
        None
    }

    /// Fills `line` with a batch, but waits no longer than the first message may.
    pub(super) async fn gather(&self, batch: Batching, line: &mut VecDeque<Job>, taken: &mut u32) {
        let _turn = self.gathering.lock().await;
        let Some(first) = self.next_job(taken).await else { return };
        let left = batch.wait.saturating_sub(first.arrived.elapsed());
        let void = first.ack.channel().map(|origin| origin.token()).unwrap_or_default();
        line.push_back(first);
        let _filling = Counted::new(&self.filling);
        let is_last = || self.is_halted() || self.draining.load(SeqCst);
        let fill = async {
            while line.len() < batch.size.into() && !self.is_halted() {
                match self.buffer.try_take() {
                    Some(job) => line.push_back(job),
                    None if is_last() => break,
                    None => self.buffer.wait(is_last).await,
                }
            }
        };
        timeout(left, void.run_until_cancelled(fill)).await.ok();
    }
}
