//! The deliveries of one consumer.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use amqprs::channel::ConsumerMessage;
use amqprs::{BasicProperties, Deliver, FieldValue};
use leveret_core::amqp::{Properties, Table, Value};
use leveret_core::backend::transport::DEFECT;
use leveret_core::backend::{Delivery, End, Subscription};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::convert::{self, Texts};
use crate::driver::Driver;

/// The most deliveries that one poll takes.
const MAX_BATCH: usize = 256;

/// The live consumers of a channel. amqprs only closes a receiver, so the reason is kept here.
#[derive(Default)]
pub(crate) struct Consumers(Mutex<HashMap<String, Arc<OnceLock<End>>>>);

impl Consumers {
    /// Returns where a cancel of this consumer will be noted.
    pub(crate) fn add(&self, tag: &str) -> Arc<OnceLock<End>> {
        self.0.lock().entry(tag.into()).or_default().clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(crate) fn cancelled(&self, tag: &str, reason: End) {
        if let Some(cancel) = self.0.lock().remove(tag) {
            let _ = cancel.set(reason);
        }
    }
}

pub(crate) struct AmqprsSubscription {
    messages: UnboundedReceiver<ConsumerMessage>,
    batch: Vec<ConsumerMessage>,
    cancel: Arc<OnceLock<End>>,
    end: Option<End>,
    driver: Arc<Driver>,
}

impl AmqprsSubscription {
    pub(crate) fn new(
        messages: UnboundedReceiver<ConsumerMessage>,
        cancel: Arc<OnceLock<End>>,
        driver: Arc<Driver>,
    ) -> Self {
        Self { messages, batch: Vec::new(), cancel, end: None, driver }
    }
}

impl Subscription for AmqprsSubscription {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        if ready!(self.messages.poll_recv_many(cx, &mut self.batch, MAX_BATCH)) == 0 {
            let end = self.end.get_or_insert_with(|| match self.cancel.get() {
                Some(cancel) if self.driver.check().is_ok() => cancel.clone(),
                _ => End::Closed(self.driver.cause()),
            });
            return Poll::Ready(Err(end.clone()));
        }
        let texts = self.driver.link.texts;
        out.extend(self.batch.drain(..).filter_map(|message| wrap(message, texts)));
        Poll::Ready(Ok(()))
    }
}

/// The parts are optional only while amqprs assembles the message.
fn wrap(message: ConsumerMessage, texts: Texts) -> Option<Arc<dyn Delivery>> {
    Some(Arc::new(AmqprsDelivery {
        method: message.deliver?,
        properties: message.basic_properties?,
        body: message.content?,
        texts,
    }))
}

struct AmqprsDelivery {
    method: Deliver,
    properties: BasicProperties,
    body: Vec<u8>,
    texts: Texts,
}

impl AmqprsDelivery {
    fn field(&self, name: &str) -> Option<&FieldValue> {
        // A lookup by key would allocate the key.
        let mut headers = self.properties.headers()?.as_ref().iter();
        headers.find(|(key, _)| key.as_ref() == name).map(|(_, field)| field)
    }
}

impl Delivery for AmqprsDelivery {
    fn tag(&self) -> u64 {
        self.method.delivery_tag()
    }

    fn redelivered(&self) -> bool {
        self.method.redelivered()
    }

    fn exchange(&self) -> &str {
        self.method.exchange()
    }

    fn routing_key(&self) -> &str {
        self.method.routing_key()
    }

    fn body(&self) -> &[u8] {
        &self.body
    }

    fn properties(&self) -> Properties {
        convert::properties(&self.properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.field(name).map(|field| convert::value(field, self.texts))
    }

    fn headers(&self) -> Table {
        self.properties.headers().map(|all| convert::table(all, self.texts)).unwrap_or_default()
    }

    fn defect(&self) -> Option<&str> {
        let FieldValue::S(reason) = self.field(DEFECT)? else { return None };
        Some(reason.as_ref())
    }
}
