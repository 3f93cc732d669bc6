//! RabbitMQ as a synchronous state machine. It reads no clock and starts no task: its owner
//! tells it the time, and asks it for the next deadline.

mod arguments;
mod consume;
mod dead_letter;
mod faults;
mod history;
mod message;
mod publish;
mod queue;
mod refusal;
mod routing;
mod session;
mod settle;
mod stream;
mod timers;
mod topology;
mod window;
mod wire;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

pub(crate) use self::consume::{Feed, Parcel};
pub(crate) use self::faults::Failure;
use self::faults::Faults;
pub(crate) use self::history::Trail;
pub(crate) use self::session::Ending;
pub(crate) use self::stream::Group;
pub(crate) use self::wire::{Answer, Frame};
use self::{consume::Consumer, history::History, queue::QueueState, routing::ExchangeState};
use self::{session::ChannelState, session::ConnectionState, timers::Timers, wire::Wire};
use crate::{ChannelId, ConnectionId, Version};

/// A queue made again under the same name has another id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(u64);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId(u64);

/// Something that happens at a set time.
enum Event {
    ReachBroker(Frame),
    ReachClient(Box<dyn FnOnce() + Send>),
    AckDue(ChannelId),
    HeadExpires(QueueId),
    QueueExpires(QueueId),
}

/// The whole broker. Its maps are ordered, so that a run repeats exactly.
pub(crate) struct Model {
    pub(crate) version: Version,
    pub(crate) ack_timeout: Duration,
    pub(crate) channel_max: u16,
    pub(crate) wire: Wire,
    pub(crate) faults: Faults,
    pub(crate) history: History,
    pub(crate) connections: BTreeMap<ConnectionId, ConnectionState>,
    pub(crate) channels: BTreeMap<ChannelId, ChannelState>,
    pub(crate) consumers: BTreeMap<ConsumerId, Consumer>,
    pub(crate) queues: BTreeMap<QueueId, QueueState>,
    pub(crate) queue_ids: BTreeMap<String, QueueId>,
    exchanges: BTreeMap<String, ExchangeState>,
    /// Queues that may have something to deliver.
    stirred: Vec<QueueId>,
    timers: Timers<Event>,
    now: Instant,
    /// One moment on both clocks, for the timestamps in `x-death`.
    epoch: (Instant, SystemTime),
    last_id: u64,
}

impl Model {
    pub(crate) fn new(version: Version, now: Instant) -> Self {
        Self {
            version,
            ack_timeout: Duration::from_secs(30 * 60),
            channel_max: 2047,
            wire: Wire::default(),
            faults: Faults::default(),
            history: History::new(),
            connections: BTreeMap::new(),
            channels: BTreeMap::new(),
            consumers: BTreeMap::new(),
            queues: BTreeMap::new(),
            queue_ids: BTreeMap::new(),
            exchanges: routing::built_in_exchanges(),
            stirred: Vec::new(),
            timers: Timers::new(),
            now,
            epoch: (now, SystemTime::now()),
            last_id: 0,
        }
    }

    /// Delivers what can be delivered and runs what is due by `now`. Says if any event ran.
    pub(crate) fn advance(&mut self, now: Instant) -> bool {
        // A thread outside a paused runtime sees an earlier time.
        let now = now.max(self.now);
        let mut ran = false;
        self.serve_stirred();
        // Each event runs at its own time, so that a coarse timer's delays do not add up.
        while let Some((at, event)) = self.timers.pop_due(now) {
            self.now = at.max(self.now);
            match event {
                Event::ReachBroker(frame) => self.receive(frame),
                Event::ReachClient(effect) => effect(),
                Event::AckDue(channel) => self.check_ack_timeout(channel),
                Event::HeadExpires(queue) => self.head_expired(queue),
                Event::QueueExpires(queue) => self.delete_queue(queue),
            }
            self.serve_stirred();
            ran = true;
        }
        self.now = now;
        ran
    }

    /// When [`Self::advance`] next has something to do.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn channel(&mut self, id: ChannelId) -> &mut ChannelState {
        self.channels.get_mut(&id).expect("only an open channel is served")
    }
}
