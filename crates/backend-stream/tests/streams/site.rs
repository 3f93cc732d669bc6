//! A broker, a way to read its streams, and a record of what handlers saw.

use std::collections::HashMap;
use std::env;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leveret::amqp::{Publication, Queue};
use leveret::stream::{OffsetStore, Start, StoreError, Streams};
use leveret::testkit::MemoryBroker;
use leveret::{
    Broker, Client, Condition, Container, ContainerBuilder, HealthState, Message, async_trait,
};
use leveret_rig::{Node, Proxy};
use leveret_stream::Native;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Site {
    /// For the test's own calls, which no cut in a proxy reaches.
    pub(crate) broker: Broker,
    reader: Broker,
    /// A name that no other test uses.
    pub(crate) stream: String,
    native: Option<Native>,
    offsets: Offsets,
    wire: Wire,
}

enum Wire {
    Memory(MemoryBroker),
    Proxy(Proxy),
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("set {name}, or run cargo xtask ci"))
}

pub(crate) fn url() -> String {
    variable("LEVERET_TEST_URL")
}

pub(crate) fn stream_address() -> SocketAddr {
    variable("LEVERET_TEST_STREAM_ADDRESS").parse().unwrap()
}

impl Site {
    pub(crate) fn memory() -> Self {
        let memory = MemoryBroker::new();
        Self::new(Broker::with_backend(memory.clone()), Some(Native::new()), Wire::Memory(memory))
    }

    pub(crate) fn native() -> Self {
        Self::native_at(&url(), stream_address())
    }

    pub(crate) fn on(node: &Node) -> Self {
        Self::native_at(&node.url(), node.stream_address())
    }

    fn native_at(url: &str, address: SocketAddr) -> Self {
        let proxy = Proxy::start(address).unwrap();
        let broker = Broker::new(format!("{url}?heartbeat=3")).unwrap();
        Self::new(broker, Some(Native::new().port(proxy.address().port())), Wire::Proxy(proxy))
    }

    pub(crate) fn lapin() -> Self {
        Self::over_amqp(Client::Lapin)
    }

    pub(crate) fn amqprs() -> Self {
        Self::over_amqp(Client::Amqprs)
    }

    fn over_amqp(client: Client) -> Self {
        let address = url().split(['@', '/']).find_map(|part| part.parse().ok()).unwrap();
        let proxy = Proxy::start(address).unwrap();
        let broker = Broker::builder(proxy.url()).backend(client).build().unwrap();
        Self { broker: Broker::new(url()).unwrap(), ..Self::new(broker, None, Wire::Proxy(proxy)) }
    }

    fn new(broker: Broker, native: Option<Native>, wire: Wire) -> Self {
        let stream = format!("stream{:x}", fastrand::u64(..));
        Self { reader: broker.clone(), broker, stream, native, offsets: Offsets::default(), wire }
    }

    pub(crate) fn proxy(&self) -> &Proxy {
        let Wire::Proxy(proxy) = &self.wire else { panic!("the in-memory broker has no proxy") };
        proxy
    }

    /// Cuts the connections on which streams are read.
    pub(crate) fn cut(&self) {
        match &self.wire {
            Wire::Memory(memory) => memory.cut_connections(),
            Wire::Proxy(proxy) => proxy.cut(),
        }
    }

    pub(crate) fn unnamed(&self) -> Streams {
        let streams = self.reader.streams().start_at(Start::First);
        self.native.iter().cloned().fold(streams, Streams::protocol)
    }

    pub(crate) fn named(&self) -> Streams {
        match self.native {
            Some(_) => self.unnamed().name("tests"),
            None => self.unnamed().name("tests").offset_store(self.offsets.clone()),
        }
    }

    /// Deletes the stream and writes a new one. Not on the channel that wrote the old one: RabbitMQ
    /// may still hold that stream's writer there, and confirm what it could not give to it.
    pub(crate) async fn remake(&mut self, numbers: Range<u64>) {
        self.broker.delete_queue(&self.stream).await.unwrap();
        if let Wire::Proxy(_) = self.wire {
            self.broker = Broker::new(url()).unwrap();
        }
        self.write(numbers).await;
    }

    /// Declares the stream, and writes a message for each number.
    pub(crate) async fn write(&self, numbers: Range<u64>) {
        self.broker.declare(Queue::stream(&self.stream)).await.unwrap();
        let message = |n: u64| Publication::to_queue(&self.stream).body(n.to_string());
        self.broker.publish_all(&numbers.map(message).collect::<Vec<_>>()).await.unwrap();
    }

    pub(crate) async fn watch(&self, streams: Streams) -> (Container, Seen<u64>) {
        let seen = Seen::new();
        (seen.record(streams.read(&self.stream), number).await, seen)
    }
}

pub(crate) fn number(message: &Message) -> u64 {
    str::from_utf8(message.body()).unwrap().parse().unwrap()
}

/// Waits until the container is recovering for a cause that contains `text`.
pub(crate) async fn recovering(container: &Container, text: &str) {
    let mut health = container.watch_health();
    let troubled = health.wait_for(|health| {
        let Condition { state, cause, .. } = &health.overall;
        *state == HealthState::Recovering && cause.as_ref().is_some_and(|it| it.contains(text))
    });
    let found = timeout(PATIENCE, troubled).await.is_ok();
    assert!(found, "waited for {text:?}: {:?}", container.health());
}

#[derive(Clone)]
pub(crate) struct Seen<T>(watch::Sender<Vec<T>>);

impl<T: Clone + Debug + Send + Sync + 'static> Seen<T> {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::new(Vec::new()))
    }

    pub(crate) fn push(&self, item: T) {
        self.0.send_modify(|seen| seen.push(item));
    }

    pub(crate) async fn record(
        &self,
        container: ContainerBuilder,
        look: impl Fn(&Message) -> T + Clone + Send + Sync + 'static,
    ) -> Container {
        let seen = self.clone();
        let handler = move |message: Message| {
            seen.push(look(&message));
            async {}
        };
        container.start(handler).await.unwrap()
    }

    pub(crate) async fn until(&self, mut reached: impl FnMut(&[T]) -> bool) -> Vec<T> {
        let mut changes = self.0.subscribe();
        let in_time = timeout(PATIENCE, changes.wait_for(|seen| reached(seen))).await.is_ok();
        let seen = self.0.borrow().clone();
        assert!(in_time, "saw only {}, the last being {:?}", seen.len(), seen.last());
        seen
    }

    pub(crate) async fn count(&self, count: usize) -> Vec<T> {
        self.until(|seen| seen.len() >= count).await
    }
}

impl Seen<u64> {
    /// Asserts that exactly these numbers come, once each and in order.
    pub(crate) async fn are(&self, numbers: Range<u64>) {
        let expected: Vec<_> = numbers.collect();
        assert_eq!(self.count(expected.len()).await, expected);
    }

    /// Asserts that these numbers come in order, apart from repeats.
    pub(crate) async fn are_at_first(&self, numbers: Range<u64>) {
        let mut seen = self.until(|seen| seen.last() == Some(&(numbers.end - 1))).await;
        let mut known = std::collections::HashSet::new();
        seen.retain(|number| known.insert(*number));
        assert_eq!(seen, numbers.collect::<Vec<_>>());
    }
}

/// A user's own store.
#[derive(Clone, Default)]
struct Offsets(Arc<Mutex<HashMap<String, u64>>>);

#[async_trait]
impl OffsetStore for Offsets {
    async fn load(&self, _: &str, stream: &str) -> Result<Option<u64>, StoreError> {
        Ok(self.0.lock().get(stream).copied())
    }

    async fn store(&self, _: &str, stream: &str, offset: u64) -> Result<(), StoreError> {
        self.0.lock().insert(stream.into(), offset);
        Ok(())
    }
}
