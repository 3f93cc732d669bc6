//! The blocking queue between subscriptions and whoever handles their messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::Job;
use super::backlog::Backlog;
use crate::Message;
use crate::count::Counted;

/// How many takers are woken while they are brisk. One might be stuck behind its waker.
const FEW: usize = 2;

/// Gives the hash of a message's ordering key.
pub(crate) type KeyFn = Arc<dyn Fn(&Message) -> u64 + Send + Sync>;

/// Needs no limit of its own: the broker sends no more than the prefetch of each queue. It may
/// outlive a channel, so that a key stays taken while a handler of the lost one still runs.
#[derive(Default)]
pub(crate) struct Buffer {
    backlog: Mutex<Backlog<Job>>,
    lanes: Mutex<Vec<Arc<str>>>,
    arrival: Notify,
    /// How many wait for an arrival.
    takers: AtomicUsize,
    is_brisk: AtomicBool,
    pub(super) key: Option<KeyFn>,
}

impl Buffer {
    pub(crate) fn new(key: Option<KeyFn>) -> Self {
        Self { key, ..Self::default() }
    }

    /// The number that stands for `queue` in a [`Place`](super::backlog::Place).
    pub(super) fn lane(&self, queue: &Arc<str>) -> usize {
        let mut lanes = self.lanes.lock();
        lanes.iter().position(|known| known == queue).unwrap_or_else(|| {
            lanes.push(queue.clone());
            lanes.len() - 1
        })
    }

    /// Whoever hears of the jobs through `announce` cannot get others in ahead of them.
    pub(super) fn extend(&self, jobs: impl IntoIterator<Item = Job>, announce: impl FnOnce()) {
        self.wake(self.add(|backlog| {
            announce();
            jobs.into_iter().for_each(|job| backlog.push(job));
        }));
    }

    /// Returns taken jobs to the head of the line, in their order.
    pub(crate) fn put_back(&self, jobs: impl DoubleEndedIterator<Item = Job>) {
        self.wake(self.add(|backlog| jobs.rev().for_each(|job| backlog.put_back(job))));
    }

    /// Lets the next message of each key run. If the caller `goes_on` to take one, nobody is woken
    /// for that.
    pub(crate) fn release(&self, keys: impl Iterator<Item = u64>, goes_on: bool) {
        let added = self.add(|backlog| keys.for_each(|key| backlog.release(key)));
        self.wake(added.saturating_sub(goes_on.into()));
    }

    /// Says how many more jobs could be taken.
    fn add(&self, change: impl FnOnce(&mut Backlog<Job>)) -> usize {
        let mut backlog = self.backlog.lock();
        let before = backlog.ready();
        change(&mut backlog);
        backlog.ready() - before
    }

    /// One taker for each job, all at once: were each to wake the next, tokio would keep that one
    /// on the waker's thread, behind a handler that may be computing.
    fn wake(&self, jobs: usize) {
        let jobs = if self.is_brisk.load(SeqCst) { jobs.min(FEW) } else { jobs };
        (0..jobs.min(self.takers.load(SeqCst))).for_each(|_| self.arrival.notify_one());
    }

    /// While takers are brisk only a few are woken, since they empty the buffer before more could
    /// start. So a taker must say that it is not before it waits for anything but a job.
    pub(crate) fn set_brisk(&self, is_brisk: bool) {
        if self.is_brisk.load(SeqCst) != is_brisk
            && self.is_brisk.swap(is_brisk, SeqCst)
            && !is_brisk
        {
            self.wake(self.ready_and_blocked().0);
        }
    }

    pub(crate) fn try_take(&self) -> Option<Job> {
        self.backlog.lock().pop(1)
    }

    /// Takes up to so many `jobs`, for up to so many `messages`.
    pub(crate) fn take_many(&self, jobs: usize, mut messages: usize) -> VecDeque<Job> {
        let mut backlog = self.backlog.lock();
        let mut taken = VecDeque::with_capacity(jobs.min(backlog.ready()));
        while taken.len() < jobs
            && messages > 0
            && let Some(job) = backlog.pop(messages)
        {
            messages -= job.len();
            taken.push_back(job);
        }
        taken
    }

    /// Cancel safe.
    pub(crate) async fn take(&self) -> Job {
        loop {
            match self.try_take() {
                Some(job) => return job,
                None => self.wait(|| false).await,
            }
        }
    }

    /// Waits until there may be a job. Whoever makes `leave` true and then wakes everyone is
    /// sure to end the wait. Cancel safe.
    pub(crate) async fn wait(&self, leave: impl Fn() -> bool) {
        let _taker = Counted::new(&self.takers);
        let mut arrival = std::pin::pin!(self.arrival.notified());
        Notified::enable(arrival.as_mut());
        if !leave() && self.backlog.lock().ready() == 0 {
            arrival.await;
        }
    }

    /// Passes on a wake-up that the caller may have got and will not use.
    pub(crate) fn wake_one(&self) {
        self.arrival.notify_one();
    }

    /// Wakes everyone in [`Buffer::wait`].
    pub(crate) fn wake_all(&self) {
        self.arrival.notify_waiters();
    }

    /// Hands back the waiting jobs that `unwanted` picks.
    pub(crate) fn hand_back(&self, unwanted: impl FnMut(&Job) -> bool) {
        drop(self.remove(unwanted));
    }

    /// Takes out the waiting jobs that `unwanted` picks.
    pub(crate) fn remove(&self, unwanted: impl FnMut(&Job) -> bool) -> Vec<Job> {
        let removed = self.backlog.lock().remove(unwanted);
        self.wake_all();
        removed
    }

    /// What `pick` finds in the waiting jobs. Of a run it sees only the first message.
    pub(crate) fn pick<T, All: FromIterator<T>>(&self, pick: impl Fn(&Job) -> Option<T>) -> All {
        self.backlog.lock().iter().filter_map(pick).collect()
    }

    /// Like [`Buffer::pick`], for any one.
    pub(crate) fn holds(&self, wanted: impl Fn(&Job) -> bool) -> bool {
        self.backlog.lock().iter().any(wanted)
    }

    /// How many jobs could be taken now, and how many wait for their key.
    pub(crate) fn ready_and_blocked(&self) -> (usize, usize) {
        let backlog = self.backlog.lock();
        (backlog.ready(), backlog.blocked())
    }
}
