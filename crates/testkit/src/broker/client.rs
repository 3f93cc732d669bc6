//! The backend traits: each call becomes a frame for the model.

use std::any::Any;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};

use leveret_core::amqp::{Binding, Exchange, Publication, Queue, QueueInfo};
use leveret_core::backend::{
    Backend, BackendError, Channel, Connection, Delivery, End, Endpoint, ErrorKind, Result,
    Settlement, Subscribe, Subscription, Tx, async_trait,
};
use leveret_core::stream::protocol::Protocol;
use tokio::sync::oneshot;

use super::{MemoryBroker, shared::Shared};
use crate::model::{Answer, Ending, Failure, Feed, Frame, Parcel};
use crate::{CallKind, ChannelId, ConnectionId, Operation};

#[async_trait]
impl Backend for MemoryBroker {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn stream_stand_in(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(Arc::new(self.clone()) as Arc<dyn Protocol>))
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        self.shared.remember_runtime();
        let round_trip = self.shared.read(|model| model.wire.round_trip);
        if !round_trip.is_zero() {
            tokio::time::sleep(round_trip).await;
        }
        match self.shared.update(|model| model.faults.strike(CallKind::Connect)) {
            None => {}
            Some(Failure::Ignore) => std::future::pending().await,
            Some(_) => return Err(Failure::CutConnection.error()),
        }
        let (opened, limit) =
            self.shared.update(|model| (model.connect(endpoint), model.channel_max.into()));
        let (id, ending) = opened?;
        let port = Port::new(self.shared.clone(), id, None, ending);
        Ok(Box::new(MemoryConnection { port, limit }))
    }
}

/// The client's end of a connection or a channel. Dropping it closes that.
struct Port {
    shared: Shared,
    connection: ConnectionId,
    channel: Option<ChannelId>,
    ending: Ending,
    closing: AtomicBool,
}

impl Port {
    fn new(
        shared: Shared,
        connection: ConnectionId,
        channel: Option<ChannelId>,
        ending: Ending,
    ) -> Self {
        Self { shared, connection, channel, ending, closing: AtomicBool::new(false) }
    }

    fn check(&self) -> Result<()> {
        match (self.ending.get(), self.channel) {
            (Some(why), _) => Err(why.clone()),
            _ if !self.closing.load(SeqCst) => Ok(()),
            (_, Some(_)) => Err(BackendError::new(ErrorKind::Channel, "the channel is closing")),
            _ => Err(BackendError::new(ErrorKind::Connection, "the connection is closing")),
        }
    }

    fn post(&self, operation: Operation, reply: Option<oneshot::Sender<Result<Answer>>>) {
        let frame = Frame { connection: self.connection, channel: self.channel, operation, reply };
        self.shared.update(|model| model.send(frame));
    }

    fn send(&self, operation: Operation) -> Result<()> {
        self.check().map(|()| self.post(operation, None))
    }

    /// The request takes effect even if this future is dropped, as it would on a socket.
    async fn call(&self, operation: Operation) -> Result<Answer> {
        self.check()?;
        if operation == Operation::Close {
            self.closing.store(true, SeqCst);
        }
        let (reply, answer) = oneshot::channel();
        self.post(operation, Some(reply));
        match answer.await {
            Ok(answer) => answer,
            Err(_) => Err(self.ending.wait().await.clone()),
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        if !self.ending.initialized() {
            self.post(Operation::Close, None);
        }
    }
}

struct MemoryConnection {
    port: Port,
    limit: usize,
}

#[async_trait]
impl Connection for MemoryConnection {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        let Port { shared, connection, ending, .. } = &self.port;
        self.port.check()?;
        let Some((id, ending)) = shared.update(|model| model.reserve_channel(*connection)) else {
            return Err(ending.wait().await.clone());
        };
        let port = Port::new(shared.clone(), *connection, Some(id), ending);
        port.call(Operation::Open).await?;
        Ok(Box::new(MemoryChannel { port, busy: false.into(), transactional: false.into() }))
    }

    fn channel_limit(&self) -> usize {
        self.limit
    }

    fn is_open(&self) -> bool {
        self.port.check().is_ok()
    }

    async fn update_secret(&self, secret: &str) -> Result<()> {
        self.port.check()?;
        self.port.shared.update(|model| model.update_secret(self.port.connection, secret))
    }

    async fn close(&self) -> Result<()> {
        self.port.call(Operation::Close).await.map(drop)
    }
}

struct MemoryChannel {
    port: Port,
    /// Set during a call, and for good once one is dropped midway.
    busy: AtomicBool,
    transactional: AtomicBool,
}

impl MemoryChannel {
    async fn call(&self, operation: Operation) -> Result<Answer> {
        if self.busy.swap(true, SeqCst) && self.is_open() {
            let call = operation.call();
            let text = format!("{call:?} was called on a channel whose last call has not returned");
            self.port.shared.update(|model| model.history.violations.push(text));
        }
        let answer = self.port.call(operation).await;
        self.busy.store(false, SeqCst);
        answer
    }

    async fn call_for_queue(&self, operation: Operation) -> Result<QueueInfo> {
        match self.call(operation).await? {
            Answer::Queue(info) => Ok(info),
            _ => unreachable!("a declaration is answered with its queue"),
        }
    }
}

#[async_trait]
impl Channel for MemoryChannel {
    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.call(Operation::DeclareExchange(exchange.clone())).await.map(drop)
    }

    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo> {
        self.call_for_queue(Operation::DeclareQueue(queue.clone())).await
    }

    async fn bind(&self, binding: &Binding) -> Result<()> {
        self.call(Operation::Bind(binding.clone())).await.map(drop)
    }

    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        self.call_for_queue(Operation::InspectQueue(name.into())).await
    }

    async fn delete_queue(&self, name: &str) -> Result<()> {
        self.call(Operation::DeleteQueue(name.into())).await.map(drop)
    }

    async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()> {
        self.call(Operation::Prefetch { count, global }).await.map(drop)
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>> {
        match self.call(Operation::Subscribe(request.clone())).await? {
            Answer::Subscribed(feed) => Ok(Box::new(MemorySubscription { feed, end: None })),
            _ => unreachable!("a subscription is answered with its feed"),
        }
    }

    async fn cancel(&self, consumer_tag: &str) -> Result<()> {
        self.call(Operation::Cancel(consumer_tag.into())).await.map(drop)
    }

    fn settle(&self, settlement: Settlement) -> Result<()> {
        self.port.send(Operation::Settle(settlement))
    }

    async fn publish(&self, batch: &[Publication]) -> Result<()> {
        let operation = Operation::Publish(batch.iter().cloned().map(Arc::new).collect());
        if self.transactional.load(SeqCst) {
            return self.port.send(operation);
        }
        self.call(operation).await.map(drop)
    }

    async fn transact(&self, step: Tx) -> Result<()> {
        self.call(Operation::Transact(step)).await?;
        self.transactional.store(true, SeqCst);
        Ok(())
    }

    fn is_open(&self) -> bool {
        self.port.check().is_ok()
    }

    async fn close(&self) -> Result<()> {
        self.port.call(Operation::Close).await.map(drop)
    }
}

struct MemorySubscription {
    feed: Feed,
    end: Option<End>,
}

impl Subscription for MemorySubscription {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        let before = out.len();
        while self.end.is_none()
            && let Poll::Ready(parcel) = self.feed.poll_recv(cx)
        {
            match parcel {
                Some(Parcel::Deliveries(mut deliveries)) => out.append(&mut deliveries),
                Some(Parcel::End(end)) => self.end = Some(end),
                None => self.end = Some(End::Closed(Failure::CutConnection.error())),
            }
        }
        match &self.end {
            _ if out.len() > before => Poll::Ready(Ok(())),
            Some(end) => {
                // Like a real client, discard whatever still comes for this tag.
                self.feed.close();
                Poll::Ready(Err(end.clone()))
            }
            None => Poll::Pending,
        }
    }
}
