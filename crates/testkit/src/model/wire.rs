//! The way between clients and the broker: latency, alarms, and what each request does.

use std::time::Duration;

use leveret_core::amqp::QueueInfo;
use leveret_core::backend::{BackendError, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Event, Feed, Model};
use crate::{CallKind, ChannelId, ConnectionId, Operation};

/// A request on its way to the broker.
pub(crate) struct Frame {
    pub(crate) connection: ConnectionId,
    /// None for the connection itself.
    pub(crate) channel: Option<ChannelId>,
    pub(crate) operation: Operation,
    /// Dropped unanswered if the request ends its channel, or finds it ended.
    pub(crate) reply: Option<oneshot::Sender<Result<Answer>>>,
}

pub(crate) enum Answer {
    Done,
    Queue(QueueInfo),
    Subscribed(Feed),
}

#[derive(Default)]
pub(crate) struct Wire {
    pub(crate) round_trip: Duration,
    last_to_broker: Option<Instant>,
    last_to_client: Option<Instant>,
}

/// When something sent now arrives, unless that is at once. Nothing overtakes what was sent
/// `last`, even if the latency has fallen since.
fn arrival(last: &mut Option<Instant>, now: Instant, round_trip: Duration) -> Option<Instant> {
    if round_trip.is_zero() && last.is_none_or(|last| last < now) {
        return None;
    }
    *last = (*last).max(Some(now + round_trip / 2));
    *last
}

impl Model {
    pub(crate) fn send(&mut self, frame: Frame) {
        match arrival(&mut self.wire.last_to_broker, self.now, self.wire.round_trip) {
            Some(at) => self.timers.add(at, Event::ReachBroker(frame)),
            None => self.receive(frame),
        }
    }

    pub(super) fn tell_client(&mut self, effect: impl FnOnce() + Send + 'static) {
        match arrival(&mut self.wire.last_to_client, self.now, self.wire.round_trip) {
            Some(at) => self.timers.add(at, Event::ReachClient(Box::new(effect))),
            None => effect(),
        }
    }

    pub(super) fn receive(&mut self, frame: Frame) {
        let Some(connection) = self.connections.get_mut(&frame.connection) else { return };
        if frame.channel.is_some_and(|channel| !connection.channels.contains(&channel)) {
            return;
        }
        let call = frame.operation.call();
        // A closed socket needs no reading.
        let hung_up = frame.channel.is_none() && frame.reply.is_none();
        if !hung_up
            && (connection.unread.is_some() || self.faults.alarm && call == CallKind::Publish)
        {
            return connection.unread.get_or_insert_default().push_back(frame);
        }
        let ending = frame.reply.is_some().then(|| connection.ending.clone());
        let Frame { connection, channel, operation, reply } = frame;
        // A dropped handle always cleans up.
        let dropped = call == CallKind::Close && reply.is_none();
        let result = match if dropped { None } else { self.faults.strike(call) } {
            Some(failure) => Err(failure.error()),
            None => self.perform(connection, channel, operation),
        };
        if let Err(error) = &result {
            match (error.kind(), channel) {
                (ErrorKind::Unroutable | ErrorKind::Nacked, _) => {}
                (ErrorKind::TimedOut, _) => return,
                (ErrorKind::Connection, _) | (_, None) => {
                    return self.end_connection(connection, error);
                }
                (_, Some(channel)) => return self.end_channel(channel, error.clone()),
            }
        }
        let Some((reply, ending)) = reply.zip(ending) else { return };
        self.tell_client(move || {
            if channel.is_none() || !ending.initialized() {
                let _ = reply.send(result);
            }
        });
    }

    /// Ends the alarm, and reads what the blocked connections have sent.
    pub(crate) fn clear_alarm(&mut self) {
        self.faults.alarm = false;
        let unread = self.connections.values_mut().filter_map(|c| c.unread.take());
        for frame in unread.flatten().collect::<Vec<_>>() {
            self.receive(frame);
            self.serve_stirred();
        }
    }

    fn perform(
        &mut self,
        by: ConnectionId,
        channel: Option<ChannelId>,
        operation: Operation,
    ) -> Result<Answer> {
        let Some(channel) = channel else {
            let why = BackendError::new(ErrorKind::Connection, "the connection was closed");
            self.end_connection(by, &why);
            return Ok(Answer::Done);
        };
        self.history.log(self.now, channel, &operation);
        match operation {
            Operation::Settle(settlement) => self.settle(channel, settlement)?,
            Operation::Publish(batch) => self.publish_on(channel, batch)?,
            Operation::Open => self.open_channel(by, channel)?,
            Operation::DeclareExchange(exchange) => self.declare_exchange(by, exchange)?,
            Operation::DeclareQueue(new) => return self.declare_queue(by, new).map(Answer::Queue),
            Operation::Bind(binding) => self.bind(by, binding)?,
            Operation::InspectQueue(name) => {
                return Ok(Answer::Queue(self.touch(self.find_queue(by, &name)?)));
            }
            Operation::DeleteQueue(name) => self.delete_by_name(by, &name)?,
            Operation::Prefetch { count, global } => self.set_prefetch(channel, count, global),
            Operation::Subscribe(request) => {
                return self.subscribe(channel, request).map(Answer::Subscribed);
            }
            Operation::Cancel(tag) => self.cancel(channel, &tag),
            Operation::Transact(step) => self.transact(channel, step)?,
            Operation::Close => {
                let why = BackendError::new(ErrorKind::Channel, "the channel was closed");
                self.end_channel(channel, why);
            }
        }
        Ok(Answer::Done)
    }

    /// Notes a refusal that a correct client never earns.
    pub(super) fn violation(&mut self, error: BackendError) -> BackendError {
        self.history.violations.push(error.to_string());
        error
    }
}
