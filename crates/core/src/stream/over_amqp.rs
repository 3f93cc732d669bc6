//! Reading a stream as a queue, over AMQP 0-9-1.

use std::collections::VecDeque;
use std::fmt;
use std::future::{pending, poll_fn};
use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::protocol::{Chunk, Feed, Fetched, Request};
use super::{OFFSET, OffsetStore, Start};
use crate::amqp::Value;
use crate::backend::{
    BackendError, Channel, Connection, Delivery, End, ErrorKind, Result, Settlement, Subscribe,
    Subscription,
};

const PREFETCH: NonZeroU16 = NonZeroU16::new(500).unwrap();

/// The [`Feed`] that is used when no protocol is given. It has a channel of its own, on which an
/// ack means no more than "send another".
pub struct AmqpFeed {
    connection: Arc<dyn Connection>,
    stream: String,
    source: Option<Source>,
}

struct Source {
    channel: Box<dyn Channel>,
    subscription: Box<dyn Subscription>,
    chunks: VecDeque<Run>,
    last_unacked: Option<u64>,
}

struct Run {
    first: u64,
    messages: Vec<Arc<dyn Delivery>>,
}

impl Chunk for Run {
    fn offsets(&self) -> Range<u64> {
        self.first..self.first + self.messages.len() as u64
    }

    fn message(&self, index: usize) -> &dyn Delivery {
        &*self.messages[index]
    }
}

impl AmqpFeed {
    /// A feed that does nothing until it is started.
    pub fn new(request: Request<'_>) -> Self {
        Self { connection: request.connection.clone(), stream: request.stream.into(), source: None }
    }

    async fn subscribe(&mut self, start: Start, prefetch: NonZeroU16) -> Result<Source> {
        let channel = self.connection.open_channel().await?;
        channel.set_prefetch(prefetch, false).await?;
        let mut request = Subscribe::new(&self.stream, "leveret-stream");
        request.arguments.insert(OFFSET.into(), argument(start));
        let subscription = channel.subscribe(&request).await?;
        Ok(Source { channel, subscription, chunks: VecDeque::new(), last_unacked: None })
    }
}

#[async_trait]
impl Feed for AmqpFeed {
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>> {
        None
    }

    async fn start(&mut self, start: Start) -> Result<()> {
        self.source = Some(self.subscribe(start, PREFETCH).await?);
        Ok(())
    }

    async fn next(&mut self, mut room: BoxFuture<'_, ()>) -> Result<Fetched> {
        let Some(source) = &mut self.source else { return pending().await };
        let mut deliveries = Vec::new();
        loop {
            if let Some(run) = source.chunks.pop_front() {
                return Ok(Fetched::Chunk(Arc::new(run)));
            }
            let polled = poll_fn(|cx| source.subscription.poll_deliveries(cx, &mut deliveries));
            tokio::select! {
                biased;
                () = &mut room, if source.last_unacked.is_some() => {
                    let acked = source.last_unacked.take().map(Settlement::AckUpTo);
                    acked.map_or(Ok(()), |ack| source.channel.settle(ack))?;
                }
                polled = polled => match polled {
                    Ok(()) => source.cut(&mut deliveries, &self.stream)?,
                    Err(End::Closed(cause)) => return Err(cause),
                    Err(_) => {
                        let text = format!("the stream {:?} was deleted", self.stream);
                        return Err(BackendError::new(ErrorKind::NotFound, text));
                    }
                },
            }
        }
    }

    /// AMQP 0-9-1 cannot ask for that, so this reads the oldest message.
    async fn oldest(&mut self) -> Result<Option<u64>> {
        let mut source = self.subscribe(Start::First, NonZeroU16::MIN).await?;
        let mut deliveries = Vec::new();
        poll_fn(|cx| source.subscription.poll_deliveries(cx, &mut deliveries)).await.ok();
        source.cut(&mut deliveries, &self.stream)?;
        source.channel.close().await?;
        Ok(source.chunks.front().map(|run| run.first))
    }

    async fn step_down(&mut self, _: Start) -> Result<()> {
        self.close().await;
        Ok(())
    }

    async fn close(&mut self) {
        if let Some(source) = self.source.take() {
            source.channel.close().await.ok();
        }
    }
}

impl Source {
    /// Cuts deliveries into chunks at each gap in their offsets.
    fn cut(&mut self, deliveries: &mut Vec<Arc<dyn Delivery>>, stream: &str) -> Result<()> {
        for delivery in deliveries.drain(..) {
            let offset = delivery.header(OFFSET).and_then(|n| n.as_i64()?.try_into().ok());
            let offset = offset.ok_or_else(|| {
                let text = format!("{stream:?} is not a stream; declare it with `Queue::stream`");
                BackendError::new(ErrorKind::PreconditionFailed, text)
            })?;
            self.last_unacked = Some(delivery.tag());
            match self.chunks.back_mut().filter(|run| run.offsets().end == offset) {
                Some(run) => run.messages.push(delivery),
                None => self.chunks.push_back(Run { first: offset, messages: vec![delivery] }),
            }
        }
        Ok(())
    }
}

fn argument(start: Start) -> Value {
    match start {
        Start::First => "first".into(),
        Start::Last => "last".into(),
        Start::Next => "next".into(),
        Start::Offset(offset) => offset.try_into().unwrap_or(i64::MAX).into(),
        Start::Time(time) => {
            Value::Timestamp(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
        }
    }
}

impl fmt::Debug for AmqpFeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AmqpFeed").field("stream", &self.stream).finish_non_exhaustive()
    }
}
