//! Snapshots of the broker's state.

use leveret_core::amqp::{Publication, Queue, Table};
use leveret_core::backend::Settlement;

use super::MemoryBroker;
use crate::model::{Model, QueueId};
use crate::{ChannelId, ConnectionId, Logged, Operation};

/// A queue at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// How it was declared.
    pub declared: Queue,
    /// Messages that wait for a consumer.
    pub ready: usize,
    /// Messages that are delivered and not settled.
    pub unacked: usize,
    /// Its consumers, oldest first.
    pub consumers: Vec<ConsumerStatus>,
}

/// A consumer at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its consumer tag.
    pub tag: String,
    /// Its channel.
    pub channel: ChannelId,
    /// The prefetch that it started under; 0 for none.
    pub prefetch: u16,
    /// Its unsettled deliveries.
    pub unacked: usize,
    /// Whether it asked to be the only one.
    pub exclusive: bool,
    /// Its arguments.
    pub arguments: Table,
}

/// An open connection at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectionStatus {
    /// Its id.
    pub id: ConnectionId,
    /// The name that its client gave it.
    pub name: String,
    /// How many channels it has open.
    pub channels: usize,
    /// Whether it has published during an alarm that still lasts.
    pub blocked: bool,
}

/// An open channel at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelStatus {
    /// Its id.
    pub id: ChannelId,
    /// Its connection.
    pub connection: ConnectionId,
    /// Its unsettled deliveries.
    pub unacked: usize,
}

/// Looking inside.
impl MemoryBroker {
    /// The names of all queues, in alphabetical order.
    pub fn queue_names(&self) -> Vec<String> {
        self.shared.read(|model| model.queue_ids.keys().cloned().collect())
    }

    /// Whether a queue exists.
    pub fn has_queue(&self, name: &str) -> bool {
        self.shared.read(|model| model.queue_ids.contains_key(name))
    }

    /// The counts and the consumers of a queue.
    ///
    /// # Panics
    /// If there is no such queue.
    #[track_caller]
    pub fn queue(&self, name: &str) -> QueueStatus {
        self.look_at(name, |model, id| {
            let queue = &model.queues[id];
            let consumers = queue.consumers.iter().map(|id| &model.consumers[id]);
            let consumers = consumers.map(|consumer| ConsumerStatus {
                tag: consumer.request.consumer_tag.clone(),
                channel: consumer.channel,
                prefetch: consumer.prefetch.map_or(0, Into::into),
                unacked: consumer.unacked,
                exclusive: consumer.request.exclusive,
                arguments: consumer.request.arguments.clone(),
            });
            QueueStatus {
                declared: queue.declared.clone(),
                ready: queue.ready.len(),
                unacked: queue.unacked,
                consumers: consumers.collect(),
            }
        })
    }

    /// The messages that wait in a queue, the next one first.
    ///
    /// # Panics
    /// If there is no such queue.
    #[track_caller]
    pub fn messages(&self, queue: &str) -> Vec<Publication> {
        self.look_at(queue, |model, id| {
            model.queues[id].ready.iter().map(|ready| Publication::clone(&ready.content)).collect()
        })
    }

    /// The open connections, oldest first.
    pub fn connections(&self) -> Vec<ConnectionStatus> {
        self.shared.read(|model| {
            let all = model.connections.iter().map(|(&id, connection)| ConnectionStatus {
                id,
                name: connection.name.clone(),
                channels: connection.channels.len(),
                blocked: connection.unread.is_some(),
            });
            all.collect()
        })
    }

    /// The open channels of all connections, oldest first.
    pub fn channels(&self) -> Vec<ChannelStatus> {
        self.shared.read(|model| {
            let all = model.channels.iter().map(|(&id, channel)| ChannelStatus {
                id,
                connection: channel.connection,
                unacked: channel.unacked.len(),
            });
            all.collect()
        })
    }

    /// Every request that the broker has read on a channel, in order. One that a fault struck
    /// first is not among them.
    pub fn wire_log(&self) -> Vec<Logged> {
        self.shared.read(|model| model.history.wire_log.clone())
    }

    /// The settlements in the [wire log](Self::wire_log).
    pub fn settlements(&self) -> Vec<Settlement> {
        let settlement = |logged: &Logged| match logged.operation {
            Operation::Settle(settlement) => Some(settlement),
            _ => None,
        };
        self.shared.read(|model| model.history.wire_log.iter().filter_map(settlement).collect())
    }

    /// What clients did that a correct one never does, recorded even with history off: settling
    /// an unknown or settled tag, a cumulative ack of tag 0, reusing a consumer tag, passing the
    /// channel limit, misusing transactions, and starting a call on a channel, other than its
    /// close, while another is under way or after one was dropped.
    pub fn violations(&self) -> Vec<String> {
        self.shared.read(|model| model.history.violations.clone())
    }

    #[track_caller]
    fn look_at<T>(&self, name: &str, look: impl FnOnce(&Model, &QueueId) -> T) -> T {
        match self.shared.read(|model| model.queue_ids.get(name).map(|id| look(model, id))) {
            Some(seen) => seen,
            None => panic!("there is no queue {name:?}, only {:?}", self.queue_names()),
        }
    }
}
