//! A channel: each call becomes a job for its [`Driver`].

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use amqprs::channel::{
    BasicQosArguments, ConfirmSelectArguments, ExchangeDeclareArguments, QueueBindArguments,
    QueueDeclareArguments, QueueDeleteArguments,
};
use leveret_core::amqp::{Binding, Exchange, Publication, Queue, QueueInfo};
use leveret_core::backend::{
    Channel, End, Result, Settlement, Subscribe, Subscription, Tx, async_trait,
};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::convert;
use crate::driver::Driver;
use crate::subscription::AmqprsSubscription;

pub(crate) struct AmqprsChannel {
    driver: Arc<Driver>,
    transactional: AtomicBool,
    /// How the driver's task ended.
    closed: Mutex<Option<oneshot::Receiver<Result<()>>>>,
}

impl AmqprsChannel {
    pub(crate) fn new(driver: Arc<Driver>, closed: oneshot::Receiver<Result<()>>) -> Self {
        Self { driver, transactional: false.into(), closed: Mutex::new(Some(closed)) }
    }

    async fn declare(&self, arguments: QueueDeclareArguments) -> Result<QueueInfo> {
        let reply = self.driver.call(async |client| client.queue_declare(arguments).await).await?;
        // There is no reply only with `no_wait`, which is never set.
        let (name, ready, consumers) = reply.unwrap_or_default();
        Ok(QueueInfo::new(name, ready, consumers))
    }

    /// Awaits a result that is dropped unsent if the channel ends first.
    async fn outcome(&self, outcome: oneshot::Receiver<Result<()>>) -> Result<()> {
        outcome.await.unwrap_or_else(|_| Err(self.driver.cause()))
    }
}

#[async_trait]
impl Channel for AmqprsChannel {
    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        let arguments = ExchangeDeclareArguments {
            durable: exchange.durable,
            arguments: convert::field_table(&exchange.arguments),
            ..ExchangeDeclareArguments::new(&exchange.name, &exchange.kind)
        };
        self.driver.call(async |client| client.exchange_declare(arguments).await).await
    }

    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo> {
        let arguments = QueueDeclareArguments::new(&queue.name)
            .durable(queue.durable)
            .exclusive(queue.exclusive)
            .auto_delete(queue.auto_delete)
            .arguments(convert::field_table(&queue.arguments))
            .finish();
        self.declare(arguments).await
    }

    async fn bind(&self, binding: &Binding) -> Result<()> {
        let arguments = QueueBindArguments {
            arguments: convert::field_table(&binding.arguments),
            ..QueueBindArguments::new(&binding.queue, &binding.exchange, &binding.routing_key)
        };
        self.driver.call(async |client| client.queue_bind(arguments).await).await
    }

    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        self.declare(QueueDeclareArguments::new(name).passive(true).finish()).await
    }

    async fn delete_queue(&self, name: &str) -> Result<()> {
        let arguments = QueueDeleteArguments::new(name);
        self.driver.call(async |client| client.queue_delete(arguments).await).await.map(drop)
    }

    async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()> {
        let arguments = BasicQosArguments::new(0, count.get(), global);
        self.driver.call(async |client| client.basic_qos(arguments).await).await
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(AmqprsSubscription::start(self.driver.clone(), request).await?))
    }

    async fn cancel(&self, consumer_tag: &str) -> Result<()> {
        self.driver.consumers.cancelled(consumer_tag, End::Cancelled);
        self.driver.cancel(consumer_tag).await
    }

    fn settle(&self, settlement: Settlement) -> Result<()> {
        self.driver.settle(settlement)
    }

    async fn publish(&self, batch: &[Publication]) -> Result<()> {
        if batch.is_empty() || self.transactional.load(Ordering::Relaxed) {
            return self.driver.publish(batch);
        }
        if self.driver.confirms.lock().is_unused() {
            let select = ConfirmSelectArguments::default();
            self.driver.call(async |client| client.confirm_select(select).await).await?;
        }
        let confirmed = self.driver.confirms.lock().expect(batch.len());
        self.driver.publish(batch)?;
        self.outcome(confirmed).await
    }

    async fn transact(&self, step: Tx) -> Result<()> {
        let done = self.driver.call(async move |client| match step {
            Tx::Select => client.tx_select().await,
            Tx::Commit => client.tx_commit().await,
        });
        done.await.inspect(|()| self.transactional.store(true, Ordering::Relaxed))
    }

    fn is_open(&self) -> bool {
        self.driver.check().is_ok()
    }

    async fn close(&self) -> Result<()> {
        self.driver.start_close()?;
        let closed = self.closed.lock().take();
        self.outcome(closed.ok_or_else(|| self.driver.cause())?).await
    }
}

impl Drop for AmqprsChannel {
    fn drop(&mut self) {
        let _ = self.driver.start_close();
    }
}
