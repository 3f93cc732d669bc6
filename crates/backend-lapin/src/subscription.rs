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
    queue: Arc<str>,
    channel: Arc<ChannelState>,
    /// lapin's stream reports its end once, and is pending ever after.
    end: Option<End>,
}

impl LapinSubscription {
    pub(crate) fn new(consumer: Consumer, channel: Arc<ChannelState>) -> Self {
        Self { queue: consumer.queue().as_str().into(), consumer, channel, end: None }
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
        let waker = self.channel.link.wakes.before(cx.waker().clone());
        while self.end.is_none() {
            match self.consumer.poll_next_unpin(&mut Context::from_waker(&waker)) {
                Poll::Ready(Some(Ok(inner))) => {
                    out.push(Arc::new(LapinDelivery { inner, queue: self.queue.clone() }))
                }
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

struct LapinDelivery {
    inner: lapin::message::Delivery,
    queue: Arc<str>,
}

impl Delivery for LapinDelivery {
    fn tag(&self) -> u64 {
        self.inner.delivery_tag
    }

    fn redelivered(&self) -> bool {
        self.inner.redelivered
    }

    fn exchange(&self) -> &str {
        self.inner.exchange.as_str()
    }

    fn routing_key(&self) -> &str {
        self.inner.routing_key.as_str()
    }

    fn body(&self) -> &[u8] {
        &self.inner.data
    }

    fn properties(&self) -> Properties {
        convert::properties(&self.inner.properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.inner.properties.headers().as_ref()?.inner().get(name).map(convert::value)
    }

    fn headers(&self) -> Table {
        self.inner.properties.headers().as_ref().map(convert::table).unwrap_or_default()
    }

    fn queue(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn defect(&self) -> Option<&str> {
        let reason = self.inner.properties.headers().as_ref()?.inner().get(DEFECT)?;
        str::from_utf8(reason.as_long_string()?.as_bytes()).ok()
    }
}
