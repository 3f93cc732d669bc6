//! A channel's unsettled deliveries, by tag.

use std::collections::VecDeque;

/// A map whose keys arrive in rising order. Taking from the front is O(1) and from anywhere
/// else O(log n), both amortised: a removal leaves a hole, and holes are swept in bulk.
pub(crate) struct Window<T> {
    /// Sorted by tag. The first is never a hole.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
}

impl<T> Default for Window<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<T> Window<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Adds a tag above all the others.
    #[inline]
    pub(super) fn push(&mut self, tag: u64, item: T) {
        self.slots.push_back((tag, Some(item)));
        self.len += 1;
    }

    pub(super) fn get_mut(&mut self, tag: u64) -> Option<&mut T> {
        self.slot(tag)?.as_mut()
    }

    pub(super) fn remove(&mut self, tag: u64) -> Option<T> {
        let item = self.slot(tag)?.take()?;
        self.len -= 1;
        self.trim();
        if self.slots.len() > 2 * self.len + 32 {
            self.slots.retain(|(_, item)| item.is_some());
        }
        Some(item)
    }

    /// Takes the first item, if its tag is at most `last`.
    #[inline]
    pub(super) fn pop_up_to(&mut self, last: u64) -> Option<T> {
        self.slots.front().filter(|(tag, _)| *tag <= last)?;
        let (_, item) = self.slots.pop_front()?;
        self.len -= 1;
        self.trim();
        item
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (u64, &mut T)> {
        self.slots.iter_mut().filter_map(|(tag, item)| Some((*tag, item.as_mut()?)))
    }

    fn slot(&mut self, tag: u64) -> Option<&mut Option<T>> {
        // Until a sweep, tags have no gaps and need no search.
        let guess = usize::try_from(tag.checked_sub(self.slots.front()?.0)?).ok()?;
        let index = match self.slots.get(guess) {
            Some((found, _)) if *found == tag => guess,
            _ => self.slots.binary_search_by_key(&tag, |(tag, _)| *tag).ok()?,
        };
        Some(&mut self.slots[index].1)
    }

    #[inline]
    fn trim(&mut self) {
        while self.slots.front().is_some_and(|(_, item)| item.is_none()) {
            self.slots.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_set() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut window, mut set) = (Window::default(), BTreeSet::new());
            for tag in 1..2000 {
                window.push(tag, tag);
                set.insert(tag);
                for _ in 0..random.u8(..6) {
                    let any = tag.saturating_sub(random.u64(..40));
                    assert_eq!(window.remove(any), set.take(&any), "seed {seed}");
                }
                if random.u16(..500) == 0 {
                    let last = random.u64(..=tag);
                    while let Some(popped) = window.pop_up_to(last) {
                        assert_eq!(Some(popped), set.pop_first(), "seed {seed}");
                    }
                    assert!(set.first().is_none_or(|first| *first > last), "seed {seed}");
                }
                assert_eq!(window.len(), set.len(), "seed {seed}");
            }
            assert!(window.iter_mut().map(|(tag, _)| tag).eq(set), "seed {seed}");
        }
    }

    #[test]
    fn one_stuck_tag_does_not_make_it_grow() {
        let mut window = Window::default();
        window.push(1, ());
        for tag in 2..10_000 {
            window.push(tag, ());
            assert_eq!(window.remove(tag), Some(()));
        }
        assert!(window.slots.len() < 40);
    }
}
