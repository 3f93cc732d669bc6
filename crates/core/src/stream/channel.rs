//! The backend that makes streams look like queues. All but consuming goes to the one it wraps.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Streams;
use super::line::Line;
use super::reader::{Place, Reader};
use super::source::Source;
use crate::amqp::{Binding, Exchange, Publication, Queue, QueueInfo};
use crate::backend::{
    Backend, BackendError, Channel, Connection, Endpoint, ErrorKind, Result, Settlement, Subscribe,
    Subscription, Tx,
};

/// Serves one container, whose place in each stream it keeps.
#[derive(Clone)]
pub(super) struct StreamBackend {
    inner: Arc<dyn Backend>,
    options: Arc<Streams>,
    places: Arc<Mutex<HashMap<String, Arc<Place>>>>,
}

impl StreamBackend {
    pub(super) fn new(inner: Arc<dyn Backend>, options: Streams) -> Self {
        Self { inner, options: Arc::new(options), places: Arc::default() }
    }

    fn note(&self, stream: &str, fault: &BackendError) {
        if let Some(place) = self.places.lock().get(stream) {
            place.note(fault, &self.options, stream);
        }
    }
}

#[async_trait]
impl Backend for StreamBackend {
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        let inner = self.inner.connect(endpoint).await?.into();
        Ok(Box::new(StreamConnection { inner, backend: self.clone(), endpoint: endpoint.clone() }))
    }
}

#[derive(Clone)]
struct StreamConnection {
    inner: Arc<dyn Connection>,
    backend: StreamBackend,
    endpoint: Endpoint,
}

#[async_trait]
impl Connection for StreamConnection {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        Ok(Box::new(StreamChannel {
            inner: self.inner.open_channel().await?,
            connection: self.clone(),
            prefetch: Mutex::new(NonZeroU16::MIN),
            last_tag: Arc::default(),
            readers: Mutex::default(),
            ending: Arc::default(),
        }))
    }

    fn channel_limit(&self) -> usize {
        // A feed over AMQP 0-9-1 takes a channel of its own, and so does its lookout.
        self.inner.channel_limit().div_ceil(3)
    }

    fn is_open(&self) -> bool {
        self.inner.is_open()
    }

    async fn update_secret(&self, secret: &str) -> Result<()> {
        self.inner.update_secret(secret).await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }
}

struct StreamChannel {
    inner: Box<dyn Channel>,
    connection: StreamConnection,
    prefetch: Mutex<NonZeroU16>,
    last_tag: Arc<AtomicU64>,
    readers: Mutex<Vec<Running>>,
    ending: Arc<Ending>,
}

struct Running {
    line: Arc<Line>,
    task: JoinHandle<Result<()>>,
}

/// The end of a channel, which the fault of any of its readers brings about.
#[derive(Default)]
struct Ending {
    cause: OnceLock<BackendError>,
    signal: CancellationToken,
}

impl Ending {
    fn end(&self, cause: &BackendError) {
        self.cause.get_or_init(|| cause.clone());
        self.signal.cancel();
    }

    fn close(&self) {
        self.end(&BackendError::new(ErrorKind::Channel, "the channel was closed"));
    }

    fn check(&self) -> Result<()> {
        self.cause.get().cloned().map_or(Ok(()), Err)
    }

    async fn ended(&self) -> BackendError {
        self.signal.cancelled().await;
        self.cause.wait().clone()
    }
}

impl StreamChannel {
    async fn read(&self, line: Arc<Line>) -> Result<()> {
        let StreamConnection { inner, backend, endpoint } = self.connection.clone();
        let (source, stream) = (Source { connection: inner, endpoint }, &*line.stream);
        let place = backend.places.lock().entry(stream.into()).or_default().clone();
        let opened = Reader::open(backend.options.clone(), source, line.clone(), place).await;
        let reader = opened.inspect_err(|fault| backend.note(stream, fault))?;
        let ending = self.ending.clone();
        let task =
            tokio::spawn(
                async move { reader.run(ending.ended(), |fault| ending.end(fault)).await },
            );
        let mut readers = self.readers.lock();
        readers.retain(|running| !running.task.is_finished());
        readers.push(Running { line, task });
        Ok(())
    }
}

#[async_trait]
impl Channel for StreamChannel {
    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()> {
        self.inner.declare_exchange(exchange).await
    }

    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo> {
        self.inner.declare_queue(queue).await
    }

    async fn bind(&self, binding: &Binding) -> Result<()> {
        self.inner.bind(binding).await
    }

    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        let info = self.inner.inspect_queue(name).await;
        info.inspect_err(|fault| self.connection.backend.note(name, fault))
    }

    async fn delete_queue(&self, name: &str) -> Result<()> {
        self.inner.delete_queue(name).await
    }

    async fn set_prefetch(&self, count: NonZeroU16, _global: bool) -> Result<()> {
        *self.prefetch.lock() = count;
        self.ending.check()
    }

    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>> {
        self.ending.check()?;
        let prefetch = *self.prefetch.lock();
        let tap = |line: &Arc<Line>| line.tap(&request.consumer_tag, prefetch);
        let continued = (self.readers.lock().iter())
            .filter(|running| *running.line.stream == request.queue)
            .find_map(|running| tap(&running.line));
        if let Some(continued) = continued {
            return Ok(Box::new(continued));
        }
        let line = Line::new(&request.queue, self.last_tag.clone());
        let first = tap(&line).expect("a new line is not retired");
        self.read(line).await?;
        Ok(Box::new(first))
    }

    async fn cancel(&self, consumer_tag: &str) -> Result<()> {
        for Running { line, .. } in self.readers.lock().iter() {
            line.update(|state| state.cancel(consumer_tag));
        }
        self.ending.check()
    }

    fn settle(&self, settlement: Settlement) -> Result<()> {
        self.ending.check()?;
        for Running { line, .. } in self.readers.lock().iter() {
            if let Some(offset) = line.settle(settlement) {
                tracing::warn!(stream = &*line.stream, offset, "passing over a rejected message");
            }
        }
        Ok(())
    }

    async fn publish(&self, batch: &[Publication]) -> Result<()> {
        self.inner.publish(batch).await
    }

    async fn transact(&self, _step: Tx) -> Result<()> {
        let text = "an offset cannot be part of a transaction; read the stream without one";
        Err(BackendError::new(ErrorKind::PreconditionFailed, text))
    }

    fn is_open(&self) -> bool {
        // Readers have channels or connections of their own.
        self.ending.check().is_ok() && (self.inner.is_open() || !self.readers.lock().is_empty())
    }

    async fn close(&self) -> Result<()> {
        let mut result = self.ending.check();
        self.ending.close();
        let readers = std::mem::take(&mut *self.readers.lock());
        for Running { task, .. } in readers {
            let panicked = |error| Err(BackendError::new(ErrorKind::Channel, format!("{error}")));
            result = result.and(task.await.unwrap_or_else(panicked));
        }
        // Nothing that was settled went this way.
        self.inner.close().await.ok();
        result
    }
}

impl Drop for StreamChannel {
    fn drop(&mut self) {
        self.ending.close();
    }
}
