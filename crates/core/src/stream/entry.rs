//! The messages of a chunk as deliveries.

use std::collections::VecDeque;
use std::sync::Arc;

use super::OFFSET;
use super::protocol::Chunk;
use crate::amqp::{Properties, Table, Value};
use crate::backend::Delivery;

/// The last window of deliveries, kept to be used again. What one thread allocates and another
/// frees goes the allocator's slow way, and the two would contend for the chunk's count.
#[derive(Default)]
pub(super) struct Recycler(VecDeque<Arc<Entry>>);

impl Recycler {
    pub(super) fn share(&mut self, entry: Entry, window: usize) -> Arc<Entry> {
        let shared = if self.0.len() >= window
            && let Some(mut oldest) = self.0.pop_front()
            && let Some(unused) = Arc::get_mut(&mut oldest)
        {
            *unused = entry;
            oldest
        } else {
            Arc::new(entry)
        };
        self.0.push_back(shared.clone());
        shared
    }

    /// Lets go of the chunks that it keeps alive.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

/// One delivery of one message of a chunk.
pub(super) struct Entry {
    pub(super) chunk: Arc<dyn Chunk>,
    pub(super) index: usize,
    pub(super) tag: u64,
    pub(super) redelivered: bool,
}

impl Entry {
    fn message(&self) -> &dyn Delivery {
        self.chunk.message(self.index)
    }

    fn offset(&self) -> Value {
        (self.chunk.offsets().start + self.index as u64).cast_signed().into()
    }
}

impl Delivery for Entry {
    fn tag(&self) -> u64 {
        self.tag
    }

    fn redelivered(&self) -> bool {
        self.redelivered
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

    fn defect(&self) -> Option<&str> {
        self.message().defect()
    }

    fn note_retry(&self) {
        self.message().note_retry();
    }
}
