//! Drives the ledger of one channel: decides when to flush, and knows when the channel is gone.

use std::cell::RefCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, ReentrantMutex};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Options;
use super::ledger::Ledger;
use crate::amqp::Publication;
use crate::backend::{BackendError, Result, Settlement, Tx};
use crate::broker::Link;

/// The longest that a finished message waits for company, unless the user says otherwise.
const LINGER: Duration = Duration::from_millis(1);

/// Once 32 settlements are on their way to a quorum queue, RabbitMQ holds later ones in the
/// channel, and a close discards those without a word. Nothing tells when they are through, so a
/// close after this many frames waits this long.
const SPATE: (usize, Duration) = (24, Duration::from_millis(200));

/// Every handle on a delivery points at the settler of its channel, and a recovered channel gets
/// a new one. That is why a tag cannot reach a later channel.
pub(super) struct Settler {
    pub(super) link: Link,
    options: Arc<Options>,
    state: Mutex<State>,
    /// What the next commit will publish. Locked while anything is added that must not be split
    /// between two commits, which may complete a producer batch that adds its own.
    outbox: ReentrantMutex<RefCell<Vec<Publication>>>,
    /// Held through a commit, during which nothing else may be sent.
    committing: tokio::sync::Mutex<()>,
    linger: Notify,
    commit_due: Notify,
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
    /// How many batches are being settled, and whether a flush waits for the end of one.
    batches: usize,
    is_overdue: bool,
    /// The frames sent since the last pause, and when the last of them was.
    spate: Option<(usize, Instant)>,
}

impl State {
    fn flush(&mut self, mut send: impl FnMut(Settlement)) {
        let mut frames = 0;
        self.ledger.flush(|settlement| {
            frames += 1;
            send(settlement);
        });
        if frames > 0 {
            let now = Instant::now();
            let before = self.spate.filter(|(_, last)| now - *last < SPATE.1);
            self.spate = Some((frames + before.map_or(0, |(frames, _)| frames), now));
        }
    }
}

impl Settler {
    pub(super) fn start(link: Link, options: Arc<Options>) -> Arc<Self> {
        let settler = Arc::new(Self {
            link,
            options,
            state: Mutex::default(),
            outbox: ReentrantMutex::default(),
            committing: tokio::sync::Mutex::default(),
            linger: Notify::new(),
            commit_due: Notify::new(),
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
                let is_due = timeout(linger, self.commit_due.notified()).await.is_ok();
                if !is_due && self.stop_lingering_if_quiet() {
                    break;
                }
                self.finish().await;
            }
        }
    }

    fn stop_lingering_if_quiet(&self) -> bool {
        let mut state = self.state.lock();
        state.lingering = state.ledger.pending() > 0;
        !state.lingering
    }

    /// Never waits, and may be called from any thread.
    pub(super) fn settle(&self, settlement: Settlement) {
        let mut state = self.state.lock();
        if self.is_void() {
            drop(state);
            return self.options.observe(settlement, self.cause.get());
        }
        if state.keep_returns && matches!(settlement, Settlement::HandBack(_)) {
            return;
        }
        state.ledger.record(settlement);
        let was_quiet = !std::mem::replace(&mut state.lingering, true);
        if was_quiet {
            self.linger.notify_one();
        }
        let is_due = match self.options.ack_batch {
            None => was_quiet || state.ledger.pending() >= state.flush_at,
            Some(batch) => {
                state.ledger.pending() >= batch.size.into()
                    || !matches!(settlement, Settlement::Ack(_))
            }
        };
        if is_due && state.batches > 0 {
            state.is_overdue = true;
        } else if is_due {
            self.flush_locked(&mut state);
        }
    }

    pub(super) fn together<T>(&self, settle: impl FnOnce() -> T) -> T {
        self.state.lock().batches += 1;
        let result = settle();
        let mut state = self.state.lock();
        state.batches -= 1;
        if std::mem::take(&mut state.is_overdue) {
            self.flush_locked(&mut state);
        }
        result
    }

    /// On a transacted channel: commits `publications` together with whatever `settle` settles.
    pub(super) fn commit_with(&self, publications: Vec<Publication>, settle: impl FnOnce()) {
        let outbox = self.outbox.lock();
        outbox.borrow_mut().extend(publications);
        settle();
    }

    pub(super) fn flush(&self) {
        self.flush_locked(&mut self.state.lock());
    }

    /// Sends under the lock, so that frames leave in the ledger's order.
    fn flush_locked(&self, state: &mut State) {
        if self.options.transacted {
            return self.commit_due.notify_one();
        }
        state.flush(|settlement| {
            let sent = self.link.settle(settlement).inspect_err(|cause| self.end(cause.clone()));
            self.options.observe(settlement, sent.err().as_ref());
        });
    }

    /// Flushes, and on a transacted channel waits for the commit. All that is finished while one
    /// commit is under way shares the next.
    async fn finish(&self) {
        if !self.options.transacted {
            return self.flush();
        }
        let _turn = self.committing.lock().await;
        let mut frames = Vec::new();
        let publications = {
            let outbox = self.outbox.lock();
            self.state.lock().flush(|settlement| frames.push(settlement));
            outbox.take()
        };
        let committed = self.commit(&publications, &frames).await;
        let failure = committed.inspect_err(|cause| self.end(cause.clone())).err();
        frames.iter().for_each(|settlement| self.options.observe(*settlement, failure.as_ref()));
    }

    /// Closes the channel behind every settlement.
    pub(super) async fn close(&self) -> Result<()> {
        self.finish().await;
        let spate = self.state.lock().spate;
        if let Some((_, last)) = spate.filter(|(frames, _)| *frames >= SPATE.0) {
            self.ended.run_until_cancelled(sleep_until(last + SPATE.1)).await;
        }
        if self.is_void() { Err(self.ended().await) } else { self.link.close().await }
    }

    async fn commit(&self, publications: &[Publication], frames: &[Settlement]) -> Result<()> {
        if !publications.is_empty() {
            self.link.call(|channel| channel.publish(publications)).await?;
        } else if frames.is_empty() {
            return Ok(());
        }
        frames.iter().try_for_each(|settlement| self.link.settle(*settlement))?;
        self.link.call(|channel| channel.transact(Tx::Commit)).await
    }

    /// Flushes early enough that the broker never runs out of credit on the smallest window.
    pub(super) fn fit_to(&self, prefetch: u16) {
        self.state.lock().flush_at = usize::from(prefetch / 4);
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
