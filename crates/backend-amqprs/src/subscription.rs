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

use crate::body::Body;
use crate::convert;
use crate::driver::Driver;

/// The most deliveries that one poll takes.
const MAX_BATCH: usize = 32;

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
    queue: Arc<str>,
    batch: Vec<ConsumerMessage>,
    cancel: Arc<OnceLock<End>>,
    end: Option<End>,
    driver: Arc<Driver>,
}

impl AmqprsSubscription {
    pub(crate) fn new(
        messages: UnboundedReceiver<ConsumerMessage>,
        queue: &str,
        cancel: Arc<OnceLock<End>>,
        driver: Arc<Driver>,
    ) -> Self {
        Self { messages, queue: queue.into(), batch: Vec::new(), cancel, end: None, driver }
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
        let mut shelf = self.driver.shelf.lock();
        out.extend(self.batch.drain(..).filter_map(|message| {
            // The parts are optional only while amqprs assembles the message.
            let (method, properties) = message.deliver.zip(message.basic_properties)?;
            let body = shelf.remove(&method.delivery_tag()).unwrap_or_default(); // Or it is empty.
            let queue = self.queue.clone();
            Some(Arc::new(AmqprsDelivery { method, properties, body, queue }) as Arc<dyn Delivery>)
        }));
        Poll::Ready(Ok(()))
    }
}

struct AmqprsDelivery {
    method: Deliver,
    properties: BasicProperties,
    body: Body,
    queue: Arc<str>,
}

impl AmqprsDelivery {
    fn field(&self, name: &str) -> Option<&FieldValue> {
        self.properties.headers()?.get(&name.try_into().ok()?)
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
        &self.body.bytes
    }

    fn properties(&self) -> Properties {
        convert::properties(&self.properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.field(name).map(convert::value)
    }

    fn headers(&self) -> Table {
        self.properties.headers().map(convert::table).unwrap_or_default()
    }

    fn queue(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn defect(&self) -> Option<&str> {
        let FieldValue::S(reason) = self.field(DEFECT)? else { return None };
        Some(reason.as_ref())
    }
}
