//! The copies that a container's consumers have under way.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::count::{Counted, emptied};

/// The most publishes to one queue that wait for their confirms.
const TURNS: usize = 2;

#[derive(Default)]
pub(super) struct Copying {
    /// Those that should be confirmed in a moment.
    prompt: AtomicUsize,
    targets: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Copying {
    pub(super) fn prompt(&self) -> Counted<'_> {
        Counted::new(&self.prompt)
    }

    /// Waits up to `patience` for the prompt ones.
    pub(super) async fn confirmed(&self, patience: Duration) {
        timeout(patience, emptied(&self.prompt)).await.ok();
    }

    /// Waits for a turn to publish to `target`. A queue that confirms nothing must not take every
    /// channel of the publisher, nor be sent copies whose originals may go back meanwhile.
    pub(super) async fn turn_at(&self, target: &str) -> impl Send + use<> {
        let new = || Semaphore::new(TURNS).into();
        let turns = Arc::clone(self.targets.lock().entry(target.into()).or_insert_with(new));
        turns.acquire_owned().await
    }
}
