//! What every check starts from, and the steps that many of them share.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use leveret_core::amqp::{Publication, Queue};
use leveret_core::backend::{
    Backend, BackendError, Channel, Connection, Delivery, End, Endpoint, ErrorKind, Result,
    Settlement, Subscribe, Subscription,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

/// How long any one step may take.
const PATIENCE: Duration = Duration::from_secs(45);

/// How long a subscription is watched for a delivery that must not come.
const QUIET: Duration = Duration::from_millis(150);

/// Runs one check against `backend`, and then deletes the queues that it made.
///
/// # Panics
///
/// If the backend fails the check.
pub async fn run(backend: &dyn Backend, endpoint: &Endpoint, check: impl AsyncFnOnce(&Fixture)) {
    let connection = backend.connect(endpoint).await.expect("connect");
    let fixture = Fixture { backend, endpoint, connection, queues: Mutex::default() };
    let outcome = AssertUnwindSafe(timeout(PATIENCE * 4, check(&fixture))).catch_unwind().await;
    let cleaned = timeout(PATIENCE, fixture.clean_up()).await;
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).expect("the check hung");
    cleaned.expect("the clean-up hung").expect("the connection must outlive the check");
}

/// A backend, an endpoint and an open connection to it. [`run`] makes one for each check.
pub struct Fixture<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) endpoint: &'a Endpoint,
    pub(super) connection: Box<dyn Connection>,
    queues: Mutex<Vec<String>>,
}

impl Debug for Fixture<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fixture({} at {})", self.backend.name(), self.endpoint)
    }
}

pub(super) fn unique_name() -> String {
    format!("leveret.contract.{:016x}", fastrand::u64(..))
}

impl Fixture<'_> {
    /// A second connection.
    pub(super) async fn connect(&self) -> Box<dyn Connection> {
        self.backend.connect(self.endpoint).await.expect("connect")
    }

    pub(super) async fn channel(&self) -> Box<dyn Channel> {
        self.connection.open_channel().await.expect("open a channel")
    }

    /// A name for a queue, which is deleted after the check.
    pub(super) fn name(&self) -> String {
        let name = unique_name();
        self.queues.lock().push(name.clone());
        name
    }

    /// Declares a queue that holds `count` messages, whose bodies count from 1.
    pub(super) async fn declare(&self, queue: impl FnOnce(String) -> Queue, count: u32) -> String {
        let channel = self.channel().await;
        let name = channel.declare_queue(&queue(self.name())).await.expect("declare").name;
        channel.publish(&numbered(&name, 1..=count)).await.expect("publish");
        channel.close().await.expect("close");
        name
    }

    /// Declares a durable classic queue of `count` numbered messages.
    pub(super) async fn queue(&self, count: u32) -> String {
        self.declare(Queue::durable, count).await
    }

    /// Subscribes on a new channel.
    pub(super) async fn consume(&self, queue: &str) -> (Box<dyn Channel>, Reader) {
        let channel = self.channel().await;
        let reader = subscribe(&*channel, queue, "consumer").await;
        (channel, reader)
    }

    /// Waits until `count` messages are ready in `queue`.
    pub(super) async fn expect_ready(&self, queue: &str, count: u32) {
        let channel = self.channel().await;
        let ready = async || channel.inspect_queue(queue).await.expect("inspect").ready;
        eventually("ready messages", count, ready).await;
    }

    /// Waits until `queue` is deleted.
    pub(super) async fn expect_gone(&self, queue: &str) {
        let refusal = async || Some(self.channel().await.inspect_queue(queue).await.err()?.kind());
        eventually("inspecting a deleted queue", Some(ErrorKind::NotFound), refusal).await;
    }

    /// Takes exactly these numbered messages from `queue`, and finds no more.
    pub(super) async fn expect_contents(&self, queue: &str, expected: &[u32]) {
        let (channel, mut reader) = self.consume(queue).await;
        assert_eq!(numbers(&reader.take(expected.len()).await), expected);
        reader.expect_quiet().await;
        channel.close().await.expect("close");
    }

    async fn clean_up(&self) -> Result<()> {
        let queues = std::mem::take(&mut *self.queues.lock());
        for queue in queues {
            match self.connection.open_channel().await?.delete_queue(&queue).await {
                // An exclusive queue ends with its own connection.
                Err(error) if error.kind() == ErrorKind::Locked => {}
                outcome => outcome?,
            }
        }
        self.connection.close().await
    }
}

/// A subscription, read one delivery at a time.
pub(super) struct Reader {
    subscription: Box<dyn Subscription>,
    buffer: VecDeque<Arc<dyn Delivery>>,
}

impl Reader {
    async fn poll(&mut self) -> Result<Arc<dyn Delivery>, End> {
        if self.buffer.is_empty() {
            let mut batch = Vec::new();
            let polled = poll_fn(|cx| self.subscription.poll_deliveries(cx, &mut batch)).await;
            assert_eq!(polled.is_ok(), !batch.is_empty(), "a poll yields deliveries or an end");
            polled?;
            self.buffer.extend(batch);
        }
        Ok(self.buffer.pop_front().expect("checked above"))
    }

    pub(super) async fn next(&mut self) -> Arc<dyn Delivery> {
        timeout(PATIENCE, self.poll()).await.expect("no delivery came").expect("a delivery")
    }

    pub(super) async fn take(&mut self, count: usize) -> Vec<Arc<dyn Delivery>> {
        let mut deliveries = Vec::new();
        for _ in 0..count {
            deliveries.push(self.next().await);
        }
        deliveries
    }

    pub(super) async fn expect_quiet(&mut self) {
        if let Ok(event) = timeout(QUIET, self.poll()).await {
            panic!("expected nothing, got {:?}", event.map(|delivery| delivery.body().to_vec()));
        }
    }

    /// The remaining deliveries and the end, which a later poll must repeat.
    pub(super) async fn rest(&mut self) -> (Vec<Arc<dyn Delivery>>, End) {
        let mut deliveries = Vec::new();
        let end = loop {
            match timeout(PATIENCE, self.poll()).await.expect("the subscription did not end") {
                Ok(delivery) => deliveries.push(delivery),
                Err(end) => break end,
            }
        };
        let again = timeout(PATIENCE, self.poll()).await.expect("the end was not repeated").err();
        assert_eq!(again.as_ref().map(std::mem::discriminant), Some(std::mem::discriminant(&end)));
        (deliveries, end)
    }

    /// Waits for the channel to end, and says why it did.
    pub(super) async fn closed(&mut self) -> BackendError {
        match self.rest().await.1 {
            End::Closed(cause) => cause,
            end => panic!("expected a closed channel, got {end:?}"),
        }
    }
}

pub(super) async fn start(channel: &dyn Channel, request: &Subscribe) -> Result<Reader> {
    Ok(Reader { subscription: channel.subscribe(request).await?, buffer: VecDeque::new() })
}

pub(super) async fn subscribe(channel: &dyn Channel, queue: &str, tag: &str) -> Reader {
    start(channel, &Subscribe::new(queue, tag)).await.expect("subscribe")
}

pub(super) async fn set_prefetch(channel: &dyn Channel, count: u16) {
    let count = NonZeroU16::new(count).expect("a prefetch above zero");
    channel.set_prefetch(count, false).await.expect("set the prefetch");
}

#[track_caller]
pub(super) fn settle(channel: &dyn Channel, settlement: Settlement) {
    channel.settle(settlement).expect("settle");
}

/// Messages for `queue` whose bodies are `numbers`.
pub(super) fn numbered(queue: &str, numbers: impl IntoIterator<Item = u32>) -> Vec<Publication> {
    numbers.into_iter().map(|n| Publication::to_queue(queue).body(n.to_string())).collect()
}

pub(super) fn number(delivery: &dyn Delivery) -> u32 {
    String::from_utf8_lossy(delivery.body()).parse().expect("a numbered message")
}

pub(super) fn numbers(deliveries: &[Arc<dyn Delivery>]) -> Vec<u32> {
    deliveries.iter().map(|delivery| number(&**delivery)).collect()
}

/// Asserts that the broker refused a call, with a text that has all of `words`.
#[track_caller]
pub(super) fn assert_refused<T>(outcome: Result<T>, kind: ErrorKind, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected {kind:?}, but the call succeeded") };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in: {error}");
}

/// Waits until `probe` gives `expected`.
pub(super) async fn eventually<T: PartialEq + Debug>(
    what: &str,
    expected: T,
    mut probe: impl AsyncFnMut() -> T,
) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let found = probe().await;
        if found == expected {
            return;
        }
        assert!(Instant::now() < deadline, "{what}: expected {expected:?}, still {found:?}");
        sleep(Duration::from_millis(25)).await;
    }
}
