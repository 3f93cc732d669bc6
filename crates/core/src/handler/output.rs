//! What a handler sends on: replies and other messages.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;

use super::call::provided;
use super::{Call, Extract, Failure, IntoOutcome, Json, Needs, Outcome};
use crate::Message;
use crate::amqp::Publication;

const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

/// Messages to publish if, and only if, the attempt succeeds.
///
/// They are confirmed before the message is acked. On a
/// [transacted](crate::ContainerBuilder::transacted) channel they commit with the ack instead.
#[derive(Clone, Debug, Default)]
pub struct Outbox(Arc<Mutex<Vec<Publication>>>);

impl Outbox {
    /// Adds a message.
    pub fn publish(&self, message: Publication) {
        self.0.lock().push(message);
    }

    pub(crate) fn take(&self) -> Vec<Publication> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Extract for Outbox {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        provided(call.get().cloned())
    }

    fn declare(needs: &mut Needs) {
        needs.outbox = true;
    }
}

/// An answer for the request's `reply_to`. A handler returns one, or returns [`Json`].
///
/// It is published before the request is acked. Its correlation id is the request's, or else the
/// request's message id. It may reach no queue, since a requester may have left; but at the
/// container's [default address](crate::ContainerBuilder::reply_to), that is a failure.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reply(pub(crate) Box<Publication>);

impl Reply {
    /// A reply of bytes.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Publication::to_queue("").body(body).into()
    }

    /// A reply of `text/plain` in UTF-8.
    pub fn text(body: impl Into<String>) -> Self {
        let mut reply = Self::new(body.into());
        reply.0.properties.content_type = Some("text/plain".into());
        reply.0.properties.content_encoding = Some("UTF-8".into());
        reply
    }

    /// Addresses the reply as Spring does: `exchange/key`, or a key for the default exchange.
    pub(crate) fn to(
        self,
        request: &Message,
        fallback: Option<&str>,
    ) -> Result<Publication, Failure> {
        let (mut reply, request) = (*self.0, request.properties());
        let address = request.reply_to.as_deref().or(fallback).ok_or_else(|| {
            Failure::permanent("the request has no reply_to, and the container has no default")
        })?;
        let (exchange, key) = match address.starts_with(DIRECT_REPLY_TO) {
            true => ("", address),
            false => {
                let address = address.split_once("://").map_or(address, |(_, rest)| rest);
                address.split_once('/').unwrap_or(("", address))
            }
        };
        (reply.exchange, reply.routing_key, reply.mandatory) =
            (exchange.into(), key.into(), request.reply_to.is_none());
        let id = &mut reply.properties.correlation_id;
        *id = id.take().or(request.correlation_id).or(request.message_id);
        Ok(reply)
    }
}

/// A reply with these properties, headers and body. The address is ignored.
impl From<Publication> for Reply {
    fn from(content: Publication) -> Self {
        Self(Box::new(content))
    }
}

impl IntoOutcome for Reply {
    fn into_outcome(self) -> Outcome {
        Outcome::Reply(self)
    }
}

impl<T: Serialize> IntoOutcome for Json<T> {
    fn into_outcome(self) -> Outcome {
        Publication::to_queue("")
            .json(&self.0)
            .map(Reply::from)
            .map_err(Failure::permanent)
            .into_outcome()
    }
}
