//! Drives the ledger of one channel: decides when to flush, and knows when the channel is gone.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::ledger::Ledger;
use crate::backend::{BackendError, Settlement};
use crate::broker::Link;

/// The longest that a finished message waits for company.
const LINGER: Duration = Duration::from_millis(1);

/// Every handle on a delivery points at the settler of its channel, and a recovered channel gets
/// a new one. That is why a tag cannot reach a later channel.
pub(super) struct Settler {
    pub(super) link: Link,
    state: Mutex<State>,
    linger: Notify,
    /// Mirrors `ended`, for the hot path.
    is_void: AtomicBool,
    ended: CancellationToken,
    cause: OnceLock<BackendError>,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    flush_at: usize,
    /// Whether the timer runs. If not, the channel is quiet and waiting would gain nothing.
    lingering: bool,
    keep_returns: bool,
}

impl Settler {
    pub(super) fn start(link: Link) -> Arc<Self> {
        let settler = Arc::new(Self {
            link,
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
        loop {
            self.linger.notified().await;
            loop {
                tokio::time::sleep(LINGER).await;
                let mut state = self.state.lock();
                if state.ledger.pending() == 0 {
                    state.lingering = false;
                    break;
                }
                self.send(&mut state);
            }
        }
    }

    /// Never waits, and may be called from any thread.
    pub(super) fn settle(&self, settlement: Settlement) {
        let mut state = self.state.lock();
        if self.is_void() || (state.keep_returns && matches!(settlement, Settlement::HandBack(_))) {
            return;
        }
        state.ledger.record(settlement);
        if !state.lingering {
            state.lingering = true;
            self.send(&mut state);
            self.linger.notify_one();
        } else if state.ledger.pending() >= state.flush_at {
            self.send(&mut state);
        }
    }

    pub(super) fn flush(&self) {
        self.send(&mut self.state.lock());
    }

    /// Runs under the lock, so that frames leave in the ledger's order.
    fn send(&self, state: &mut State) {
        state.ledger.flush(|settlement| {
            if let Err(cause) = self.link.settle(settlement) {
                self.end(cause);
            }
        });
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
