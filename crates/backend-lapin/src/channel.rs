//! A channel.
//!
//! lapin queues a frame on the first poll of a call, and dropping the future does not withdraw
//! it. Settlements and batches rely on that to be sent in order without waiting for the socket.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::future::{Either, ready};
use futures_util::{FutureExt, StreamExt};
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicNackOptions, BasicPublishOptions, BasicQosOptions,
    BasicRejectOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::{Confirmation, Consumer, ExchangeKind, PublisherConfirm};
use leveret_core::amqp::{Binding, Exchange, Publication, Queue, QueueInfo, Table};
use leveret_core::backend::{
    BackendError, Channel, ErrorKind, Result, Settlement, Subscribe, Subscription, Tx, async_trait,
};
use parking_lot::Mutex;

use crate::connection::Link;
use crate::convert;
use crate::subscription::LapinSubscription;

/// Each message takes some KiB until it is written.
const WRITES_AT_ONCE: usize = 64;

pub(crate) struct LapinChannel {
    state: Arc<ChannelState>,
    transactional: AtomicBool,
    /// Held while a settlement or the close is queued. A settlement that slipped in behind the
    /// close would end the connection.
    sending: Mutex<()>,
}

/// What a channel shares with its subscriptions.
pub(crate) struct ChannelState {
    client: lapin::Channel,
    pub(crate) link: Arc<Link>,
    cause: OnceLock<BackendError>,
    /// The consumers that we have not cancelled. Without these handles, dropping a subscription
    /// would make lapin send a cancel from another task, which can land behind our close.
    consumers: Mutex<HashMap<String, Consumer>>,
}

impl ChannelState {
    fn is_open(&self) -> bool {
        self.client.status().connected() && self.link.is_open()
    }

    /// Why the channel has ended, if that is known yet.
    pub(crate) fn cause(&self) -> Option<&BackendError> {
        self.cause.get()
    }

    /// Fails with the cause once the channel has ended.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_open() { Ok(()) } else { Err(self.find_cause()) }
    }

    /// lapin gives the broker's reason only to calls under way and to consumers, so this looks
    /// behind the consumers' deliveries, which are void by now.
    fn find_cause(&self) -> BackendError {
        let mut consumers = self.consumers.lock();
        let mut took_an_end = false;
        for consumer in consumers.values_mut() {
            while self.cause().is_none() && !took_an_end {
                match consumer.next().now_or_never() {
                    Some(Some(Ok(_))) => {}
                    Some(Some(Err(error))) => return self.explain(error),
                    Some(None) => took_an_end = true,
                    None => break,
                }
            }
        }
        let cause = self.cause().cloned().or_else(|| self.link.loss());
        let cause =
            cause.unwrap_or_else(|| BackendError::new(ErrorKind::Channel, "the channel has ended"));
        // A subscription whose end was taken from it learns of it through the cause.
        if took_an_end { self.cause.get_or_init(|| cause).clone() } else { cause }
    }

    /// Classifies `error`, and keeps it if it is the first to say why the channel ended.
    pub(crate) fn explain(&self, error: lapin::Error) -> BackendError {
        let error = self.link.explain(error);
        if self.is_open() { error } else { self.cause.get_or_init(|| error).clone() }
    }

    pub(crate) fn is_cancelled(&self, consumer_tag: &str) -> bool {
        !self.consumers.lock().contains_key(consumer_tag)
    }
}

impl LapinChannel {
    pub(crate) fn new(client: lapin::Channel, link: Arc<Link>) -> Self {
        let state =
            ChannelState { client, link, cause: OnceLock::new(), consumers: Mutex::default() };
        Self { state: Arc::new(state), transactional: false.into(), sending: Mutex::new(()) }
    }

    fn client(&self) -> &lapin::Channel {
        &self.state.client
    }

    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        self.state.check()?;
        call.await.map_err(|error| self.state.explain(error))
    }

    async fn declare(
        &self,
        name: &str,
        options: QueueDeclareOptions,
        arguments: &Table,
    ) -> Result<QueueInfo> {
        let arguments = convert::field_table(arguments);
        let queue = self.call(self.client().queue_declare(name.into(), options, arguments)).await?;
        Ok(QueueInfo::new(queue.name().as_str(), queue.message_count(), queue.consumer_count()))
    }

    async fn send(&self, message: &Publication) -> Result<PublisherConfirm> {
        self.call(self.client().basic_publish(
            message.exchange.as_str().into(),
            message.routing_key.as_str().into(),
            BasicPublishOptions { mandatory: message.mandatory, immediate: false },
            &message.body,
            convert::basic_properties(message),
        ))
        .await
    }

    /// Queues the close, and returns the wait for the broker's answer.
    fn start_close(&self) -> Result<impl Future<Output = lapin::Result<()>>> {
        let _sending = self.sending.lock();
        self.state.check()?;
        let _ =
            self.state.cause.set(BackendError::new(ErrorKind::Channel, "the channel is closed"));
        Ok(start(self.client().close(REPLY_SUCCESS, "OK".into())))
    }
}

/// Polls `call` once, now.
fn start<F: Future>(call: F) -> impl Future<Output = F::Output> {
    let mut call = Box::pin(call);
    match call.as_mut().now_or_never() {
        Some(output) => Either::Left(ready(output)),
        None => Either::Right(call),
    }
}

#[async_trait]
impl Channel for LapinChannel {
    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.call(self.client().exchange_declare(
            exchange.name.as_str().into(),
            ExchangeKind::Custom(exchange.kind.clone()),
            ExchangeDeclareOptions { durable: exchange.durable, ..Default::default() },
            convert::field_table(&exchange.arguments),
        ))
        .await
    }

    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo> {
        let &Queue { durable, exclusive, auto_delete, .. } = queue;
        let options = QueueDeclareOptions { durable, exclusive, auto_delete, ..Default::default() };
        self.declare(&queue.name, options, &queue.arguments).await
    }

    async fn bind(&self, binding: &Binding) -> Result<()> {
        self.call(self.client().queue_bind(
            binding.queue.as_str().into(),
            binding.exchange.as_str().into(),
            binding.routing_key.as_str().into(),
            Default::default(),
            convert::field_table(&binding.arguments),
        ))
        .await
    }

    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        self.declare(name, passive, &Table::new()).await
    }

    async fn delete_queue(&self, name: &str) -> Result<()> {
        self.call(self.client().queue_delete(name.into(), Default::default())).await.map(drop)
    }

    async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()> {
        self.call(self.client().basic_qos(count.get(), BasicQosOptions { global })).await
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>> {
        let &Subscribe { exclusive, no_local, .. } = request;
        let consume = self.client().basic_consume(
            request.queue.as_str().into(),
            request.consumer_tag.as_str().into(),
            BasicConsumeOptions { exclusive, no_local, ..Default::default() },
            convert::field_table(&request.arguments),
        );
        let consumer = self.call(consume).await?;
        self.state.consumers.lock().insert(request.consumer_tag.clone(), consumer.clone());
        Ok(Box::new(LapinSubscription::new(consumer, self.state.clone())))
    }

    async fn cancel(&self, consumer_tag: &str) -> Result<()> {
        let _consumer = self.state.consumers.lock().remove(consumer_tag);
        self.call(self.client().basic_cancel(consumer_tag.into(), Default::default())).await?;
        // lapin calls a cancel a success when the channel ends under it.
        self.state.check()
    }

    fn settle(&self, settlement: Settlement) -> Result<()> {
        let client = self.client();
        let ack = |tag, multiple| client.basic_ack(tag, BasicAckOptions { multiple });
        let reject = |tag, requeue| client.basic_reject(tag, BasicRejectOptions { requeue });
        let hand_back = BasicNackOptions { multiple: false, requeue: true };

        let _sending = self.sending.lock();
        self.state.check()?;
        let sent = match settlement {
            Settlement::Ack(tag) => ack(tag, false).now_or_never(),
            Settlement::AckUpTo(tag) => ack(tag, true).now_or_never(),
            Settlement::HandBack(tag) => client.basic_nack(tag, hand_back).now_or_never(),
            Settlement::Requeue(tag) => reject(tag, true).now_or_never(),
            Settlement::Reject(tag) => reject(tag, false).now_or_never(),
        };
        sent.unwrap_or(Ok(())).map_err(|error| self.state.explain(error))
    }

    async fn publish(&self, batch: &[Publication]) -> Result<()> {
        self.state.check()?;
        if !self.transactional.load(Ordering::Relaxed) && !self.client().status().confirm() {
            self.call(self.client().confirm_select(Default::default())).await?;
        }
        let mut confirms = Vec::with_capacity(batch.len());
        for slice in batch.chunks(WRITES_AT_ONCE) {
            for write in Vec::from_iter(slice.iter().map(|message| start(self.send(message)))) {
                // Not `?`: if the channel has ended, an earlier confirm knows why.
                confirms.push(write.await);
            }
        }
        // lapin may attach a return to the wrong confirm, but always to one of this batch.
        let mut refusal = None;
        for confirm in confirms {
            match confirm?.await.map_err(|error| self.state.explain(error))? {
                Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned)) => {
                    let (exchange, key) = (&returned.exchange, &returned.routing_key);
                    refusal = Some(BackendError::unroutable(exchange.as_str(), key.as_str()));
                }
                Confirmation::Nack(None) => {
                    refusal = refusal.or_else(|| Some(BackendError::nacked()))
                }
                Confirmation::Ack(None) | Confirmation::NotRequested => {}
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    async fn transact(&self, step: Tx) -> Result<()> {
        match step {
            Tx::Select => self.call(self.client().tx_select()).await?,
            Tx::Commit => self.call(self.client().tx_commit()).await?,
        }
        self.transactional.store(true, Ordering::Relaxed);
        // Outside confirm mode, lapin keeps returned messages until this call collects them.
        let _ = self.client().wait_for_confirms().now_or_never();
        Ok(())
    }

    fn is_open(&self) -> bool {
        self.state.is_open()
    }

    async fn close(&self) -> Result<()> {
        self.start_close()?.await.map_err(|error| self.state.link.explain(error))
    }
}

impl Drop for LapinChannel {
    /// lapin closes a channel with its last handle, and each consumer holds one.
    fn drop(&mut self) {
        let _ = self.start_close();
    }
}
