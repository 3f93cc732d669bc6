//! Drives the ledger of one channel: decides when to flush, and knows when the channel is gone.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Options;
use super::committer::Committer;
use super::ledger::Ledger;
use crate::backend::{BackendError, Result, Settlement};
use crate::broker::Link;

/// The longest that a finished message waits for company, unless the user says otherwise.
const LINGER: Duration = Duration::from_millis(1);
/// An ack for more messages of one queue saves nothing, and makes the broker work in fits.
const FLUSH_AT: usize = 64;
/// Of the credit beyond this, half may wait for a flush.
const LARGE_CREDIT: usize = 1000;

/// Every handle on a delivery points at the settler of its channel, and a recovered channel gets
/// a new one. That is why a tag cannot reach a later channel.
pub(super) struct Settler {
    pub(super) link: Link,
    options: Arc<Options>,
    state: Mutex<State>,
    /// For a transacted channel.
    pub(super) committer: Option<Committer>,
    linger: Notify,
    /// Mirrors `ended`, for the hot path.
    is_void: AtomicBool,
    pub(super) ended: CancellationToken,
    cause: OnceLock<BackendError>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    flush_at: usize,
    /// Whether the timer runs. If not, the channel is quiet and waiting would gain nothing.
    lingering: bool,
    keep_returns: bool,
    /// How many put flushes off, and whether one waits for them.
    holds: usize,
    is_overdue: bool,
}

impl State {
    /// Says whether a flush that is due may be made now. If not, the last hold makes it.
    fn may_flush(&mut self) -> bool {
        self.is_overdue = self.holds > 0;
        !self.is_overdue
    }
}

impl Settler {
    pub(super) fn start(link: Link, options: Arc<Options>) -> Arc<Self> {
        let settler = Arc::new(Self {
            link,
            committer: options.transacted.then(Committer::default),
            options,
            state: Mutex::default(),
            linger: Notify::new(),
            is_void: AtomicBool::new(false),
            ended: CancellationToken::new(),
            cause: OnceLock::new(),
        });
        tokio::spawn(settler.ended.clone().run_until_cancelled_owned(settler.clone().keep_time()));
        settler
    }

    async fn keep_time(self: Arc<Self>) {
        let linger = self.options.ack_batch.map_or(LINGER, |batch| batch.wait);
        loop {
            self.linger.notified().await;
            loop {
                let is_due = match &self.committer {
                    Some(committer) => timeout(linger, committer.due.notified()).await.is_ok(),
                    None => sleep(linger).map(|()| false).await,
                };
                if !is_due && self.stop_lingering_if_quiet() {
                    break;
                }
                if self.state.lock().may_flush() {
                    self.finish().await;
                }
            }
        }
    }

    fn stop_lingering_if_quiet(&self) -> bool {
        let mut state = self.state.lock();
        state.lingering = state.ledger.pending() > 0;
        !state.lingering
    }

    /// Never waits, and may be called from any thread.
    pub(super) fn settle(&self, settlements: impl Iterator<Item = Settlement>) {
        let mut state = self.state.lock();
        if self.is_void() {
            drop(state);
            return settlements.for_each(|it| self.options.observe(it, self.cause.get()));
        }
        let (before, mut all_are_acks) = (state.ledger.pending(), true);
        settlements.for_each(|settlement| {
            all_are_acks &= matches!(settlement, Settlement::Ack(_));
            if !(state.keep_returns && matches!(settlement, Settlement::HandBack(_))) {
                state.ledger.record(settlement);
            }
        });
        if state.ledger.pending() == before {
            return;
        }
        let was_quiet = !std::mem::replace(&mut state.lingering, true);
        if was_quiet {
            self.linger.notify_one();
        }
        let is_due = match self.options.ack_batch {
            None => was_quiet || state.ledger.pending() >= state.flush_at,
            Some(batch) => state.ledger.pending() >= batch.size.into() || !all_are_acks,
        };
        if is_due && state.may_flush() {
            self.flush_locked(&mut state);
        }
    }

    /// Puts flushes off, unless they are asked for, until the matching [`Self::release`].
    pub(super) fn hold(&self) {
        self.state.lock().holds += 1;
    }

    pub(super) fn release(&self) {
        let mut state = self.state.lock();
        state.holds -= 1;
        if state.is_overdue && state.may_flush() {
            self.flush_locked(&mut state);
        }
    }

    pub(super) fn flush(&self) {
        self.flush_locked(&mut self.state.lock());
    }

    /// Sends under the lock, so that frames leave in the ledger's order.
    fn flush_locked(&self, state: &mut State) {
        if let Some(committer) = &self.committer {
            return committer.due.notify_one();
        }
        state.ledger.flush(|settlement| {
            let sent = self.link.settle(settlement).inspect_err(|cause| self.end(cause.clone()));
            self.options.observe(settlement, sent.err().as_ref());
        });
    }

    /// Flushes, and on a transacted channel waits for the commit.
    async fn finish(&self) {
        let Some(committer) = &self.committer else { return self.flush() };
        let take = || {
            let mut frames = Vec::new();
            self.state.lock().ledger.flush(|settlement| frames.push(settlement));
            frames
        };
        let (frames, committed) = Box::pin(committer.commit(&self.link, take)).await;
        let failure = committed.inspect_err(|cause| self.end(cause.clone())).err();
        frames.iter().for_each(|settlement| self.options.observe(*settlement, failure.as_ref()));
    }

    /// Closes the channel behind every settlement.
    pub(super) async fn close(&self) -> Result<()> {
        self.finish().await;
        if self.is_void() { Err(self.ended().await) } else { self.link.close().await }
    }

    /// Flushes early enough that the broker never runs out of `credit`, and gets it back evenly for
    /// each of its `windows`. A large one is flushed less often, since each flush wakes a task.
    pub(super) fn fit_to(&self, credit: usize, windows: usize) {
        let even = (credit / 4).min(FLUSH_AT * windows);
        self.state.lock().flush_at = even.max(credit.saturating_sub(LARGE_CREDIT) / 2);
    }

    /// Leaves handed-back messages for the close of the channel, which returns them all at once
    /// and in order.
    pub(super) fn keep_returns(&self) {
        self.state.lock().keep_returns = true;
    }

    /// Voids every delivery of this channel. The first cause stands.
    pub(super) fn end(&self, cause: BackendError) {
        self.cause.get_or_init(|| cause);
        self.is_void.store(true, Relaxed);
        self.ended.cancel();
    }

    pub(super) fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }

    pub(super) async fn ended(&self) -> BackendError {
        self.ended.cancelled().await;
        self.cause.wait().clone()
    }
}
