//! Checks that chunks follow on from what was read before. The broker says nothing when they do
//! not: it starts at the nearest offset that it has, in whichever stream has the name.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Start;
use super::protocol::{Chunk, Feed};
use crate::backend::{BackendError, ErrorKind, Result};

const ASK_TIMEOUT: Duration = Duration::from_secs(5);

/// A message by which to know a stream again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Witness {
    offset: u64,
    fingerprint: u64,
}

impl Witness {
    pub(super) fn last_of(chunk: &dyn Chunk) -> Option<Self> {
        Self::at(chunk.offsets().end.checked_sub(1)?, chunk)
    }

    fn at(offset: u64, chunk: &dyn Chunk) -> Option<Self> {
        let offsets = chunk.offsets();
        let fingerprint = || chunk.fingerprint((offset - offsets.start) as usize);
        offsets.contains(&offset).then(|| Self { offset, fingerprint: fingerprint() })
    }
}

/// Follows one reading, from its start.
pub(super) struct Continuity {
    start: Start,
    /// Whether the broker may pass over the first chunk, and nobody checks that yet.
    is_doubtful: bool,
    /// The first offset that is wanted and has not come.
    next: Option<u64>,
    /// The offset before which the stream cannot end, until a chunk has passed it.
    reached: Option<u64>,
    expected: Option<Witness>,
    last: Option<Arc<dyn Chunk>>,
    gap: Option<Range<u64>>,
    /// Stored offsets and filters leave gaps all the time, so only a wider one is looked into.
    widest_harmless_gap: u64,
}

impl Continuity {
    /// `is_resumed` says that reading has got as far as `start` before.
    pub(super) fn new(start: Start, is_resumed: bool, witness: Option<Witness>) -> Self {
        let next = if let Start::Offset(next) = start { Some(next) } else { None };
        // It is worth one message more, but not all that others in a group have read since.
        let expected = witness.filter(|it| next.is_some_and(|next| it.offset + 1 >= next));
        let first = next.map(|next| expected.map_or(next, |witness| witness.offset.min(next)));
        Self {
            start: first.map_or(start, Start::Offset),
            is_doubtful: matches!(start, Start::Time(_)),
            next,
            reached: first.filter(|_| is_resumed),
            expected,
            last: None,
            gap: None,
            widest_harmless_gap: 0,
        }
    }

    /// What to ask the broker for.
    pub(super) fn start(&self) -> Start {
        self.start
    }

    /// Gives the start once, if it needs a lookout.
    pub(super) fn take_doubt(&mut self) -> Option<Start> {
        std::mem::take(&mut self.is_doubtful).then_some(self.start)
    }

    /// Gives the offsets that are new, or fails if this is a new stream under the old name.
    pub(super) fn admit(&mut self, chunk: &Arc<dyn Chunk>, stream: &str) -> Result<Range<u64>> {
        let offsets = chunk.offsets();
        let recreated = |sign| {
            let text = format!("the stream {stream:?} {sign}, so it was deleted and made again");
            Err(BackendError::new(ErrorKind::NotFound, text))
        };
        // Asked for an offset beyond its end, the broker sends what is written next.
        if let Some(reached) = self.reached.take().filter(|reached| offsets.end <= *reached) {
            return recreated(format!("ends before offset {reached}"));
        }
        if let Some(expected) = self.expected.take_if(|witness| witness.offset < offsets.end)
            && Witness::at(expected.offset, &**chunk).is_some_and(|found| found != expected)
        {
            return recreated(format!("has another message at offset {}", expected.offset));
        }
        let next = self.next.unwrap_or(offsets.start);
        if offsets.start.saturating_sub(next) > self.widest_harmless_gap {
            self.gap = Some(next..offsets.start);
        }
        if offsets.end > next {
            (self.next, self.last) = (Some(offsets.end), Some(chunk.clone()));
        }
        Ok(offsets.start.max(next)..offsets.end)
    }

    /// Warns if the last chunk came after a gap that retention made.
    pub(super) async fn report_gap(&mut self, feed: &mut dyn Feed, stream: &str) {
        let Some(gap) = self.gap.take() else { return };
        // A fault shows at the next read.
        match timeout(ASK_TIMEOUT, feed.oldest()).await {
            Ok(Ok(Some(oldest))) if oldest > gap.start => {
                let (first, last) = (gap.start, gap.end.min(oldest) - 1);
                tracing::warn!(
                    stream,
                    first,
                    last,
                    "retention discarded offsets that were not read"
                );
            }
            _ => self.widest_harmless_gap = gap.end - gap.start,
        }
    }

    /// The last message that came, unless an earlier one is still to be compared.
    pub(super) fn witness(&self) -> Option<Witness> {
        Witness::last_of(self.last.as_deref().filter(|_| self.expected.is_none())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Delivery;

    struct Marked(Range<u64>, u64);

    impl Chunk for Marked {
        fn offsets(&self) -> Range<u64> {
            self.0.clone()
        }

        fn message(&self, _: usize) -> &dyn Delivery {
            unreachable!("only the fingerprint is looked at")
        }

        fn fingerprint(&self, _: usize) -> u64 {
            self.1
        }
    }

    fn admit(to: &mut Continuity, offsets: Range<u64>, mark: u64) -> Option<Range<u64>> {
        to.admit(&(Arc::new(Marked(offsets, mark)) as Arc<dyn Chunk>), "events").ok()
    }

    #[test]
    fn a_stream_is_known_again_by_its_last_message() {
        let mut before = Continuity::new(Start::First, false, None);
        admit(&mut before, 0..10, 1);
        let resume = |at| Continuity::new(Start::Offset(at), true, before.witness());
        assert_eq!([4, 10, 11].map(|at| resume(at).start()), [4, 9, 11].map(Start::Offset));
        assert_eq!(admit(&mut resume(4), 0..10, 1), Some(4..10));
        assert_eq!(admit(&mut resume(10), 0..10, 1), Some(10..10));
        assert_eq!(admit(&mut resume(10), 0..20, 2), None, "a longer stream");
        assert_eq!(admit(&mut resume(10), 3..4, 1), None, "a shorter stream");
        assert_eq!(admit(&mut resume(10), 30..40, 2), Some(30..40), "retention");
    }
}
