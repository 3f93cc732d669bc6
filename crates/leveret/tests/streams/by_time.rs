//! A start by time, at which the broker may pass over a chunk.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use futures_util::future::BoxFuture;
use leveret::backend::{self, Endpoint};
use leveret::stream::protocol::{Feed, Fetched, Protocol, Request};
use leveret::stream::{OffsetStore, Start};
use leveret::testkit::MemoryBroker;
use leveret::{Broker, Message, async_trait};
use tokio::time::sleep;

use crate::{Lab, SECOND};

/// Takes its first start for the stream's end, as RabbitMQ does with one by time that crosses a write.
struct Hasty<T>(T, Arc<AtomicBool>);

#[async_trait]
impl Protocol for Hasty<MemoryBroker> {
    async fn open(&self, request: Request<'_>) -> backend::Result<Box<dyn Feed>> {
        Ok(Box::new(Hasty(self.0.open(request).await?, self.1.clone())))
    }

    async fn partitions(&self, _: &Endpoint, _: &str) -> backend::Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl Feed for Hasty<Box<dyn Feed>> {
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>> {
        None
    }

    async fn start(&mut self, start: Start) -> backend::Result<()> {
        self.0.start(if self.1.swap(true, Relaxed) { start } else { Start::Next }).await
    }

    async fn next(&mut self, room: BoxFuture<'_, ()>) -> backend::Result<Fetched> {
        self.0.next(room).await
    }

    async fn step_down(&mut self, resume: Start) -> backend::Result<()> {
        self.0.step_down(resume).await
    }

    async fn close(&mut self) {
        self.0.close().await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_start_by_time_passes_over_is_read_whether_or_not_more_follows() {
    for later in [0, 2] {
        let lab = Lab::new();
        lab.after(3).await;
        let (hasty, (seen, mut offsets)) =
            (Hasty(lab.0.clone(), Arc::default()), tokio::sync::mpsc::unbounded_channel());
        // The stand-in would take the place of any other protocol.
        let broker = Broker::with_backend(Plain(lab.0.clone()));
        let streams = broker.streams().protocol(hasty).start_at(Start::Time(UNIX_EPOCH));
        let handler = move |message: Message| std::future::ready(_ = seen.send(message.offset()));
        let container = streams.read("events").start(handler).await.unwrap();
        lab.after(later).await;
        sleep(10 * SECOND).await;
        container.stop().await.unwrap();
        let offsets = Vec::from_iter(std::iter::from_fn(|| offsets.try_recv().ok()?));
        assert_eq!(offsets, Vec::from_iter(0..3 + later as u64));
    }
}

struct Plain(MemoryBroker);

#[async_trait]
impl backend::Backend for Plain {
    fn name(&self) -> &'static str {
        "plain"
    }

    async fn connect(&self, endpoint: &Endpoint) -> backend::Result<Box<dyn backend::Connection>> {
        self.0.connect(endpoint).await
    }
}
