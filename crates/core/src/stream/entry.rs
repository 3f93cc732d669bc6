//! The messages of a chunk as deliveries.

use std::collections::VecDeque;
use std::sync::Arc;

use super::OFFSET;
use super::protocol::Chunk;
use crate::amqp::{Properties, Table, Value};
use crate::backend::Delivery;

/// The last window of deliveries, kept to be used again. What one thread allocates and another
/// frees goes the allocator's slow way, and the two would contend for the chunk's count.
pub(super) struct Recycler {
    stream: Arc<str>,
    entries: VecDeque<Arc<Entry>>,
}

impl Recycler {
    pub(super) fn new(stream: &str) -> Self {
        Self { stream: stream.into(), entries: VecDeque::new() }
    }

    pub(super) fn entry(
        &mut self,
        chunk: &Arc<dyn Chunk>,
        which: Which,
        window: usize,
    ) -> Arc<Entry> {
        let entry = if self.entries.len() >= window
            && let Some(mut oldest) = self.entries.pop_front()
            && let Some(unused) = Arc::get_mut(&mut oldest)
        {
            (unused.chunk, unused.which) = (chunk.clone(), which);
            oldest
        } else {
            Arc::new(Entry { stream: self.stream.clone(), chunk: chunk.clone(), which })
        };
        self.entries.push_back(entry.clone());
        entry
    }

    /// Lets go of the chunks that it keeps alive.
    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }
}

/// One delivery of one message of a chunk.
pub(super) struct Entry {
    stream: Arc<str>,
    chunk: Arc<dyn Chunk>,
    which: Which,
}

/// Which message of its chunk an entry is, and which delivery of that.
pub(super) struct Which {
    pub(super) index: usize,
    pub(super) tag: u64,
    pub(super) redelivered: bool,
}

impl Entry {
    fn message(&self) -> &dyn Delivery {
        self.chunk.message(self.which.index)
    }

    fn offset(&self) -> Value {
        (self.chunk.offsets().start + self.which.index as u64).cast_signed().into()
    }
}

impl Delivery for Entry {
    fn tag(&self) -> u64 {
        self.which.tag
    }

    fn redelivered(&self) -> bool {
        self.which.redelivered
    }

    fn exchange(&self) -> &str {
        self.message().exchange()
    }

    fn routing_key(&self) -> &str {
        self.message().routing_key()
    }

    fn body(&self) -> &[u8] {
        self.message().body()
    }

    fn properties(&self) -> Properties {
        self.message().properties()
    }

    fn header(&self, name: &str) -> Option<Value> {
        if name == OFFSET { Some(self.offset()) } else { self.message().header(name) }
    }

    fn headers(&self) -> Table {
        let mut headers = self.message().headers();
        headers.insert(OFFSET.into(), self.offset());
        headers
    }

    fn queue(&self) -> Option<&str> {
        Some(&self.stream)
    }

    fn defect(&self) -> Option<&str> {
        self.message().defect()
    }

    fn note_retry(&self) {
        self.message().note_retry();
    }
}
