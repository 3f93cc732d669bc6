//! One subscription: its credit, its turns in a group, and the watch on its connection.

use std::collections::HashMap;
use std::future::pending;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;
use leveret_core::backend::{BackendError, ErrorKind, Result, async_trait};
use leveret_core::stream::protocol::{Feed, Fetched, Request};
use leveret_core::stream::{OffsetStore, Start};
use parking_lot::Mutex;
use rabbitmq_stream_client::error::ClientError;
use rabbitmq_stream_client::types::{MessageResult, OffsetSpecification, ResponseKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::Native;
use crate::convert::NativeChunk;
use crate::link::{BrokerOffsets, Link, classify, refusal};

/// Each connection has one subscription.
const ID: u8 = 1;
/// The client never frees a connection's socket, so a hopeless attempt is not repeated sooner.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(300);

/// The streams whose next chunk the client could not decode, and when that was.
pub(crate) type Unreadable = Mutex<HashMap<String, Instant>>;

pub(crate) struct NativeFeed {
    native: Native,
    stream: String,
    link: Arc<Link>,
    frames: mpsc::UnboundedReceiver<MessageResult>,
    properties: HashMap<String, String>,
    /// The broker's question about this consumer's turn, until it is answered.
    update: Option<u32>,
    active: bool,
    /// The client hands over each frame on a task of its own, so chunks stay in order only if
    /// one is asked for at a time.
    owes_credit: bool,
    next_probe: Instant,
}

impl NativeFeed {
    pub(crate) async fn open(native: &Native, request: Request<'_>) -> Result<Self> {
        let stream = request.stream;
        if native.unreadable.lock().get(stream).is_some_and(|at| at.elapsed() < UNREADABLE_PAUSE) {
            return Err(unreadable(stream));
        }
        let link = Arc::new(native.dial_leader(request.endpoint, stream).await?);
        let (sender, frames) = mpsc::unbounded_channel();
        let forward = move |frame| {
            sender.send(frame).ok();
            std::future::ready(Ok(()))
        };
        link.client.set_handler(forward).await;
        let mut properties = HashMap::new();
        if let Some(group) = request.group {
            properties.insert("single-active-consumer".into(), "true".into());
            properties.insert("name".into(), group.into());
            properties
                .extend(request.super_stream.map(|name| ("super-stream".into(), name.into())));
        }
        native.customizers.iter().for_each(|customize| customize(stream, &mut properties));
        let mut feed = Self {
            native: native.clone(),
            stream: stream.into(),
            next_probe: Instant::now() + link.heartbeat,
            link,
            frames,
            properties,
            update: None,
            active: false,
            owes_credit: false,
        };
        if request.group.is_some() {
            feed.subscribe(OffsetSpecification::Next).await?;
        }
        Ok(feed)
    }

    /// Subscribes without credit, so that no chunk can come in the way of the next few calls.
    async fn subscribe(&mut self, at: OffsetSpecification) -> Result<()> {
        let Self { link, stream, properties, .. } = self;
        let answer =
            link.call(link.client.subscribe(ID, stream, at, 0, mem::take(properties))).await?;
        self.owes_credit = true;
        if answer.is_ok() { Ok(()) } else { Err(refusal(answer.code())) }
    }

    async fn answer(&mut self, update: u32, at: OffsetSpecification) -> Result<()> {
        // The client waits for an answer to this answer, and none comes. The probe goes behind it.
        let answering = async {
            self.link.client.consumer_update(update, at).await.ok();
            pending().await
        };
        tokio::select! {
            biased;
            never = answering => never,
            probed = self.probe() => probed,
        }
    }

    /// Checks that the stream is there, and that the client still reads its socket.
    async fn probe(&self) -> Result<()> {
        self.link.leader(&self.stream).await.map(drop)
    }

    async fn give_credit(&mut self) -> Result<()> {
        self.owes_credit = false;
        self.link.call(self.link.client.credit(ID, 1)).await
    }

    async fn interpret(&mut self, frame: MessageResult) -> Result<Option<Fetched>> {
        let lost = || BackendError::new(ErrorKind::Connection, "the stream connection was lost");
        let frame = frame.ok_or_else(lost)?.map_err(|error| match error {
            // The client cannot decode the frame with which the broker closes a connection.
            ClientError::Protocol(_) => BackendError::new(
                ErrorKind::Connection,
                format!("the stream connection ended on a frame that cannot be read: {error}"),
            ),
            _ => classify(error),
        })?;
        Ok(match frame.kind() {
            ResponseKind::Deliver(chunk) => {
                self.owes_credit = true;
                let (first, converter) =
                    (chunk.chunk_first_offset, self.native.converter.as_deref());
                let convert = || NativeChunk::new(first, chunk.messages, converter);
                self.active.then(|| Fetched::Chunk(Arc::new(convert())))
            }
            ResponseKind::ConsumerUpdate(update) => {
                (self.update, self.active) = (Some(update.get_correlation_id()), false);
                Some(if update.is_active() == 0 { Fetched::Inactive } else { Fetched::Active })
            }
            ResponseKind::MetadataUpdate(_) => {
                self.probe().await?;
                let text =
                    format!("the stream {:?} was deleted, or its leader changed", self.stream);
                return Err(BackendError::new(ErrorKind::Channel, text));
            }
            _ => None,
        })
    }
}

#[async_trait]
impl Feed for NativeFeed {
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>> {
        Some(Arc::new(BrokerOffsets(self.link.clone())))
    }

    async fn start(&mut self, start: Start) -> Result<()> {
        match self.update.take() {
            Some(update) => self.answer(update, specification(start)).await?,
            None => self.subscribe(specification(start)).await?,
        }
        self.active = true;
        if !self.owes_credit {
            return Ok(());
        }
        // A chunk that the client cannot decode ends its reading task without a word. If the
        // connection falls silent with the very first one, that is the cause.
        self.give_credit().await?;
        let heard = tokio::time::timeout(self.link.heartbeat, self.probe()).await;
        heard.unwrap_or_else(|_| {
            self.native.unreadable.lock().insert(self.stream.clone(), Instant::now());
            Err(unreadable(&self.stream))
        })
    }

    async fn next(&mut self, mut room: BoxFuture<'_, ()>) -> Result<Fetched> {
        loop {
            tokio::select! {
                biased;
                () = &mut room, if self.owes_credit && self.active => {
                    room = Box::pin(std::future::ready(()));
                    self.give_credit().await?;
                }
                frame = self.frames.recv() => {
                    self.next_probe = Instant::now() + self.link.heartbeat;
                    if let Some(fetched) = self.interpret(frame.flatten()).await? {
                        return Ok(fetched);
                    }
                }
                () = sleep_until(self.next_probe) => {
                    self.probe().await?;
                    self.next_probe = Instant::now() + self.link.heartbeat;
                }
            }
        }
    }

    async fn step_down(&mut self) -> Result<()> {
        let Some(update) = self.update.take() else { return Ok(()) };
        self.answer(update, OffsetSpecification::Next).await
    }

    async fn close(&mut self) {
        self.link.close().await;
    }
}

fn unreadable(stream: &str) -> BackendError {
    let text = format!(
        "the stream client cannot decode the next chunk of {stream:?}, as happens when it was \
         written with sub-entry batching; turn that off in the producer, or read over AMQP 0-9-1 \
         by leaving out `protocol`"
    );
    BackendError::new(ErrorKind::PreconditionFailed, text)
}

fn specification(start: Start) -> OffsetSpecification {
    match start {
        Start::First => OffsetSpecification::First,
        Start::Last => OffsetSpecification::Last,
        Start::Next => OffsetSpecification::Next,
        Start::Offset(offset) => OffsetSpecification::Offset(offset),
        Start::Time(time) => {
            let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            OffsetSpecification::Timestamp(millis.try_into().unwrap_or(i64::MAX))
        }
        other => {
            unreachable!("{other:?} is newer than this crate, which shares the core's version")
        }
    }
}
