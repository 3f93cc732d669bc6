//! The deliveries of one consumer.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use amqprs::Deliver;
use amqprs::channel::{BasicConsumeArguments, ConsumerMessage};
use foldhash::HashMap;
use leveret_core::backend::{Delivery, End, Result, Subscribe, Subscription};
use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::body::Body;
use crate::convert;
use crate::delivery::AmqprsDelivery;
use crate::driver::Driver;
use crate::properties::LazyProperties;

/// The most deliveries that one poll takes.
const MAX_BATCH: usize = 256;

type Inbox = UnboundedReceiver<Arc<dyn Delivery>>;
/// Who cancelled a consumer, if anyone has. amqprs only closes a receiver.
type Cancel = Arc<OnceLock<End>>;

/// The consumers of a channel, by tag.
#[derive(Default)]
pub(crate) struct Consumers(Mutex<HashMap<String, Consumer>>);

struct Consumer {
    queue: Arc<str>,
    inbox: UnboundedSender<Arc<dyn Delivery>>,
    cancel: Cancel,
}

impl Consumers {
    /// Must come before `basic.consume`, since deliveries overtake its answer.
    pub(crate) fn add(&self, tag: &str, queue: &str) -> (Inbox, Cancel) {
        let ((inbox, receiver), cancel) = (mpsc::unbounded_channel(), Cancel::default());
        let consumer = Consumer { queue: queue.into(), inbox, cancel: cancel.clone() };
        self.0.lock().insert(tag.into(), consumer);
        (receiver, cancel)
    }

    pub(crate) fn deliver(&self, method: Deliver, properties: LazyProperties, body: Body) {
        if let Some(Consumer { queue, inbox, .. }) = self.0.lock().get(method.consumer_tag()) {
            let queue = queue.clone();
            let _ = inbox.send(Arc::new(AmqprsDelivery { method, properties, body, queue }));
        }
    }

    pub(crate) fn cancelled(&self, tag: &str, reason: End) {
        if let Some(consumer) = self.0.lock().get(tag) {
            let _ = consumer.cancel.set(reason);
        }
    }

    /// Unless a newer consumer has the tag by now.
    fn remove(&self, tag: &str, cancel: &Cancel) {
        let mut all = self.0.lock();
        if all.get(tag).is_some_and(|it| Arc::ptr_eq(&it.cancel, cancel)) {
            all.remove(tag);
        }
    }
}

pub(crate) struct AmqprsSubscription {
    tag: String,
    inbox: Inbox,
    cancel: Cancel,
    /// It gets no message, but closes when the consumer or its channel has ended.
    client: UnboundedReceiver<ConsumerMessage>,
    end: Option<End>,
    driver: Arc<Driver>,
}

impl AmqprsSubscription {
    pub(crate) async fn start(driver: Arc<Driver>, request: &Subscribe) -> Result<Self> {
        let arguments = BasicConsumeArguments {
            exclusive: request.exclusive,
            no_local: request.no_local,
            arguments: convert::field_table(&request.arguments),
            ..BasicConsumeArguments::new(&request.queue, &request.consumer_tag)
        };
        let (inbox, cancel) = driver.consumers.add(&request.consumer_tag, &request.queue);
        let consume = driver.call(async |client| client.basic_consume_rx(arguments).await);
        let (tag, client) = consume.await?;
        Ok(Self { tag, inbox, cancel, client, end: None, driver })
    }
}

impl Subscription for AmqprsSubscription {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        if self.client.poll_recv(cx).is_ready() {
            // This ends the inbox, which by now has all that came before.
            self.driver.consumers.remove(&self.tag, &self.cancel);
        }
        if ready!(self.inbox.poll_recv_many(cx, out, MAX_BATCH)) > 0 {
            return Poll::Ready(Ok(()));
        }
        let end = self.end.get_or_insert_with(|| match self.cancel.get() {
            Some(cancel) if self.driver.check().is_ok() => cancel.clone(),
            _ => End::Closed(self.driver.cause()),
        });
        Poll::Ready(Err(end.clone()))
    }
}

impl Drop for AmqprsSubscription {
    fn drop(&mut self) {
        self.driver.consumers.remove(&self.tag, &self.cancel);
    }
}
