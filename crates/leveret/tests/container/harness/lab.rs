//! One test's broker: setting it up, looking into it and breaking it.

use std::net::ToSocketAddrs;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use leveret::amqp::{Declaration, Publication, Queue, QueueInfo};
use leveret::backend::Endpoint;
use leveret::testkit::MemoryBroker;
use leveret::{BlockingQueueConsumer, Broker, BrokerBuilder, Client, Container, ContainerBuilder};
use leveret_rig::Proxy;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::wait::until;
use super::{logs, secs};

/// A message for `queue` whose body is `number`, which is also JSON.
pub(crate) fn numbered(queue: &str, number: usize) -> Publication {
    Publication::to_queue(queue).body(number.to_string())
}

/// The number that `body` begins with, or `usize::MAX`.
pub(crate) fn number(body: &[u8]) -> usize {
    let digits = body.iter().take_while(|byte| byte.is_ascii_digit()).count();
    String::from_utf8_lossy(&body[..digits]).parse().unwrap_or(usize::MAX)
}

/// The [`number`] of each message.
pub(crate) fn numbers(messages: &[Publication]) -> Vec<usize> {
    messages.iter().map(|message| number(&message.body)).collect()
}

/// Runs a test, and deletes its queues whether or not it passes.
pub(crate) async fn run(lab: Lab, test: impl AsyncFnOnce(&Lab)) {
    logs::install();
    let limit = if lab.client().is_some() { secs(300) } else { secs(24 * 60 * 60) };
    let ran = AssertUnwindSafe(timeout(limit, test(&lab))).catch_unwind().await;
    match &lab.site {
        Site::Memory(memory) => assert_eq!(memory.violations(), [""; 0]),
        Site::RabbitMq { proxy, operator, .. } => {
            proxy.refuse();
            proxy.cut();
            let names = std::mem::take(&mut *lab.names.lock());
            for queue in names.into_iter().flat_map(|name| [format!("{name}.parked"), name]) {
                operator.delete_queue(&queue).await.ok();
            }
        }
    }
    ran.unwrap_or_else(|panic| resume_unwind(panic)).expect("the test hangs");
}

/// A broker for one test. Its own methods go past the faults that it causes.
pub(crate) struct Lab {
    /// For the code under test.
    pub(crate) broker: Broker,
    site: Site,
    prefix: String,
    names: Mutex<Vec<String>>,
}

enum Site {
    Memory(MemoryBroker),
    RabbitMq { client: Client, url: String, proxy: Proxy, operator: Broker },
}

/// Setting up.
impl Lab {
    pub(crate) fn in_memory() -> Self {
        Self::with_memory(MemoryBroker::new())
    }

    pub(crate) fn with_memory(memory: MemoryBroker) -> Self {
        Self::new(Broker::with_backend(memory.clone()), Site::Memory(memory), "test".into())
    }

    /// On the RabbitMQ that `LEVERET_TEST_URL` names.
    pub(crate) fn on_rabbitmq(client: Client) -> Self {
        let url = std::env::var("LEVERET_TEST_URL");
        Self::at(client, &url.expect("LEVERET_TEST_URL should be the URL of a RabbitMQ"))
    }

    pub(crate) fn at(client: Client, url: &str) -> Self {
        let endpoint: Endpoint = url.parse().unwrap();
        let server = format!("{}:{}", endpoint.host, endpoint.port);
        let proxy = Proxy::start(server.to_socket_addrs().unwrap().next().unwrap()).unwrap();
        let operator = Broker::builder(url).backend(client).build().unwrap();
        let url = url.replace(&server, &proxy.address().to_string());
        assert!(url.contains(&proxy.address().to_string()), "the URL should name its port");
        let broker = Broker::builder(&url).backend(client).build().unwrap();
        let prefix = format!("leveret.test.{:x}", fastrand::u64(..));
        Self::new(broker, Site::RabbitMq { client, url, proxy, operator }, prefix)
    }

    fn new(broker: Broker, site: Site, prefix: String) -> Self {
        Self { broker, site, prefix, names: Mutex::default() }
    }

    /// The URL behind [`Lab::broker`].
    pub(crate) fn url(&self) -> &str {
        match &self.site {
            Site::Memory(_) => "amqp://guest:guest@localhost",
            Site::RabbitMq { url, .. } => url,
        }
    }

    /// Begins another broker on this test's backend, with connections of its own.
    pub(crate) fn broker_at(&self, url: &str) -> BrokerBuilder {
        match &self.site {
            Site::Memory(memory) => Broker::builder(url).custom_backend(memory.clone()),
            Site::RabbitMq { client, .. } => Broker::builder(url).backend(*client),
        }
    }

    pub(crate) fn container(&self, queue: &str) -> ContainerBuilder {
        Container::builder(&self.broker).queue(queue)
    }

    /// A container as another process would have it.
    pub(crate) fn container_elsewhere(&self, queue: &str) -> ContainerBuilder {
        Container::builder(&self.broker_at(self.url()).build().unwrap()).queue(queue)
    }

    /// A new name. A queue of that name, and its parking queue, are deleted after the test.
    pub(crate) fn name(&self) -> String {
        let mut names = self.names.lock();
        let name = format!("{}.{}", self.prefix, names.len());
        names.push(name.clone());
        name
    }

    /// Declares the queue that `describe` makes of a new name, as `Queue::quorum` does.
    pub(crate) async fn queue(&self, describe: impl FnOnce(String) -> Queue) -> String {
        let name = self.name();
        self.declare(describe(name.clone())).await;
        name
    }

    /// A new classic queue with the messages from 0 to below `count`.
    pub(crate) async fn filled(&self, count: usize) -> String {
        let queue = self.queue(Queue::durable).await;
        self.fill(&queue, 0..count).await;
        queue
    }

    /// A new queue, and the one that its dead letters go to.
    pub(crate) async fn dead_lettering(&self) -> (String, String) {
        let dead = self.queue(Queue::durable).await;
        let queue = self.queue(|name| {
            Queue::durable(name)
                .argument("x-dead-letter-exchange", "")
                .argument("x-dead-letter-routing-key", &*dead)
        });
        (queue.await, dead)
    }

    pub(crate) async fn declare(&self, declaration: impl Into<Declaration>) {
        match &self.site {
            Site::Memory(memory) => memory.declare(declaration),
            Site::RabbitMq { operator, .. } => _ = operator.declare(declaration).await.unwrap(),
        }
    }

    /// Publishes [`numbered`] messages.
    pub(crate) async fn fill(&self, queue: &str, numbers: impl IntoIterator<Item = usize>) {
        self.publish(numbers.into_iter().map(|number| numbered(queue, number))).await;
    }

    pub(crate) async fn publish(&self, messages: impl IntoIterator<Item = Publication>) {
        match &self.site {
            Site::Memory(memory) => messages.into_iter().for_each(|m| _ = memory.publish(m)),
            Site::RabbitMq { operator, .. } => {
                operator.publish_all(&Vec::from_iter(messages)).await.unwrap();
            }
        }
    }
}

/// Looking.
impl Lab {
    /// `None` in memory.
    pub(crate) fn client(&self) -> Option<Client> {
        match &self.site {
            Site::Memory(_) => None,
            Site::RabbitMq { client, .. } => Some(*client),
        }
    }

    pub(crate) fn memory(&self) -> &MemoryBroker {
        match &self.site {
            Site::Memory(memory) => memory,
            Site::RabbitMq { .. } => panic!("this test belongs in `in_memory!`"),
        }
    }

    pub(crate) fn proxy(&self) -> &Proxy {
        match &self.site {
            Site::Memory(_) => panic!("this test belongs in `on_rabbitmq!`"),
            Site::RabbitMq { proxy, .. } => proxy,
        }
    }

    /// `None` if there is no such queue.
    pub(crate) async fn inspect(&self, queue: &str) -> Option<QueueInfo> {
        match &self.site {
            Site::Memory(memory) => memory.has_queue(queue).then(|| {
                let status = memory.queue(queue);
                let (ready, consumers) = (status.ready as u32, status.consumers.len() as u32);
                QueueInfo::new(queue, ready, consumers)
            }),
            Site::RabbitMq { operator, .. } => operator.inspect_queue(queue).await.unwrap(),
        }
    }

    /// Waits until `queue` has exactly `count` messages that no consumer holds.
    #[track_caller]
    pub(crate) fn wait_ready(&self, queue: &str, count: usize) -> impl Future<Output = ()> {
        self.wait_queue(queue, move |info| info.ready as usize == count)
    }

    /// Waits until `queue` has exactly `count` consumers.
    #[track_caller]
    pub(crate) fn wait_consumers(&self, queue: &str, count: usize) -> impl Future<Output = ()> {
        self.wait_queue(queue, move |info| info.consumers as usize == count)
    }

    #[track_caller]
    fn wait_queue(
        &self,
        queue: &str,
        holds: impl Fn(&QueueInfo) -> bool,
    ) -> impl Future<Output = ()> {
        until(async move || match self.inspect(queue).await {
            Some(info) if holds(&info) => Ok(()),
            other => Err(format!("{queue:?} is {other:?}")),
        })
    }

    /// Waits until `queue` holds exactly `count` messages, and gives them. They stay there.
    pub(crate) async fn read(&self, queue: &str, count: usize) -> Vec<Publication> {
        self.wait_ready(queue, count).await;
        let operator = match &self.site {
            Site::Memory(memory) => return memory.messages(queue),
            Site::RabbitMq { operator, .. } => operator,
        };
        let mut reader = BlockingQueueConsumer::start(operator, [queue], u16::MAX).await.unwrap();
        let mut held = Vec::new();
        while held.len() < count {
            held.push(reader.next_message(secs(60)).await.unwrap().expect("a message"));
        }
        reader.close().await.unwrap();
        held.iter().map(|(message, _)| message.to_publication()).collect()
    }

    /// Waits until the parking queue of `queue` holds exactly `count` messages, and gives them.
    pub(crate) async fn parked(&self, queue: &str, count: usize) -> Vec<Publication> {
        self.read(&format!("{queue}.parked"), count).await
    }

    /// Stops `container`, and checks that this went well and that nothing is left in `queue`.
    pub(crate) async fn finish(&self, container: &Container, queue: &str) {
        container.stop().await.unwrap();
        self.wait_queue(queue, |info| info.consumers == 0 && info.ready == 0).await;
    }

    /// How many connections the code under test has open.
    pub(crate) fn connections(&self) -> usize {
        match &self.site {
            Site::Memory(memory) => memory.connections().len(),
            Site::RabbitMq { proxy, .. } => proxy.open_connections(),
        }
    }
}

/// Breaking.
impl Lab {
    /// Cuts the connections of the code under test.
    pub(crate) fn cut(&self) {
        match &self.site {
            Site::Memory(memory) => memory.cut_connections(),
            Site::RabbitMq { proxy, .. } => proxy.cut(),
        }
    }

    /// Cuts those connections, and refuses new ones until [`Lab::come_back`].
    pub(crate) fn go_down(&self) {
        match &self.site {
            Site::Memory(memory) => memory.stop(),
            Site::RabbitMq { proxy, .. } => proxy.refuse(),
        }
        self.cut();
    }

    pub(crate) fn come_back(&self) {
        match &self.site {
            Site::Memory(memory) => memory.start(),
            Site::RabbitMq { proxy, .. } => proxy.accept().unwrap(),
        }
    }

    /// Adds this much to each round trip.
    pub(crate) fn delay(&self, round_trip: Duration) {
        match &self.site {
            Site::Memory(memory) => memory.set_latency(round_trip),
            Site::RabbitMq { proxy, .. } => proxy.delay(round_trip),
        }
    }

    pub(crate) async fn delete_queue(&self, queue: &str) {
        match &self.site {
            Site::Memory(memory) => memory.delete_queue(queue),
            Site::RabbitMq { operator, .. } => operator.delete_queue(queue).await.unwrap(),
        }
    }
}
