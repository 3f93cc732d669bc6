//! One queue: its waiting messages and its line of consumers.

use std::collections::{BTreeMap, VecDeque};

use leveret_core::amqp::Queue;

use super::arguments::{Overflow, Rules};
use super::{ConsumerId, message::Message, stream::Log, timers::Timer};
use crate::ConnectionId;

pub(crate) struct QueueState {
    pub(crate) declared: Queue,
    pub(super) rules: Rules,
    pub(super) owner: Option<ConnectionId>,
    pub(crate) ready: Ready,
    /// Set if it is a stream.
    pub(super) log: Option<Log>,
    pub(crate) unacked: usize,
    /// All its consumers, oldest first.
    pub(crate) consumers: Vec<ConsumerId>,
    /// Cancelled consumers with their unsettled deliveries. A quorum queue still reports them.
    pub(super) leaving: BTreeMap<ConsumerId, usize>,
    /// Those that may have room, by falling priority and then in turn.
    pub(super) line: VecDeque<(i64, ConsumerId)>,
    pub(super) stirred: bool,
    pub(super) head_timer: Timer,
    pub(super) unused_timer: Timer,
}

impl QueueState {
    pub(super) fn new(declared: Queue, rules: Rules, owner: Option<ConnectionId>) -> Self {
        Self {
            log: Log::of(&declared),
            declared,
            ready: Ready::new(rules.max_priority),
            rules,
            owner,
            unacked: 0,
            consumers: Vec::new(),
            leaving: BTreeMap::new(),
            line: VecDeque::new(),
            stirred: false,
            head_timer: Timer::default(),
            unused_timer: Timer::default(),
        }
    }

    /// Whether it is over a length limit that it keeps by giving up its head.
    pub(super) fn must_drop_head(&self) -> bool {
        self.rules.overflow == Overflow::DropHead && self.overflows(0, 0)
    }

    /// Whether it would be over a length limit with this much more in it.
    pub(super) fn overflows(&self, messages: usize, bytes: usize) -> bool {
        self.rules.max_length.is_some_and(|max| self.ready.len + messages > max)
            || self.rules.max_bytes.is_some_and(|max| self.ready.bytes + bytes > max)
    }
}

/// The messages that wait for a consumer.
pub(crate) struct Ready {
    /// One for each priority, the highest first.
    lanes: Vec<Lane>,
    len: usize,
    bytes: usize,
    last_position: u64,
}

#[derive(Default)]
struct Lane {
    /// By position. They go before all the fresh ones.
    returned: BTreeMap<u64, Message>,
    fresh: VecDeque<Message>,
}

/// Where a message that comes back goes.
pub(super) enum Place {
    Original,
    BehindReturned,
    Back,
}

impl Ready {
    fn new(max_priority: u8) -> Self {
        let lanes = (0..=max_priority).map(|_| Lane::default()).collect();
        Self { lanes, len: 0, bytes: 0, last_position: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn insert(&mut self, mut message: Message, place: &Place) {
        self.len += 1;
        self.bytes += message.content.body.len();
        if !matches!(place, Place::Original) {
            self.last_position += 1;
            message.position = self.last_position;
        }
        let priority = usize::from(message.content.properties.priority.unwrap_or(0));
        let index = (self.lanes.len() - 1).saturating_sub(priority);
        match place {
            Place::Back => self.lanes[index].fresh.push_back(message),
            _ => drop(self.lanes[index].returned.insert(message.position, message)),
        }
    }

    #[inline]
    pub(super) fn head(&self) -> Option<&Message> {
        self.lanes.iter().find_map(|lane| match lane.returned.first_key_value() {
            Some((_, message)) => Some(message),
            None => lane.fresh.front(),
        })
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Message> {
        let message = self.lanes.iter_mut().find_map(|lane| match lane.returned.is_empty() {
            true => lane.fresh.pop_front(),
            false => lane.returned.pop_first().map(|(_, message)| message),
        })?;
        self.len -= 1;
        self.bytes -= message.content.body.len();
        Some(message)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Message> {
        self.lanes.iter().flat_map(|lane| lane.returned.values().chain(&lane.fresh))
    }
}
