//! Which waiting message goes next: queues take turns, and a key runs one message at a time.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

/// Where an item waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// The number of its queue.
    pub(crate) lane: usize,
    /// The hash of its ordering key. A collision only costs parallelism.
    pub(crate) key: Option<u64>,
}

pub(super) trait Placed: Sized {
    fn place(&self) -> Place;

    /// How many items this stands for. One with a key stands only for itself.
    fn count(&self) -> usize {
        1
    }

    /// Takes off the first `count` of those, if there are more.
    fn split_to(&mut self, _count: usize) -> Option<Self> {
        None
    }
}

/// Takes the first item, or its first `most` if it stands for more.
#[inline]
pub(super) fn take_front<T: Placed>(items: &mut VecDeque<T>, most: usize) -> Option<T> {
    items.front_mut()?.split_to(most).or_else(|| items.pop_front())
}

pub(super) struct Backlog<T> {
    lanes: Vec<VecDeque<T>>,
    /// The lanes that are not empty, next first.
    turns: VecDeque<usize>,
    /// For each key with an item that is ready or taken, the items behind that one.
    keys: HashMap<u64, VecDeque<T>>,
    ready: usize,
    blocked: usize,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { lanes: vec![], turns: VecDeque::new(), keys: HashMap::new(), ready: 0, blocked: 0 }
    }
}

impl<T: Placed> Backlog<T> {
    /// Items that could be taken now.
    pub(super) fn ready(&self) -> usize {
        self.ready
    }

    /// Items that wait for their key.
    pub(super) fn blocked(&self) -> usize {
        self.blocked
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.lanes.iter().chain(self.keys.values()).flatten()
    }

    #[inline]
    pub(super) fn push(&mut self, item: T) {
        match item.place().key.map(|key| self.keys.entry(key)) {
            Some(Entry::Occupied(behind)) => {
                behind.into_mut().push_back(item);
                self.blocked += 1;
                return;
            }
            Some(Entry::Vacant(free)) => _ = free.insert(VecDeque::new()),
            None => {}
        }
        self.lane_for(&item).push_back(item);
    }

    /// Returns a taken item to the head of the line. Its key must still be released.
    pub(super) fn put_back(&mut self, item: T) {
        match item.place().key.and_then(|key| self.keys.get_mut(&key)) {
            Some(behind) => {
                behind.push_front(item);
                self.blocked += 1;
            }
            None => {
                let lane = item.place().lane;
                self.lane_for(&item).push_front(item);
                // Its queue has not had that turn after all.
                if let Some(at) = self.turns.iter().rposition(|other| *other == lane) {
                    self.turns.remove(at);
                    self.turns.push_front(lane);
                }
            }
        }
    }

    /// Takes the next item, for at `most` so many. Its key stays taken until it is released.
    #[inline]
    pub(super) fn pop(&mut self, most: usize) -> Option<T> {
        let lane = self.turns.pop_front()?;
        let item = take_front(&mut self.lanes[lane], most)?;
        if !self.lanes[lane].is_empty() {
            self.turns.push_back(lane);
        }
        self.ready -= item.count();
        Some(item)
    }

    pub(super) fn release(&mut self, key: u64) {
        match self.keys.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(next) => {
                self.blocked -= 1;
                self.lane_for(&next).push_back(next);
            }
            None => _ = self.keys.remove(&key),
        }
    }

    /// Removes the waiting items that `unwanted` picks. Keys that are taken stay taken.
    pub(super) fn remove(&mut self, mut unwanted: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut sift = |items: &mut VecDeque<T>, removed: &mut Vec<T>| {
            let mut all = std::mem::take(items);
            while let Some(item) = take_front(&mut all, 1) {
                if unwanted(&item) { removed.push(item) } else { items.push_back(item) }
            }
        };
        let (mut ready, mut blocked) = (Vec::new(), Vec::new());
        self.lanes.iter_mut().for_each(|lane| sift(lane, &mut ready));
        self.keys.values_mut().for_each(|behind| sift(behind, &mut blocked));
        self.turns.retain(|lane| !self.lanes[*lane].is_empty());
        self.ready -= ready.len();
        self.blocked -= blocked.len();
        ready.iter().filter_map(|item| item.place().key).for_each(|key| self.release(key));
        ready.append(&mut blocked);
        ready
    }

    /// Counts `item` as ready, and gives the lane that the caller must put it in.
    fn lane_for(&mut self, item: &T) -> &mut VecDeque<T> {
        let lane = item.place().lane;
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, VecDeque::new);
        }
        if self.lanes[lane].is_empty() {
            self.turns.push_back(lane);
        }
        self.ready += item.count();
        &mut self.lanes[lane]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Item = (usize, Option<u64>, char);

    impl Placed for Item {
        fn place(&self) -> Place {
            Place { lane: self.0, key: self.1 }
        }
    }

    fn filled(items: impl IntoIterator<Item = Item>) -> Backlog<Item> {
        let mut backlog = Backlog::default();
        items.into_iter().for_each(|item| backlog.push(item));
        backlog
    }

    fn drain(backlog: &mut Backlog<Item>) -> String {
        std::iter::from_fn(|| backlog.pop(1)).map(|item| item.2).collect()
    }

    #[test]
    fn queues_take_turns() {
        let items = [(0, 'a'), (0, 'b'), (0, 'c'), (2, 'X'), (2, 'Y')];
        assert_eq!(drain(&mut filled(items.map(|(lane, name)| (lane, None, name)))), "aXbYc");
    }

    #[test]
    fn items_that_are_put_back_get_their_turns_back() {
        for count in 0..6 {
            let items = [(0, 'a'), (0, 'b'), (0, 'c'), (1, '1'), (2, 'X'), (2, 'Y')];
            let mut backlog = filled(items.map(|(lane, name)| (lane, None, name)));
            let taken = Vec::from_iter((0..count).filter_map(|_| backlog.pop(1)));
            taken.into_iter().rev().for_each(|item| backlog.put_back(item));
            assert_eq!(drain(&mut backlog), "a1XbYc");
        }
    }

    #[test]
    fn a_key_waits_for_its_release_and_a_returned_item_keeps_its_place() {
        let mut backlog = filled([(0, Some(1), 'a'), (0, Some(1), 'b'), (0, Some(2), 'X')]);
        assert_eq!(drain(&mut backlog), "aX");
        backlog.put_back((0, Some(1), 'a'));
        for expected in ["a", "b", ""] {
            backlog.release(1);
            assert_eq!(drain(&mut backlog), expected);
        }
    }

    #[test]
    fn clearing_frees_only_the_keys_that_nobody_holds() {
        let mut backlog = filled([(0, Some(1), 'a'), (0, Some(1), 'b'), (0, Some(2), 'X')]);
        backlog.pop(1);
        assert_eq!(backlog.remove(|_| true).len(), 2);
        backlog.push((0, Some(1), 'c'));
        backlog.push((0, Some(2), 'Y'));
        assert_eq!((drain(&mut backlog).as_str(), backlog.blocked()), ("Y", 1));
    }
}
