//! A container's consumers, and the figures that they add up to.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::engine::Engine;
use super::work::Crew;
use crate::Status;
use crate::scaler::Load;

pub(super) struct Member {
    pub(super) crew: Arc<Crew>,
    /// In the direct layout, its one queue.
    pub(super) only: Option<Arc<str>>,
    pub(super) end: CancellationToken,
}

impl Member {
    pub(super) fn is_retiring(&self) -> bool {
        self.end.is_cancelled()
    }

    fn add_totals(&self, status: &mut Status) {
        let tally = self.crew.tally.lock();
        status.succeeded += tally.succeeded;
        status.failed += tally.failed;
    }
}

pub(super) struct Roster {
    pub(super) concurrency: AtomicUsize,
    members: Mutex<Vec<Member>>,
    /// The totals of consumers that have ended.
    retired: Mutex<Status>,
}

impl Roster {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency: concurrency.into(),
            members: Mutex::default(),
            retired: Mutex::default(),
        }
    }

    pub(super) fn members(&self) -> MutexGuard<'_, Vec<Member>> {
        self.members.lock()
    }

    pub(super) fn remove(&self, consumer: usize) {
        for member in self.members().extract_if(.., |member| member.crew.id == consumer) {
            member.add_totals(&mut self.retired.lock());
        }
    }

    /// Unless the buffers are to be drained, no handler starts after this.
    pub(super) fn begin_stop(&self, engine: &Engine) {
        engine.stop.cancel();
        if !engine.settings.shutdown.drain {
            self.halt();
        }
    }

    pub(super) fn halt(&self) {
        self.members().iter().for_each(|member| member.crew.halt());
    }

    /// Adds what the consumers are doing, and have done since the last call.
    pub(super) fn measure(&self, load: &mut Load) {
        for Member { crew, .. } in self.members().iter() {
            let recent = std::mem::take(&mut crew.tally.lock().recent);
            load.succeeded += recent.succeeded;
            load.failed += recent.failed;
            load.overloaded += recent.overloaded;
            let running = crew.running.load(Relaxed);
            load.running += running;
            // Nothing can wait in a fixed window that its handlers fill, however long the queue.
            let settings = &crew.engine.settings;
            let is_full =
                settings.fixed_prefetch(load.limits.max) == Some(running * settings.batch_size());
            load.waiting += crew.buffer.ready_and_blocked().0.max(is_full.into());
        }
    }

    pub(super) fn status(&self) -> Status {
        let members = self.members();
        let mut status =
            Status { concurrency: self.concurrency.load(Relaxed), ..*self.retired.lock() };
        for member in members.iter() {
            let (ready, blocked) = member.crew.buffer.ready_and_blocked();
            status.buffered += ready + blocked;
            status.running += member.crew.running.load(Relaxed);
            status.prefetch += member.crew.prefetch.load(Relaxed);
            member.add_totals(&mut status);
        }
        status
    }
}
