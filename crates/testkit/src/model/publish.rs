//! From a publisher into queues.

use std::sync::Arc;
use std::time::Duration;

use leveret_core::amqp::{Publication, Value};
use leveret_core::backend::{BackendError, Result};

use super::arguments::{MAX_TTL, Overflow, type_name};
use super::refusal::{PRECONDITION_FAILED, Resource};
use super::{Failure, Model, QueueId, message::Message, queue::Place};
use crate::{Cause, ChannelId, ConnectionId, Fate, MessageId, Permission, Version};

/// What a publisher is told of its messages.
#[derive(Default)]
pub(super) struct Confirm {
    returned: Option<BackendError>,
    pub(super) nacked: bool,
}

impl Confirm {
    fn of(message: &Publication, queues: &[QueueId]) -> Self {
        let unroutable = || BackendError::unroutable(&message.exchange, &message.routing_key);
        Self { returned: (message.mandatory && queues.is_empty()).then(unroutable), nacked: false }
    }

    fn into_result(self) -> Result<()> {
        match self {
            Self { returned: Some(error), .. } => Err(error),
            Self { nacked: true, .. } => Err(Failure::Nack.error()),
            _ => Ok(()),
        }
    }
}

impl Model {
    pub(super) fn publish_on(&mut self, on: ChannelId, batch: Vec<Arc<Publication>>) -> Result<()> {
        let channel = self.channel(on);
        channel.confirms = channel.transaction.is_none();
        let by = channel.connection;
        let mut all = Confirm::default();
        for content in batch {
            self.admit(by, &content)?;
            if let Some(transaction) = &mut self.channel(on).transaction {
                transaction.published.push(content);
            } else {
                let one = self.publish(&content);
                all.returned = all.returned.or(one.returned);
                all.nacked |= one.nacked;
            }
        }
        all.into_result()
    }

    pub(super) fn publish(&mut self, content: &Arc<Publication>) -> Confirm {
        let (queues, mut message) = self.address(content);
        let mut confirm = Confirm::of(content, &queues);
        for queue in queues {
            if !self.is_full(queue, &message) {
                self.link_copy(queue, &mut message);
            }
            confirm.nacked |= !self.enqueue(queue, message.clone());
        }
        confirm
    }

    /// Publishes for the test, as if given back `returns` times, and follows what becomes of it.
    pub(crate) fn inject(&mut self, content: Publication, returns: u32) -> Result<MessageId> {
        self.admit(ConnectionId::TEST, &content)?;
        let (queues, message) = self.address(&Arc::new(content));
        let mut confirm = Confirm::of(&message.content, &queues);
        let id = MessageId(self.new_id());
        self.history.publish(id);
        for queue in queues {
            let trail = self.history.follow(id, &self.queues[&queue].declared.name);
            let message = Message { returns, failures: returns, trail, ..message.clone() };
            confirm.nacked |= !self.enqueue(queue, message);
        }
        confirm.into_result().map(|()| id)
    }

    /// Publishes `count` times for the test, routing once and sharing the content.
    pub(crate) fn inject_many(&mut self, content: Publication, count: usize) -> Result<()> {
        self.admit(ConnectionId::TEST, &content)?;
        let (queues, message) = self.address(&Arc::new(content));
        let mut confirm = Confirm::of(&message.content, &queues);
        for queue in queues {
            for _ in 0..count {
                confirm.nacked |= !self.enqueue(queue, message.clone());
            }
        }
        confirm.into_result()
    }

    fn address(&self, content: &Arc<Publication>) -> (Vec<QueueId>, Message) {
        let mut stored = content.clone();
        if content.headers.contains_key("BCC") {
            Arc::make_mut(&mut stored).headers.remove("BCC");
        }
        (self.route(content), Message::new(stored))
    }

    fn admit(&self, by: ConnectionId, content: &Publication) -> Result<()> {
        let refuse = |reason: String| Err(PRECONDITION_FAILED.because(reason));
        let size = content.body.len();
        let max = if self.version == Version::V3_10 { 128 << 20 } else { 16 << 20 };
        if size > max {
            return refuse(format!("message size {size} is larger than configured max size {max}"));
        }
        let exchange = Resource::Exchange(&content.exchange);
        self.check_access(by, Permission::Publish, exchange)?;
        if content.exchange.is_empty() {
            self.check_access(by, Permission::Publish, Resource::Queue(&content.routing_key))?;
        } else if !self.exchanges.contains_key(&content.exchange) {
            return Err(exchange.not_found());
        }
        if let Some(text) = &content.properties.expiration
            && let Err(problem) = expiration(text)
        {
            return refuse(format!("invalid expiration '{text}': {problem}"));
        }
        for name in ["CC", "BCC"] {
            if let Some(keys) = content.headers.get(name)
                && !matches!(keys, Value::Array(_))
            {
                let problem =
                    format!("{{unacceptable_type_in_header,\"{name}\",{}}}", type_name(keys));
                return refuse(format!("invalid message: {problem}"));
            }
        }
        match (&content.properties.user_id, self.connections.get(&by).map(|c| &c.user)) {
            (Some(claimed), Some(user)) if claimed != user => refuse(format!(
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            )),
            _ => Ok(()),
        }
    }

    /// Whether the queue refuses `message` for its length.
    pub(super) fn is_full(&self, id: QueueId, message: &Message) -> bool {
        let queue = &self.queues[&id];
        match queue.rules.overflow {
            Overflow::DropHead => false,
            // A quorum queue starts to refuse only once it is over its limit.
            _ if queue.rules.quorum => queue.overflows(0, 0),
            _ => queue.overflows(1, message.content.body.len()),
        }
    }

    /// False if the queue refused it.
    pub(super) fn enqueue(&mut self, id: QueueId, mut message: Message) -> bool {
        let queue = self.queues.get_mut(&id).expect("the message was routed to it");
        if let Some(log) = &mut queue.log {
            log.append(&message);
            self.stir(id);
            return true;
        }
        let limited = queue.rules.max_length.or(queue.rules.max_bytes).is_some();
        if limited && self.is_full(id, &message) {
            match self.queues[&id].rules.overflow {
                Overflow::RejectAndDeadLetter => self.dead_letter(id, &message, Cause::MaxLength),
                _ => self.history.end(&message, Fate::Dropped(Cause::MaxLength)),
            }
            return false;
        }
        let queue = self.queues.get_mut(&id).expect("the message was routed to it");
        let own = message.content.properties.expiration.as_ref().and_then(|t| expiration(t).ok());
        let ttl = own.into_iter().chain(queue.rules.message_ttl).min();
        message.expires = ttl.map(|ttl| self.now + ttl);
        queue.ready.insert(message, &Place::Back);
        if limited {
            // What a consumer can take at once does not count toward the length.
            self.serve(id);
        } else if !queue.stirred {
            self.stir(id);
        }
        true
    }
}

fn expiration(text: &str) -> Result<Duration, String> {
    match text.parse::<i64>() {
        Ok(millis @ 0..=MAX_TTL) => Ok(Duration::from_millis(millis.unsigned_abs())),
        Ok(millis @ ..0) => Err(format!("{{value_negative,{millis}}}")),
        Ok(millis) => Err(format!("{{value_too_large,{millis}}}")),
        Err(_) => Err("no_integer".into()),
    }
}
