//! Keeps back the wake-ups of consumers while lapin's thread goes through what it has read.
//!
//! That thread would wake a consumer for each message. Where cores are scarce the consumer then
//! takes its place, handles the one message, and goes back to sleep.

use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

/// `Some` while they are kept back.
#[derive(Debug, Default)]
pub(crate) struct Wakes(Mutex<Option<Vec<Waker>>>);

impl Wakes {
    pub(crate) fn hold(&self) {
        self.0.lock().get_or_insert_default();
    }

    pub(crate) fn release(&self) {
        let held = self.0.lock().take();
        held.into_iter().flatten().for_each(Waker::wake);
    }

    /// A waker that goes through these.
    pub(crate) fn before(self: &Arc<Self>, waker: Waker) -> Waker {
        Arc::new(Patient { wakes: self.clone(), waker }).into()
    }
}

struct Patient {
    wakes: Arc<Wakes>,
    waker: Waker,
}

impl Wake for Patient {
    fn wake(self: Arc<Self>) {
        let is_held = self.wakes.0.lock().as_mut().map(|held| held.push(self.waker.clone()));
        if is_held.is_none() {
            self.waker.wake_by_ref();
        }
    }
}
