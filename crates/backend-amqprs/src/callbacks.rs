//! What the broker says unasked.
//!
//! amqprs drops a callback when the task that calls it exits, even by a panic. That is the one
//! notice of an end which cannot be missed.

use std::sync::Arc;

use amqprs::callbacks::{ChannelCallback, ConnectionCallback};
use amqprs::channel::Channel;
use amqprs::connection::Connection;
use amqprs::error::Error;
use amqprs::{Ack, BasicProperties, Cancel, Close, CloseChannel, Nack, Return};
use leveret_core::backend::{BackendError, End, ErrorKind, async_trait};

use crate::connection::Link;
use crate::driver::{ClientResult, Driver};

pub(crate) struct ConnectionEvents(pub(crate) Arc<Link>);

#[async_trait]
impl ConnectionCallback for ConnectionEvents {
    async fn close(&mut self, _: &Connection, close: Close) -> ClientResult<()> {
        let text = format!("{} {}", close.reply_code(), close.reply_text());
        self.0.end(BackendError::new(ErrorKind::Connection, text));
        Ok(())
    }

    async fn blocked(&mut self, _: &Connection, _: String) {}

    async fn unblocked(&mut self, _: &Connection) {}

    async fn secret_updated(&mut self, _: &Connection) {}
}

impl Drop for ConnectionEvents {
    fn drop(&mut self) {
        self.0.reader_exited();
    }
}

pub(crate) struct ChannelEvents(pub(crate) Arc<Driver>);

#[async_trait]
impl ChannelCallback for ChannelEvents {
    async fn close(&mut self, _: &Channel, close: CloseChannel) -> ClientResult<()> {
        self.0.refused(BackendError::from_reply(close.reply_code(), close.reply_text()));
        // On `Ok` amqprs answers the broker, and panics if the connection is no longer there.
        self.0.link.cause().map_or(Ok(()), |cause| Err(Error::ChannelCloseError(cause.to_string())))
    }

    /// On `Ok`, amqprs would forget the tag now. If that overtakes the end of `basic_consume_rx`,
    /// its receiver never ends. An error keeps the tag, and a cancel of our own, in line with the
    /// other calls, ends the receiver.
    async fn cancel(&mut self, _: &Channel, cancel: Cancel) -> ClientResult<()> {
        self.0.consumers.cancelled(cancel.consumer_tag(), End::CancelledByBroker);
        drop(self.0.cancel(cancel.consumer_tag()));
        Err(Error::ChannelUseError("cancelled by the broker".into()))
    }

    async fn flow(&mut self, _: &Channel, active: bool) -> ClientResult<bool> {
        Ok(active)
    }

    async fn publish_ack(&mut self, _: &Channel, ack: Ack) {
        self.0.confirms.lock().confirm(ack.delivery_tag(), ack.mutiple());
    }

    async fn publish_nack(&mut self, _: &Channel, nack: Nack) {
        let mut confirms = self.0.confirms.lock();
        confirms.refuse(BackendError::nacked());
        confirms.confirm(nack.delivery_tag(), nack.multiple());
    }

    async fn publish_return(&mut self, _: &Channel, to: Return, _: BasicProperties, _: Vec<u8>) {
        self.0.confirms.lock().refuse(BackendError::unroutable(to.exchange(), to.routing_key()));
    }
}

impl Drop for ChannelEvents {
    fn drop(&mut self) {
        self.0.dispatcher_exited();
    }
}
