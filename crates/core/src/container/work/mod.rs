//! The worker tasks of one consumer. They outlive its channels, so a handler whose delivery
//! became void keeps its slot until it ends.
//!
//! A message goes [`take`] → [`slot`] → [`prepare`] → [`attempt`] → [`conclude`], and from there
//! if need be to [`output`], or to [`failure`] and then [`retry`] or [`copy`]. Very quick
//! ones go part of that way together, in a [`sprint`].

mod attempt;
mod company;
mod conclude;
mod copy;
mod failure;
mod manual;
mod output;
mod prepare;
mod record;
mod retry;
mod slot;
mod sprint;
mod take;
mod tally;
mod thread;
mod trial;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use company::Company;
use parking_lot::Mutex;
use tally::Tally;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::engine::Engine;
use crate::consumer::{Buffer, Job};
use crate::count::Counted;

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
    /// Those that wait in company for a confirm, which should come soon.
    pub(super) sending: AtomicUsize,
    outputs: Company<Job>,
    copies: Company<copy::Original>,
    /// Workers that hold part of a batch, and wait for the rest.
    filling: AtomicUsize,
    /// No more messages will come, so a batch should not wait for any.
    draining: AtomicBool,
    /// The queues that the current channel reads.
    pub(super) subscribed: Mutex<Vec<Arc<str>>>,
    /// Held by the worker that is filling a batch, so that the others do not halve it.
    gathering: tokio::sync::Mutex<()>,
    /// The sum of the windows on the current channel.
    pub(super) prefetch: AtomicUsize,
    pub(super) tally: Mutex<Tally>,
    /// The prefetch may no longer fit.
    pub(super) demand_changed: Notify,
    /// A worker has woken.
    pub(super) activity: Notify,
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
            sending: AtomicUsize::new(0),
            outputs: Company::default(),
            copies: Company::default(),
            filling: AtomicUsize::new(0),
            draining: AtomicBool::new(false),
            subscribed: Mutex::default(),
            gathering: tokio::sync::Mutex::default(),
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

    /// Lets the workers empty the buffer, until `deadline` completes.
    pub(super) async fn drain(&self, deadline: impl Future) {
        self.draining.store(true, SeqCst);
        self.buffer.wake_all();
        // It polls, so that taking a job need not signal anyone.
        let emptied = async {
            while !self.is_halted()
                && (self.buffer.ready_and_blocked() != (0, 0)
                    || self.filling.load(SeqCst) + self.running.load(SeqCst) > 0)
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            biased;
            _ = deadline => {}
            () = emptied => {}
        }
    }

    /// Waits until a slot is free.
    pub(super) async fn vacancy(&self) {
        self.running_below(|| self.slots()).await;
    }

    /// Waits until no handler runs.
    pub(super) async fn idle(&self) {
        self.running_below(|| 1).await;
    }

    async fn running_below(&self, count: impl Fn() -> usize) {
        while self.running.load(SeqCst) >= count() {
            tokio::time::sleep(Duration::from_millis(20)).await;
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

    /// Halts, and waits until all that was begun is finished.
    pub(super) async fn finish_work(&self) {
        self.halt();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Waits for `event`, unless the crew halts or `job` becomes void first.
    async fn wait<T>(&self, job: &Job, event: impl Future<Output = T>) -> Option<T> {
        let halt = self.halt.lock().clone();
        let void = job.ack.channel().map(|origin| origin.token()).unwrap_or_default();
        tokio::select! {
            biased;
            () = halt.cancelled() => None,
            () = void.cancelled() => None,
            value = event => Some(value),
        }
    }

    /// Returns jobs to the head of the buffer, in their order.
    fn put_back(&self, jobs: impl DoubleEndedIterator<Item = Job>) {
        // Gathered first: a void job must not be dropped under the buffer's lock.
        let live: Vec<_> = jobs.filter(|job| job.ack.is_live()).collect();
        self.buffer.put_back(live.into_iter());
    }

    /// Goes on with `count` messages in a task of its own, without a slot.
    fn set_aside<F>(self: &Arc<Self>, count: usize, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (crew, work) = (self.clone(), Box::pin(work(self.clone())));
        self.spawn(async move {
            let _aside = Counted::many(&crew.aside, count);
            crew.demand_changed.notify_one();
            work.await;
        });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, or each wrapper would keep room for a second copy of it.
        self.tasks.spawn(self.engine.abort.clone().run_until_cancelled_owned(Box::pin(task)));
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

    /// How many attempts have ended.
    pub(super) fn handled(&self) -> u64 {
        self.tally.lock().turns.0
    }

    /// Messages that have begun and are not settled.
    pub(super) fn unfinished(&self) -> usize {
        let counts = [&self.running, &self.aside, &self.sending].map(|count| count.load(Relaxed));
        counts.iter().sum::<usize>() + self.outputs.waiting() + self.copies.waiting()
    }
}
