//! Turns settlements, in any order, into the offset up to which a stream is finished.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::backend::Settlement;

/// Consecutive unfinished messages of one chunk.
#[derive(Clone)]
pub(super) struct Span<C> {
    pub(super) chunk: C,
    pub(super) offsets: Range<u64>,
    pub(super) redelivered: bool,
}

impl<C: Clone> Span<C> {
    fn len(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    /// Keeps the first `count` messages, and gives the rest if there are any.
    fn cut(&mut self, count: u64) -> Option<Self> {
        (count < self.len()).then(|| {
            let rest = self.offsets.start + count..self.offsets.end;
            self.offsets.end = rest.start;
            Self { offsets: rest, ..self.clone() }
        })
    }
}

/// Holds what is unfinished and nothing else, so that work behind a slow message takes no
/// memory. A message that is given back waits here again, since a stream takes none back.
pub(super) struct Tracker<C> {
    /// By first offset.
    waiting: BTreeMap<u64, Span<C>>,
    /// By first tag.
    lent: BTreeMap<u64, Span<C>>,
    /// The offset after the last one received.
    end: Option<u64>,
    last_tag: u64,
    /// Only tags above this one count toward the prefetch.
    window_floor: u64,
    in_window: u64,
    /// The size of the window that was last lent to.
    prefetch: u64,
    finished: u64,
}

impl<C: Clone> Tracker<C> {
    /// A tracker for which all before `position` is finished.
    pub(super) fn new(position: Option<u64>) -> Self {
        Self {
            waiting: BTreeMap::new(),
            lent: BTreeMap::new(),
            end: position,
            last_tag: 0,
            window_floor: 0,
            in_window: 0,
            prefetch: 0,
            finished: 0,
        }
    }

    /// Adds messages, leaving out those that were received before.
    pub(super) fn receive(&mut self, chunk: C, offsets: Range<u64>) {
        let offsets = offsets.start.max(self.end.unwrap_or(0))..offsets.end;
        if !offsets.is_empty() {
            self.end = Some(offsets.end);
            self.waiting.insert(offsets.start, Span { chunk, offsets, redelivered: false });
        }
    }

    /// Begins an empty window, as a new subscription has.
    pub(super) fn open_window(&mut self) {
        (self.window_floor, self.in_window) = (self.last_tag, 0);
    }

    /// Lends the earliest messages that fit in the window, and gives them with their first tag.
    /// `reserve` gives the first of so many new tags.
    pub(super) fn lend(
        &mut self,
        prefetch: u64,
        reserve: impl FnOnce(u64) -> u64,
    ) -> Option<(u64, &Span<C>)> {
        let room = prefetch.checked_sub(self.in_window).filter(|room| *room > 0)?;
        self.prefetch = prefetch;
        let (_, mut span) = self.waiting.pop_first()?;
        self.waiting.extend(span.cut(room).map(|rest| (rest.offsets.start, rest)));
        let tag = reserve(span.len());
        self.last_tag = tag + span.len() - 1;
        self.in_window += span.len();
        Some((tag, self.lent.entry(tag).or_insert(span)))
    }

    /// Applies a settlement to those of its tags that were lent here. Gives the offset of a
    /// rejected message.
    pub(super) fn settle(&mut self, settlement: Settlement) -> Option<u64> {
        use Settlement::*;
        match settlement {
            AckUpTo(last) => {
                self.cut_before(last + 1);
                while let Some(tag) = self.lent.keys().next().copied().filter(|tag| *tag <= last) {
                    self.finished += self.take(tag)?.len();
                }
                None
            }
            Ack(tag) | Reject(tag) => {
                let offset = self.take_one(tag)?.offsets.start;
                self.finished += 1;
                (settlement == Reject(tag)).then_some(offset)
            }
            HandBack(tag) | Requeue(tag) => {
                let span = self.take_one(tag)?;
                self.waiting.insert(span.offsets.start, Span { redelivered: true, ..span });
                None
            }
        }
    }

    /// The first offset that is not finished, once there is any to go by.
    pub(super) fn position(&self) -> Option<u64> {
        let lent = self.lent.values().map(|span| span.offsets.start);
        lent.chain(self.waiting.keys().next().copied()).min().or(self.end)
    }

    /// How many messages have been finished, in the prefix or behind it.
    pub(super) fn finished(&self) -> u64 {
        self.finished
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn has_lent(&self) -> bool {
        !self.lent.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lent.is_empty() && self.waiting.is_empty()
    }

    /// Whether to fetch more. One chunk in hand covers the wait for the next, unless messages go by
    /// the thousand.
    pub(super) fn has_room(&self) -> bool {
        (self.waiting.len() as u64) < (self.prefetch / 1000).clamp(2, 8)
    }

    /// Makes `tag` the first of its span.
    fn cut_before(&mut self, tag: u64) {
        let before = self.lent.range_mut(..tag).next_back();
        if let Some(rest) = before.and_then(|(first, span)| span.cut(tag - first)) {
            self.lent.insert(tag, rest);
        }
    }

    fn take_one(&mut self, tag: u64) -> Option<Span<C>> {
        self.cut_before(tag);
        self.cut_before(tag + 1);
        self.take(tag)
    }

    fn take(&mut self, tag: u64) -> Option<Span<C>> {
        let span = self.lent.remove(&tag)?;
        if tag > self.window_floor {
            self.in_window -= span.len();
        }
        Some(span)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Settlement::*;
    use super::*;

    #[test]
    fn work_behind_a_slow_message_takes_no_memory() {
        let mut tracker = Tracker::new(None);
        for offset in 0..10_000 {
            tracker.receive((), offset..offset + 1);
            tracker.lend(2, |_| offset + 1).unwrap();
            if offset > 0 {
                tracker.settle(Ack(offset + 1));
            }
        }
        assert_eq!((tracker.position(), tracker.lent.len()), (Some(0), 1));
        assert_eq!(tracker.settle(Reject(1)), Some(0));
        assert_eq!(tracker.position(), Some(10_000));
    }

    #[test]
    fn the_position_is_always_the_first_unfinished_offset() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut tracker = Tracker::new(Some(5));
            let (mut unfinished, mut lent) = (BTreeSet::new(), BTreeMap::new());
            let (mut end, mut next_tag) = (5, 1);
            for _ in 0..300 {
                // Chunks may overlap or leave gaps, and other streams take tags in between.
                if tracker.has_room() {
                    let first = end - 2 + random.u64(..5);
                    let offsets = first..first + random.u64(3..9);
                    unfinished.extend(first.max(end)..offsets.end);
                    end = offsets.end;
                    tracker.receive((), offsets);
                }
                next_tag += random.u64(..2);
                if let Some((tag, span)) = tracker.lend(10, |_| next_tag) {
                    let earliest = unfinished.iter().find(|o| !lent.values().any(|l| l == *o));
                    assert_eq!(earliest, Some(&span.offsets.start), "seed {seed}");
                    lent.extend((tag..).zip(span.offsets.clone()));
                    next_tag += span.len();
                }
                assert!(lent.len() <= 10, "seed {seed}");
                let tag = next_tag.saturating_sub(random.u64(1..15));
                let settlement = [Ack, AckUpTo, Reject, HandBack, Requeue][random.usize(..5)](tag);
                let first = if settlement == AckUpTo(tag) { 0 } else { tag };
                for (_, offset) in lent.extract_if(first..=tag, |_, _| true) {
                    if !matches!(settlement, HandBack(_) | Requeue(_)) {
                        unfinished.remove(&offset);
                    }
                }
                tracker.settle(settlement);
                let expected = unfinished.first().copied().unwrap_or(end);
                assert_eq!(tracker.position(), Some(expected), "seed {seed}");
            }
        }
    }
}
