//! The deliveries of one consumer.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use lapin::Consumer;
use leveret_core::amqp::{Properties, Table, Value};
use leveret_core::backend::transport::DEFECT;
use leveret_core::backend::{Delivery, End, Subscription};

use crate::channel::ChannelState;
use crate::convert;

pub(crate) struct LapinSubscription {
    consumer: Consumer,
    channel: Arc<ChannelState>,
    /// lapin's stream reports its end once, and is pending ever after.
    end: Option<End>,
}

impl LapinSubscription {
    pub(crate) fn new(consumer: Consumer, channel: Arc<ChannelState>) -> Self {
        Self { consumer, channel, end: None }
    }

    /// lapin ends the stream in the same way for our cancel, the broker's and our close.
    fn why_ended(&self) -> End {
        match self.channel.check() {
            Err(cause) => End::Closed(cause),
            Ok(()) if self.channel.is_cancelled(self.consumer.tag().as_str()) => End::Cancelled,
            Ok(()) => End::CancelledByBroker,
        }
    }
}

impl Subscription for LapinSubscription {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        let before = out.len();
        while self.end.is_none() {
            match self.consumer.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(delivery))) => out.push(Arc::new(LapinDelivery(delivery))),
                Poll::Ready(Some(Err(error))) => {
                    self.end = Some(End::Closed(self.channel.explain(error)));
                }
                Poll::Ready(None) => self.end = Some(self.why_ended()),
                Poll::Pending => {
                    self.end = self.channel.cause().cloned().map(End::Closed);
                    break;
                }
            }
        }
        if out.len() > before {
            return Poll::Ready(Ok(()));
        }
        self.end.clone().map_or(Poll::Pending, |end| Poll::Ready(Err(end)))
    }
}

struct LapinDelivery(lapin::message::Delivery);

impl Delivery for LapinDelivery {
    fn tag(&self) -> u64 {
        self.0.delivery_tag
    }

    fn redelivered(&self) -> bool {
        self.0.redelivered
    }

    fn exchange(&self) -> &str {
        self.0.exchange.as_str()
    }

    fn routing_key(&self) -> &str {
        self.0.routing_key.as_str()
    }

    fn body(&self) -> &[u8] {
        &self.0.data
    }

    fn properties(&self) -> Properties {
        convert::properties(&self.0.properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.0.properties.headers().as_ref()?.inner().get(name).map(convert::value)
    }

    fn headers(&self) -> Table {
        self.0.properties.headers().as_ref().map(convert::table).unwrap_or_default()
    }

    fn defect(&self) -> Option<&str> {
        let reason = self.0.properties.headers().as_ref()?.inner().get(DEFECT)?;
        str::from_utf8(reason.as_long_string()?.as_bytes()).ok()
    }
}
