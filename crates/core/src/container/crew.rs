//! The worker tasks of one consumer. They outlive its channels, so a handler whose delivery
//! became void keeps its slot until it ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::count::Counted;
use super::engine::{Engine, Report};
use crate::consumer::{Buffer, Job};
use crate::scaler::Times;

/// A worker that never has to wait lets other tasks run after this long, or this many messages.
const TURN: (Duration, u32) = (Duration::from_micros(200), 256);

pub(super) struct Crew {
    pub(super) id: usize,
    pub(super) engine: Arc<Engine>,
    pub(super) buffer: Arc<Buffer>,
    slots: AtomicUsize,
    workers: AtomicUsize,
    /// Mirrors `halt`, for the hot path.
    halted: AtomicBool,
    halt: Mutex<CancellationToken>,
    tasks: TaskTracker,
    pub(super) running: AtomicUsize,
    /// Messages that hold no slot while they wait for a retry, a copy or a manual ack.
    pub(super) aside: AtomicUsize,
    /// The sum of the windows on the current channel.
    pub(super) prefetch: AtomicUsize,
    pub(super) tally: Mutex<Tally>,
    /// The prefetch may no longer fit.
    pub(super) demand_changed: Notify,
    /// A worker has woken.
    pub(super) activity: Notify,
}

#[derive(Default)]
pub(super) struct Tally {
    /// Since the supervisor last took it.
    pub(super) recent: Recent,
    pub(super) succeeded: u64,
    pub(super) failed: u64,
    /// How many turns in a slot have ended, and their total time.
    pub(super) turns: (u64, Duration),
}

#[derive(Default)]
pub(super) struct Recent {
    pub(super) succeeded: Times,
    pub(super) failed: u64,
    pub(super) overloaded: u64,
}

impl Crew {
    /// A crew that is halted until it is resumed.
    pub(super) fn new(id: usize, engine: Arc<Engine>) -> Arc<Self> {
        Arc::new(Self {
            id,
            buffer: Arc::new(Buffer::new(engine.key.clone())),
            engine,
            slots: AtomicUsize::new(0),
            workers: AtomicUsize::new(0),
            halted: AtomicBool::new(true),
            halt: Mutex::default(),
            tasks: TaskTracker::new(),
            running: AtomicUsize::new(0),
            aside: AtomicUsize::new(0),
            prefetch: AtomicUsize::new(0),
            tally: Mutex::default(),
            demand_changed: Notify::new(),
            activity: Notify::new(),
        })
    }

    pub(super) fn slots(&self) -> usize {
        self.slots.load(SeqCst)
    }

    pub(super) fn set_slots(self: &Arc<Self>, slots: usize) {
        let before = self.slots.swap(slots, SeqCst);
        if slots < before {
            self.buffer.wake_all();
        }
        if slots != before {
            self.staff();
            self.demand_changed.notify_one();
        }
    }

    /// Lets no more attempts start. Messages that wait for one go back to the buffer.
    pub(super) fn halt(&self) {
        let halt = self.halt.lock();
        self.halted.store(true, SeqCst);
        halt.cancel();
        self.buffer.wake_all();
    }

    pub(super) fn resume(self: &Arc<Self>) {
        let mut halt = self.halt.lock();
        if self.is_halted() && !self.engine.stop.is_cancelled() && !self.engine.plan.borrow().paused
        {
            *halt = CancellationToken::new();
            self.halted.store(false, SeqCst);
            self.staff();
        }
    }

    pub(super) fn is_halted(&self) -> bool {
        self.halted.load(SeqCst)
    }

    /// Waits until a halted crew has finished all that it began.
    pub(super) async fn finished(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Waits for `event`, and says whether it came before a halt and while `job` still counts.
    pub(super) async fn wait(&self, job: &Job, event: impl Future<Output = ()>) -> bool {
        let halt = self.halt.lock().clone();
        tokio::select! {
            biased;
            () = halt.cancelled() => false,
            () = job.ack.voided() => false,
            () = event => true,
        }
    }

    /// Goes on with a message in a task of its own, without a slot.
    pub(super) fn set_aside<F>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (crew, work) = (self.clone(), work(self.clone()));
        self.spawn(async move {
            let _aside = Counted::new(&crew.aside);
            crew.demand_changed.notify_one();
            work.await;
        });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.engine.abort.clone().run_until_cancelled_owned(task));
    }

    fn allowed(&self) -> usize {
        if self.is_halted() { 0 } else { self.slots() }
    }

    fn staff(self: &Arc<Self>) {
        let hire = |workers| (workers < self.allowed()).then_some(workers + 1);
        while self.workers.fetch_update(SeqCst, SeqCst, hire).is_ok() {
            self.spawn(self.clone().work());
        }
    }

    fn is_overstaffed(&self) -> bool {
        self.workers.load(SeqCst) > self.allowed()
    }

    /// One slot. It takes a message only when it can start it, so overload waits in the broker.
    async fn work(self: Arc<Self>) {
        let leave = |workers: usize| (workers > self.allowed()).then(|| workers - 1);
        let (mut turn_began, mut taken) = (Instant::now(), 0);
        while self.workers.fetch_update(SeqCst, SeqCst, leave).is_err() {
            let Some(job) = self.next_job(&mut taken).await else { continue };
            let _running = Counted::new(&self.running);
            let began = Instant::now();
            if taken == 0 {
                turn_began = began;
            } else if taken >= TURN.1 || began - turn_began >= TURN.0 {
                // Inside the job's time, so that the scaler sees it when the cores are the limit.
                tokio::task::yield_now().await;
                (turn_began, taken) = (Instant::now(), 0);
            }
            taken += 1;
            let key = job.place.key;
            self.process(job, began).await;
            if let Some(key) = key {
                self.buffer.release(key);
            }
        }
        self.buffer.wake_one();
        // The slots may have grown again just as this worker left.
        self.staff();
    }

    /// Zeroes `taken` if it had to wait.
    async fn next_job(&self, taken: &mut u32) -> Option<Job> {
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

    /// Messages that have begun and are not settled.
    pub(super) fn unfinished(&self) -> usize {
        self.running.load(Relaxed) + self.aside.load(Relaxed)
    }
}
