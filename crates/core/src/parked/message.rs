//! A parked copy, and the way back from it to the message.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Message;
use crate::amqp::{COUNTERS, Publication, Value};
use crate::message::headers::{
    ATTEMPTS, EXPIRATION, PARKED_AT, QUEUE, REASON, RETRY, STREAM, TRANSIENT,
};

/// A message in a parking queue.
#[derive(Clone, Debug)]
pub struct ParkedMessage(pub(super) Message);

impl ParkedMessage {
    /// The copy, with the exchange and routing key that the message first had.
    pub fn message(&self) -> &Message {
        &self.0
    }

    /// The last error. It is empty if something other than leveret parked the message.
    pub fn reason(&self) -> String {
        match self.0.header(REASON) {
            Some(Value::Text(text)) => String::from_utf8_lossy(&text).into(),
            _ => String::new(),
        }
    }

    /// How often it was tried.
    pub fn attempts(&self) -> Option<u32> {
        self.0.header(ATTEMPTS)?.as_i64()?.try_into().ok()
    }

    /// When it was parked, to the second.
    pub fn parked_at(&self) -> Option<SystemTime> {
        let Value::Timestamp(seconds) = self.0.header(PARKED_AT)? else { return None };
        UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }

    /// Whether it failed in the queue that was asked about. `None` if it does not say.
    pub(super) fn is_from_its_queue(&self) -> Option<bool> {
        Some(self.0.header(QUEUE)?.as_str()? == self.0.queue())
    }

    /// The message as its producer made it, addressed to its queue alone. `None` if it cannot be
    /// published whole.
    ///
    /// The notes of its first exchange and routing key stay, for the handler. So do those of its
    /// user id, which the broker would refuse from us.
    pub(super) fn restored(&self) -> Option<Publication> {
        let mut message = self.0.to_publication();
        (message.exchange, message.routing_key) = (String::new(), self.0.queue().into());
        let (headers, properties) = (&mut message.headers, &mut message.properties);
        let stale = [REASON, ATTEMPTS, PARKED_AT, RETRY, STREAM];
        // Our own copies have neither of these, but a dead letter may.
        for name in stale.into_iter().chain(COUNTERS).chain(["CC", "BCC"]) {
            headers.remove(name);
        }
        if headers.remove(TRANSIENT) == Some(Value::Bool(true)) {
            properties.persistent = false;
        }
        if let Some(expiration) = headers.remove(EXPIRATION) {
            properties.expiration = expiration.as_str().map(Into::into);
        }
        (self.0.defect().is_none() && message.check().is_ok()).then_some(message)
    }
}
