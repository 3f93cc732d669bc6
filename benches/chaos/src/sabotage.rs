//! A backend with a classic ledger bug, to show that the audit can fail: each single ack also
//! settles the unfinished messages before it.

use std::num::NonZeroU16;

use leveret::amqp::{Binding, Exchange, Publication, Queue, QueueInfo};
use leveret::backend::{
    Backend, Channel, Connection, Endpoint, Result, Settlement, Subscribe, Subscription, Tx,
    async_trait,
};

pub(crate) struct Sabotage<T>(pub(crate) T);

#[async_trait]
impl<B: Backend> Backend for Sabotage<B> {
    fn name(&self) -> &'static str {
        "sabotage"
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Sabotage(self.0.connect(endpoint).await?)))
    }
}

#[async_trait]
impl Connection for Sabotage<Box<dyn Connection>> {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        Ok(Box::new(Sabotage(self.0.open_channel().await?)))
    }

    fn channel_limit(&self) -> usize {
        self.0.channel_limit()
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[async_trait]
impl Channel for Sabotage<Box<dyn Channel>> {
    fn settle(&self, settlement: Settlement) -> Result<()> {
        self.0.settle(match settlement {
            Settlement::Ack(tag) => Settlement::AckUpTo(tag),
            other => other,
        })
    }

    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.0.declare_exchange(exchange).await
    }

    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo> {
        self.0.declare_queue(queue).await
    }

    async fn bind(&self, binding: &Binding) -> Result<()> {
        self.0.bind(binding).await
    }

    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        self.0.inspect_queue(name).await
    }

    async fn delete_queue(&self, name: &str) -> Result<()> {
        self.0.delete_queue(name).await
    }

    async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()> {
        self.0.set_prefetch(count, global).await
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>> {
        self.0.subscribe(request).await
    }

    async fn cancel(&self, consumer_tag: &str) -> Result<()> {
        self.0.cancel(consumer_tag).await
    }

    async fn publish(&self, batch: &[Publication]) -> Result<()> {
        self.0.publish(batch).await
    }

    async fn transact(&self, step: Tx) -> Result<()> {
        self.0.transact(step).await
    }

    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}
