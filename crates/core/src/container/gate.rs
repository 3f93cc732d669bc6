//! The gate that every attempt passes: the circuit breaker, the rate limit, and the way that
//! others make for a message that must run alone.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::consumer::Job;
use crate::count::{Counted, emptied};
use crate::policy::breaker::{Breaker, Probe};
use crate::settings::Settings;

/// Timers are coarse, so a rate limit may catch up on this much lost time.
const CATCH_UP: Duration = Duration::from_millis(5);

pub(super) struct Gate {
    breaker: Option<Mutex<Breaker>>,
    /// These two mirror the breaker, so that a healthy container takes no lock.
    open: AtomicBool,
    calm: AtomicBool,
    closed: Notify,
    /// One line for each kind of probe, so that held messages take turns.
    lines: [tokio::sync::Mutex<()>; 2],
    /// The gap between attempts, and when the next may start.
    pace: Option<(Duration, tokio::sync::Mutex<Instant>)>,
    paced: AtomicUsize,
    /// Attempts under way, and those that run alone or wait to.
    inside: AtomicUsize,
    loners: AtomicUsize,
    solitude: tokio::sync::Mutex<()>,
    /// When a suspect's marker last went unconfirmed, and the error.
    pub(super) stalled_marker: Mutex<Option<(Instant, crate::Error)>>,
}

impl Gate {
    pub(super) fn new(settings: &Settings) -> Self {
        let pace = |rate: f64| (Duration::from_secs_f64(rate.recip()), Instant::now().into());
        Self {
            breaker: settings.circuit_breaker.then(Mutex::default),
            open: AtomicBool::new(false),
            calm: AtomicBool::new(true),
            closed: Notify::new(),
            lines: Default::default(),
            pace: settings.rate_limit.map(pace),
            paced: AtomicUsize::new(0),
            inside: AtomicUsize::new(0),
            loners: AtomicUsize::new(0),
            solitude: tokio::sync::Mutex::default(),
            stalled_marker: Mutex::default(),
        }
    }

    /// Lets an attempt in, if nothing could make it wait. It may keep the last one's place `inside`.
    pub(super) fn try_enter<'a>(
        &'a self,
        run: &[Job],
        inside: Option<Counted<'a>>,
    ) -> Option<Counted<'a>> {
        let inside = (!run.first()?.progress.suspect && self.is_clear())
            .then(|| inside.unwrap_or_else(|| Counted::new(&self.inside)));
        // Again, since a loner that came in between has not seen this attempt.
        inside.filter(|_| self.is_clear())
    }

    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.pace.is_none() && !self.breaker_is_open() && self.loners.load(SeqCst) == 0
    }

    /// Waits until nobody runs alone.
    pub(super) async fn enter(&self) -> Counted<'_> {
        let _turn = self.solitude.lock().await;
        Counted::new(&self.inside)
    }

    /// Keeps others out, and waits up to `patience` for those inside to finish.
    pub(super) async fn enter_alone(&self, patience: Duration) -> impl Send + '_ {
        let loner = Counted::new(&self.loners);
        let turn = self.solitude.lock().await;
        timeout(patience, emptied(&self.inside)).await.ok();
        (loner, turn)
    }

    pub(super) fn breaker_is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    pub(super) fn is_throttling(&self) -> bool {
        self.breaker_is_open() || self.paced.load(Relaxed) + self.loners.load(Relaxed) > 0
    }

    pub(super) async fn pass_breaker(&self, probe: Probe) {
        let Some(breaker) = self.breaker.as_ref().filter(|_| self.breaker_is_open()) else {
            return;
        };
        let _turn = self.lines[probe as usize].lock().await;
        loop {
            let closed = self.closed.notified();
            let Err(later) = breaker.lock().admit(probe, Instant::now()) else { return };
            timeout_at(later, closed).await.ok();
        }
    }

    pub(super) async fn pass_rate_limit(&self, messages: usize) {
        let Some((gap, next)) = &self.pace else { return };
        let _waiting = Counted::new(&self.paced);
        let mut next = next.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        let now = Instant::now();
        *next = if now - *next > CATCH_UP { now } else { *next } + gap.mul_f64(messages as f64);
    }

    /// Notes a success, or the failure of a first attempt. If that opens or closes the breaker,
    /// `announce` hears whether it is open now.
    pub(super) fn record(&self, success: bool, announce: impl FnOnce(bool)) {
        let Some(breaker) = &self.breaker else { return };
        if success && self.calm.load(Relaxed) {
            return;
        }
        let mut breaker = breaker.lock();
        if success {
            breaker.succeeded()
        } else {
            breaker.failed(Instant::now())
        }
        self.calm.store(breaker.is_calm(), Relaxed);
        if self.open.swap(breaker.is_open(), Relaxed) != breaker.is_open() {
            self.closed.notify_waiters();
            announce(breaker.is_open());
        }
    }
}
