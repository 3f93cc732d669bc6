//! Streams: a log that consumers read without emptying it, its stored offsets and its groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leveret_core::amqp::{Queue, Value};
use leveret_core::backend::{Result, Subscribe};

use super::refusal::{PRECONDITION_FAILED, Resource};
use super::{ConsumerId, Model, QueueId, message::Message, queue::Place};
use crate::ChannelId;

const OFFSET: &str = "x-stream-offset";

/// Each message is a chunk of its own, and none is ever discarded.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) entries: Vec<(SystemTime, Message)>,
    pub(crate) offsets: BTreeMap<String, u64>,
    pub(crate) groups: BTreeMap<String, Group>,
    cursors: BTreeMap<ConsumerId, usize>,
}

/// The consumers of one name, of which one is active.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) members: Vec<u64>,
    /// It keeps its turn until it steps down or leaves.
    pub(crate) active: Option<u64>,
}

impl Log {
    pub(super) fn of(queue: &Queue) -> Option<Self> {
        is_stream(queue).then(Self::default)
    }

    pub(super) fn append(&mut self, message: &Message) {
        let mut content = message.content.clone();
        Arc::make_mut(&mut content)
            .headers
            .insert(OFFSET.into(), (self.entries.len() as i64).into());
        // A start time is a wall-clock time, which a paused tokio clock does not follow.
        self.entries.push((SystemTime::now(), Message::new(content)));
    }

    fn find(&self, start: Option<&Value>) -> Option<usize> {
        let end = self.entries.len();
        let Some(start) = start else { return Some(end) };
        match (start, start.as_str()) {
            (_, Some("first")) => Some(0),
            (_, Some("last")) => Some(end.saturating_sub(1)),
            (_, Some("next")) => Some(end),
            (Value::Timestamp(seconds), _) => {
                let time = UNIX_EPOCH.checked_add(Duration::from_secs(*seconds))?;
                Some(self.entries.partition_point(|(written, _)| *written < time))
            }
            _ => start.as_i64()?.try_into().ok(),
        }
    }
}

pub(super) fn is_stream(queue: &Queue) -> bool {
    queue.arguments.get("x-queue-type").and_then(Value::as_str) == Some("stream")
}

impl Model {
    pub(crate) fn log(&self, stream: &str) -> Option<&Log> {
        self.queues[self.queue_ids.get(stream)?].log.as_ref()
    }

    pub(crate) fn log_mut(&mut self, stream: &str) -> Option<&mut Log> {
        self.queues.get_mut(self.queue_ids.get(stream)?)?.log.as_mut()
    }

    /// The streams that are bound to `super_stream`, in their order.
    pub(crate) fn partitions(&self, super_stream: &str) -> Vec<String> {
        let bindings = self.exchanges.get(super_stream).into_iter().flat_map(|e| &e.bindings);
        let ordered = bindings.map(|(binding, _)| {
            let order = binding.arguments.get("x-stream-partition-order").and_then(Value::as_i64);
            (order, binding.queue.clone())
        });
        let mut ordered: Vec<_> = ordered.collect();
        ordered.sort();
        ordered.into_iter().map(|(_, stream)| stream).collect()
    }

    /// Notes where a new consumer starts, if its queue is a stream.
    pub(super) fn attach(
        &mut self,
        (on, id, queue): (ChannelId, ConsumerId, QueueId),
        request: &Subscribe,
    ) -> Result<()> {
        let Some(log) = self.queues.get_mut(&queue).and_then(|queue| queue.log.as_mut()) else {
            return Ok(());
        };
        let resource = Resource::Queue(&request.queue);
        if self.channels[&on].prefetch.is_none() {
            let reason = format_args!("consumer prefetch count is not set for stream {resource}");
            return Err(PRECONDITION_FAILED.because(reason));
        }
        let cursor = log.find(request.arguments.get(OFFSET)).ok_or_else(|| {
            PRECONDITION_FAILED.because(format_args!("invalid arg '{OFFSET}' for {resource}"))
        })?;
        log.cursors.insert(id, cursor);
        Ok(())
    }

    /// Gives each consumer what it has room for, by way of the queue's ready messages.
    pub(super) fn serve_stream(&mut self, id: QueueId) {
        for consumer in self.queues[&id].consumers.clone() {
            let room = self.room(consumer, false);
            let Some(queue) = self.queues.get_mut(&id) else { return };
            let Some(Log { entries, cursors, .. }) = &mut queue.log else { return };
            let cursor = cursors.entry(consumer).or_default();
            for (_, message) in entries.iter().skip(*cursor).take(room) {
                queue.ready.insert(message.clone(), &Place::Back);
            }
            let count = queue.ready.len();
            *cursor += count;
            if count > 0 {
                self.deliver(consumer, count);
            }
        }
    }
}
