//! What the contract suite cannot reach: faults, versions, time and fates.

mod chaos;
mod fates;
mod faults;
mod queues;
mod routing;
mod time;
mod versions;

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leveret_core::amqp::{Publication, Queue};
use leveret_core::backend::{
    Backend, Channel, Connection, Delivery, End, ErrorKind, Result, Subscribe, Subscription,
};
use leveret_testkit::{MemoryBroker, MessageId, Version};

const MS: Duration = Duration::from_millis(1);
const MINUTE: Duration = Duration::from_secs(60);

/// A broker with one queue.
fn broker(queue: Queue) -> MemoryBroker {
    broker_of(Version::default(), queue)
}

fn broker_of(version: Version, queue: Queue) -> MemoryBroker {
    let rabbit = MemoryBroker::with_version(version);
    rabbit.declare(queue);
    rabbit
}

/// Makes `queue` dead-letter into the queue `to`.
fn dying_into(queue: Queue, to: &str) -> Queue {
    queue.argument("x-dead-letter-exchange", "").argument("x-dead-letter-routing-key", to)
}

/// A message for the queue `q`.
fn message(body: impl Into<String>) -> Publication {
    Publication::to_queue("q").body(body.into())
}

/// Publishes one message to `q` for each letter.
fn fill(rabbit: &MemoryBroker, letters: &str) -> Vec<MessageId> {
    letters.chars().map(|letter| rabbit.publish(message(letter))).collect()
}

/// The bodies that wait in `queue`, joined.
fn waiting(rabbit: &MemoryBroker, queue: &str) -> String {
    rabbit.messages(queue).iter().map(|message| str::from_utf8(&message.body).unwrap()).collect()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, kind: ErrorKind, text: &str) {
    let error = result.err().expect("the call succeeded");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

async fn connect(rabbit: &MemoryBroker) -> Result<Box<dyn Connection>> {
    rabbit.connect(&"amqp://localhost".parse().unwrap()).await
}

/// A channel on a connection of its own.
struct Client {
    channel: Box<dyn Channel>,
    connection: Box<dyn Connection>,
}

impl Deref for Client {
    type Target = dyn Channel;

    fn deref(&self) -> &Self::Target {
        &*self.channel
    }
}

impl Client {
    async fn of(rabbit: &MemoryBroker) -> Self {
        let connection = connect(rabbit).await.unwrap();
        Self { channel: connection.open_channel().await.unwrap(), connection }
    }

    /// A new client that consumes `q`.
    async fn consuming(rabbit: &MemoryBroker, prefetch: u16) -> (Self, Reader) {
        let client = Self::of(rabbit).await;
        client.prefetch(prefetch, false).await;
        let reader = client.read(Subscribe::new("q", "tag")).await;
        (client, reader)
    }

    async fn prefetch(&self, count: u16, global: bool) {
        self.set_prefetch(count.try_into().unwrap(), global).await.unwrap();
    }

    async fn read(&self, request: Subscribe) -> Reader {
        Reader(self.subscribe(&request).await.unwrap())
    }
}

struct Reader(Box<dyn Subscription>);

impl Reader {
    async fn next(&mut self) -> Result<Vec<Arc<dyn Delivery>>, End> {
        let mut out = Vec::new();
        std::future::poll_fn(|cx| self.0.poll_deliveries(cx, &mut out)).await.map(|()| out)
    }

    /// The bodies that have arrived since the last look, joined.
    fn arrived(&mut self) -> String {
        let mut out = Vec::new();
        let polled = self.0.poll_deliveries(&mut Context::from_waker(Waker::noop()), &mut out);
        assert!(!matches!(polled, Poll::Ready(Err(_))), "{polled:?}");
        out.iter().map(|delivery| str::from_utf8(delivery.body()).unwrap()).collect()
    }

    /// Skips all deliveries.
    async fn end(&mut self) -> End {
        loop {
            if let Err(end) = self.next().await {
                return end;
            }
        }
    }

    async fn closed(&mut self) -> Result<()> {
        match self.end().await {
            End::Closed(why) => Err(why),
            end => panic!("{end:?}"),
        }
    }
}
