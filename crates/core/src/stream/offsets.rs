//! Where offsets are kept, and when.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::Message;

/// Why an [`OffsetStore`] failed.
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Keeps the offset up to which a named consumer has finished a stream. Implement it with
/// [`async_trait`](crate::async_trait).
///
/// If a call fails or takes over 10 s, the container stops reading, says why in its health, and
/// tries again. A call may be dropped midway.
#[async_trait]
pub trait OffsetStore: Send + Sync + 'static {
    /// The offset stored last, if any. Reading resumes after it.
    async fn load(&self, name: &str, stream: &str) -> Result<Option<u64>, StoreError>;

    /// Replaces the offset, and returns once [`load`](Self::load) would give the new one. It is
    /// lower than the old one if the stream was deleted and made again.
    async fn store(&self, name: &str, stream: &str, offset: u64) -> Result<(), StoreError>;
}

/// Manual offset tracking: the places at which reading may resume, as marked by a handler.
/// Give it to [`Streams::store_at`](super::Streams::store_at), and a clone to the handler.
#[derive(Clone, Debug, Default)]
pub struct Checkpoints(Arc<Mutex<HashMap<String, BTreeSet<u64>>>>);

impl Checkpoints {
    /// None marked so far.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the offset of `message` stored as soon as it, and every message before it, is finished.
    pub fn mark(&self, message: &Message) {
        self.0.lock().entry(message.queue().into()).or_default().extend(message.offset());
    }

    /// The last mark up to `finished`. Those before it are dropped.
    fn reached(&self, stream: &str, finished: u64) -> Option<u64> {
        let mut marks = self.0.lock();
        let marks = marks.get_mut(stream)?;
        let reached = *marks.range(..=finished).next_back()?;
        *marks = marks.split_off(&reached);
        Some(reached)
    }
}

/// When an offset is stored.
#[derive(Clone)]
pub(super) struct Tracking {
    pub(super) messages: u64,
    pub(super) interval: Duration,
    pub(super) checkpoints: Option<Checkpoints>,
}

impl Default for Tracking {
    fn default() -> Self {
        Self { messages: 10_000, interval: Duration::from_secs(5), checkpoints: None }
    }
}

impl Tracking {
    /// The offset to store, when all before `position` is finished.
    pub(super) fn storable(&self, stream: &str, position: Option<u64>) -> Option<u64> {
        let finished = position?.checked_sub(1)?;
        self.checkpoints.as_ref().map_or(Some(finished), |marks| marks.reached(stream, finished))
    }

    /// Drops the marks in a stream that is gone.
    pub(super) fn forget(&self, stream: &str) {
        if let Some(checkpoints) = &self.checkpoints {
            checkpoints.0.lock().remove(stream);
        }
    }
}
