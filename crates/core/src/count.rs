//! A count that stays right when a future is dropped.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Adds to a count for as long as it lives.
pub(crate) struct Counted<'a>(&'a AtomicUsize, usize);

impl<'a> Counted<'a> {
    pub(crate) fn new(count: &'a AtomicUsize) -> Self {
        Self::many(count, 1)
    }

    pub(crate) fn many(count: &'a AtomicUsize, more: usize) -> Self {
        count.fetch_add(more, SeqCst);
        Self(count, more)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, SeqCst);
    }
}

/// Waits until `count` is zero. It sleeps first, so that a task that was just spawned gets counted.
pub(crate) async fn emptied(count: &AtomicUsize) {
    loop {
        tokio::time::sleep(Duration::from_millis(1)).await;
        if count.load(SeqCst) == 0 {
            break;
        }
    }
}
