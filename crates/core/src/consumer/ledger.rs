//! The ack ledger: turns finished tags, in any order, into few frames.

use std::collections::BTreeMap;

use crate::backend::Settlement;

/// What is settled on one channel, and what waits to be.
///
/// A tag that was never recorded counts as unfinished, whether it is being handled or still on
/// its way, so a cumulative ack never covers it. Memory follows the number of unfinished tags,
/// however much work passes them.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Every tag up to this one is settled.
    floor: u64,
    /// Settled runs above the floor, first tag to last.
    runs: BTreeMap<u64, u64>,
    pending: Vec<Settlement>,
}

impl Ledger {
    /// Notes the settlement of one tag, which must not have been recorded before.
    pub(super) fn record(&mut self, settlement: Settlement) {
        self.pending.push(settlement);
    }

    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Sends all that is pending: one cumulative ack for a finished prefix, and single frames
    /// for what finished behind unfinished work.
    pub(super) fn flush(&mut self, mut send: impl FnMut(Settlement)) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable_by_key(|settlement| tag_of(*settlement));
        let mut prefix = None;
        for settlement in pending.drain(..) {
            let tag = tag_of(settlement);
            let in_prefix = tag == self.floor + 1;
            if in_prefix && settlement == Settlement::Ack(tag) {
                prefix = Some(prefix.map_or(settlement, |_| Settlement::AckUpTo(tag)));
            } else {
                prefix.take().into_iter().chain([settlement]).for_each(&mut send);
            }
            let last = self.runs.remove(&(tag + 1)).unwrap_or(tag);
            if in_prefix {
                self.floor = last;
            } else {
                match self.runs.range_mut(..tag).next_back() {
                    Some((_, end)) if *end + 1 == tag => *end = last,
                    _ => _ = self.runs.insert(tag, last),
                }
            }
        }
        prefix.into_iter().for_each(send);
        self.pending = pending;
    }
}

fn tag_of(settlement: Settlement) -> u64 {
    use Settlement::*;
    let (Ack(tag) | AckUpTo(tag) | HandBack(tag) | Requeue(tag) | Reject(tag)) = settlement;
    tag
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Settlement::*;
    use super::*;

    fn flush(
        ledger: &mut Ledger,
        settled: impl IntoIterator<Item = Settlement>,
    ) -> Vec<Settlement> {
        settled.into_iter().for_each(|settlement| ledger.record(settlement));
        let mut frames = Vec::new();
        ledger.flush(|frame| frames.push(frame));
        frames
    }

    #[test]
    fn a_prefix_is_one_frame_and_a_slow_message_holds_nothing() {
        let ledger = &mut Ledger::default();
        assert_eq!(flush(ledger, [Ack(2), Ack(1), Ack(3), Ack(5)]), [AckUpTo(3), Ack(5)]);
        assert_eq!(flush(ledger, [Ack(4), Ack(6), Reject(7)]), [AckUpTo(6), Reject(7)]);
    }

    #[test]
    fn work_behind_a_slow_message_takes_no_memory() {
        let mut ledger = Ledger::default();
        (2..10_000).for_each(|tag| drop(flush(&mut ledger, [Ack(tag)])));
        assert_eq!(ledger.runs.len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_broker_hears_each_verdict_once_and_nothing_else(
            order in Just((1..=60u64).collect::<Vec<_>>()).prop_shuffle(),
            kinds in prop::collection::vec(0..8u8, 60),
            chunk in 1..40usize,
        ) {
            let verdict = |tag: u64| match kinds[tag as usize - 1] {
                0 => Reject(tag),
                1 => HandBack(tag),
                _ => Ack(tag),
            };
            let mut ledger = Ledger::default();
            let mut unsettled: BTreeSet<u64> = order.iter().copied().collect();
            for tags in order.chunks(chunk) {
                let mut heard = Vec::new();
                for frame in flush(&mut ledger, tags.iter().map(|tag| verdict(*tag))) {
                    prop_assert!(unsettled.remove(&tag_of(frame)), "406 for {frame:?}");
                    if let AckUpTo(tag) = frame {
                        heard.extend(unsettled.extract_if(..tag, |_| true).chain([tag]).map(Ack));
                    } else {
                        heard.push(frame);
                    }
                }
                let expected: BTreeSet<_> = tags.iter().copied().collect();
                prop_assert_eq!(heard, expected.into_iter().map(verdict).collect::<Vec<_>>());
            }
            prop_assert!(ledger.runs.is_empty());
        }
    }
}
