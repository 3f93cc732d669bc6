//! Faults on demand.

use leveret_core::backend::End;

use super::MemoryBroker;
use crate::model::Failure;
use crate::{CallKind, ChannelId, ConnectionId};

/// A right over a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Permission {
    /// To declare or delete it: RabbitMQ's `configure`. Inspecting a queue needs no right.
    Declare,
    /// To publish to an exchange or bind a queue: RabbitMQ's `write`. The default exchange is
    /// named `amq.default`. Unlike in RabbitMQ, denying it for a queue also stops what is sent to
    /// that queue by name.
    Publish,
    /// To consume from a queue or bind to an exchange: RabbitMQ's `read`.
    Consume,
}

/// Faults. One that finds nothing to strike does nothing.
impl MemoryBroker {
    /// Cuts every connection. Whatever is in flight is lost, and unacked messages are requeued.
    pub fn cut_connections(&self) {
        self.shared.update(|model| model.end_connections(&Failure::CutConnection.error()));
    }

    /// Cuts one connection.
    pub fn cut_connection(&self, id: ConnectionId) {
        self.shared.update(|model| model.end_connection(id, &Failure::CutConnection.error()));
    }

    /// Closes every channel, and leaves the connections open.
    pub fn close_channels(&self) {
        self.shared.update(|model| {
            while let Some((&id, _)) = model.channels.first_key_value() {
                model.end_channel(id, Failure::CloseChannel.error());
            }
        });
    }

    /// Closes one channel.
    pub fn close_channel(&self, id: ChannelId) {
        self.shared.update(|model| model.end_channel(id, Failure::CloseChannel.error()));
    }

    /// Cancels the consumers of a queue, as when its node is lost. Their channels stay open and
    /// their deliveries unacked.
    pub fn cancel_consumers(&self, queue: &str) {
        self.shared.update(|model| {
            let consumers = model.queue_ids.get(queue).map(|id| model.queues[id].consumers.clone());
            for id in consumers.unwrap_or_default() {
                model.end_consumer(id, End::CancelledByBroker);
            }
        });
    }

    /// Deletes a queue with its messages and bindings, and cancels its consumers.
    pub fn delete_queue(&self, name: &str) {
        self.shared.update(|model| {
            if let Some(&id) = model.queue_ids.get(name) {
                model.delete_queue(id);
            }
        });
    }

    /// Closes every connection and refuses new ones until [`start`](Self::start). Transient
    /// queues and exchanges vanish, and so do transient messages in classic queues.
    pub fn stop(&self) {
        self.shared.update(|model| {
            model.faults.stopped = true;
            model.shut_down();
        });
    }

    /// Accepts connections again.
    pub fn start(&self) {
        self.shared.update(|model| model.faults.stopped = false);
    }

    /// Stops and starts.
    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// Closes every connection and forgets all queues, exchanges and messages, as a broker does
    /// that comes back without its disk.
    pub fn wipe(&self) {
        self.shared.update(crate::model::Model::wipe);
    }

    /// Refuses every login until [`allow_logins`](Self::allow_logins). Open connections stay.
    pub fn refuse_logins(&self) {
        self.shared.update(|model| model.faults.logins_refused = true);
    }

    /// Undoes [`refuse_logins`](Self::refuse_logins).
    pub fn allow_logins(&self) {
        self.shared.update(|model| model.faults.logins_refused = false);
    }

    /// Takes a right over the queue or exchange `name` from every client. Running consumers stay.
    pub fn deny(&self, permission: Permission, name: &str) {
        self.shared.update(|model| model.faults.denied.insert((permission, name.into())));
    }

    /// Undoes [`deny`](Self::deny).
    pub fn allow(&self, permission: Permission, name: &str) {
        self.shared.update(|model| model.faults.denied.remove(&(permission, name.into())));
    }

    /// Raises a resource alarm. The broker stops reading any connection that publishes, so that
    /// its confirms, acks and calls all stall. Connections that only consume go on.
    pub fn withhold_confirms(&self) {
        self.shared.update(|model| model.faults.alarm = true);
    }

    /// Clears the alarm. All that was sent meanwhile takes effect, even if nobody waits for it.
    pub fn release_confirms(&self) {
        self.shared.update(crate::model::Model::clear_alarm);
    }

    /// Makes the next `times` calls of a kind close their channel instead of taking effect. A
    /// call that has no channel loses its connection.
    pub fn fail_next(&self, call: CallKind, times: usize) {
        self.plan(call, Failure::CloseChannel, times);
    }

    /// Makes the next `times` calls of a kind cut their connection instead of taking effect.
    /// With [`CallKind::Settle`], that is a loss between a handler's success and its ack.
    pub fn cut_at_next(&self, call: CallKind, times: usize) {
        self.plan(call, Failure::CutConnection, times);
    }

    /// Leaves the next `times` calls of a kind without effect and without an answer.
    pub fn ignore_next(&self, call: CallKind, times: usize) {
        self.plan(call, Failure::Ignore, times);
    }

    /// Nacks the next `times` published batches. Their channels stay open.
    pub fn nack_next(&self, times: usize) {
        self.plan(CallKind::Publish, Failure::Nack, times);
    }

    fn plan(&self, call: CallKind, failure: Failure, times: usize) {
        self.shared.update(|model| model.faults.plan(call, failure, times));
    }
}
