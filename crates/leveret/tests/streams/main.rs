//! When a stream's offset is stored, on the in-memory broker and a paused clock.

mod by_time;
mod runs;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use leveret::amqp::{Publication, Queue};
use leveret::stream::{Checkpoints, OffsetStore, Start, StoreError, Streams, SuperStream};
use leveret::testkit::MemoryBroker;
use leveret::{
    Batch, Broker, Consume, Container, ContainerBuilder, Error, Failure, Layout, Message,
    OnFailure, Outcome, Retry, Settings, State, async_trait,
};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

struct Lab(MemoryBroker);

impl Lab {
    fn new() -> Self {
        let rabbit = MemoryBroker::new();
        rabbit.declare(Queue::stream("events"));
        Self(rabbit)
    }

    fn plain(&self) -> Streams {
        Broker::with_backend(self.0.clone()).streams().start_at(Start::First)
    }

    fn named(&self) -> Streams {
        self.plain().protocol(self.0.clone()).name("billing")
    }

    /// Writes messages, and gives the stored offset a second later.
    async fn after(&self, count: usize) -> Option<u64> {
        self.0.publish_many(Publication::to_queue("events"), count);
        sleep(SECOND).await;
        self.0.stored_offset("billing", "events")
    }
}

async fn start(builder: ContainerBuilder) -> Container {
    builder.start(|| async {}).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_offset_is_stored_at_first_then_by_count_by_time_and_at_the_stop() {
    let lab = Lab::new();
    let container = start(lab.named().store_every(10, 60 * SECOND).read("events")).await;
    assert_eq!(lab.after(1).await, Some(0));
    assert_eq!(lab.after(8).await, Some(0));
    assert_eq!(lab.after(1).await, Some(9));
    assert_eq!(lab.after(2).await, Some(9));
    sleep(60 * SECOND).await;
    assert_eq!(lab.after(3).await, Some(11));
    container.stop().await.unwrap();
    assert_eq!(lab.after(0).await, Some(14));
}

#[tokio::test(start_paused = true)]
async fn a_named_consumer_with_no_stored_offset_skips_nothing() {
    let lab = Lab::new();
    lab.after(3).await;
    let streams = Broker::with_backend(lab.0.clone()).streams().protocol(lab.0.clone());
    let container = start(streams.name("billing").read("events")).await;
    lab.after(0).await;
    assert_eq!(container.status().succeeded, 3);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_waits_for_the_messages_before_it() {
    let (lab, checkpoints) = (Lab::new(), Checkpoints::new());
    let builder = lab.named().store_at(&checkpoints).store_every(1, SECOND);
    let builder = builder.read("events").concurrency(4);
    let handler = |State(checkpoints): State<Checkpoints>, message: Message| async move {
        match message.offset() {
            Some(1) => sleep(10 * SECOND).await,
            Some(3) => checkpoints.mark(&message),
            _ => {}
        }
    };
    let container = builder.state(checkpoints).start(handler).await.unwrap();
    assert_eq!(lab.after(6).await, None);
    sleep(10 * SECOND).await;
    assert_eq!(lab.after(0).await, Some(3));
    container.stop().await.unwrap();
    assert_eq!(lab.after(0).await, Some(3));
}

#[tokio::test(start_paused = true)]
async fn batches_move_the_offset_and_several_streams_keep_their_own() {
    let lab = Lab::new();
    lab.0.declare(Queue::stream("more"));
    lab.0.publish_many(Publication::to_queue("more"), 700);
    let builder = lab.named().read("events").queue("more").concurrency(1..=8);
    let container = builder.start(|_: Batch<Message>| async {}).await.unwrap();
    lab.after(250).await;
    lab.0.stored("billing", "events", 249).await;
    lab.0.stored("billing", "more", 699).await;
    assert_eq!((lab.after(0).await, container.status().succeeded), (Some(249), 950));
    container.stop().await.unwrap();
}

struct Unreliable {
    store: MemoryBroker,
    is_down: Arc<AtomicBool>,
}

#[async_trait]
impl OffsetStore for Unreliable {
    async fn load(&self, name: &str, stream: &str) -> Result<Option<u64>, StoreError> {
        if self.is_down.load(Relaxed) {
            return Err("the database is down".into());
        }
        self.store.load(name, stream).await
    }

    async fn store(&self, name: &str, stream: &str, offset: u64) -> Result<(), StoreError> {
        self.load(name, stream).await?;
        self.store.store(name, stream, offset).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_store_shows_in_the_health_and_in_the_stop() {
    let (lab, is_down) = (Lab::new(), Arc::new(AtomicBool::new(false)));
    let store = Unreliable { store: lab.0.clone(), is_down: is_down.clone() };
    let container = start(lab.plain().name("billing").offset_store(store).read("events")).await;
    is_down.store(true, Relaxed);
    assert_eq!(lab.after(5).await, None);
    assert!(format!("{:?}", container.health()).contains("the database is down"));
    is_down.store(false, Relaxed);
    sleep(7 * SECOND).await; // Between the first two timed stores.
    assert_eq!(lab.after(1).await, Some(4));
    is_down.store(true, Relaxed);
    let error = container.stop().await.unwrap_err().to_string();
    assert!(error.contains("cannot store the offset"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn settings_that_make_no_sense_on_a_stream_are_refused() {
    let lab = Lab::new();
    let named = || lab.named().read("events");
    for (setting, builder) in [
        ("name", lab.plain().name("billing").read("events")),
        ("name", lab.named().name("").read("events")),
        ("name", lab.plain().store_at(&Checkpoints::new()).read("events")),
        (
            "single_active",
            lab.plain().name("a").offset_store(lab.0.clone()).single_active().read("a"),
        ),
        ("store_every", lab.named().store_every(0, SECOND).read("events")),
        ("concurrency", named().layout(Layout::Simple).concurrency(2)),
        ("on_failure", named().on_failure(OnFailure::Requeue)),
        ("retry.delays", named().retry(Retry::default().delays(vec![SECOND]))),
        ("retry.stateful", named().retry(Retry::default().stateful(true))),
        ("transacted", named().transacted(true)),
        ("consume", named().consume(Consume::default().exclusive(true))),
    ] {
        let error = builder.start(|| async {}).await.unwrap_err();
        assert!(matches!(error, Error::Setting { name, .. } if name == setting), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_stream_refuses_a_second_reader() {
    let lab = Lab::new();
    let container = start(lab.named().read("events").layout(Layout::Direct)).await;
    let error = container.set_concurrency(2).unwrap_err();
    assert!(matches!(error, Error::Setting { name: "concurrency", .. }), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_for_a_retry_appends_nothing_to_the_stream() {
    let lab = Lab::new();
    let handler = async |message: Message| match (message.offset(), message.attempt()) {
        (Some(0), 1) => Err(Failure::from("busy").retry_after(60 * SECOND)),
        _ => Ok(()),
    };
    let container = lab.named().read("events").start(handler).await.unwrap();
    lab.after(1).await;
    sleep(120 * SECOND).await;
    assert_eq!((lab.after(0).await, container.status().succeeded), (Some(0), 1));
}

#[tokio::test(start_paused = true)]
async fn the_crash_guard_appends_nothing_to_the_stream() {
    let lab = Lab::new();
    let handler = async |message: Message| match (message.offset(), message.redelivered()) {
        (Some(0), false) => Outcome::Requeue,
        _ => Outcome::Ack,
    };
    let _container = lab.named().read("events").start(handler).await.unwrap();
    // As a message has that was moved here from a quorum queue.
    lab.0.publish(Publication::to_queue("events").header("x-delivery-count", 13));
    sleep(120 * SECOND).await;
    assert_eq!(lab.after(0).await, Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_super_stream_keeps_its_partitions_and_parking_under_given_settings() {
    let lab = Lab::new();
    let invoices = SuperStream::new("invoices", 2);
    lab.0.declare_super_stream(&invoices);
    let mut settings = Settings::default();
    settings.set("retry.attempts", "1").unwrap();
    let builder = lab.named().settings(settings).read_super_stream("invoices").await.unwrap();
    let container = builder.start(async || Err::<(), _>("no luck")).await.unwrap();
    lab.0.publish(invoices.publication("a"));
    sleep(10 * SECOND).await;
    assert_eq!((container.health().queues.len(), container.status().failed), (2, 1));
    assert_eq!(lab.0.queue("invoices.parked").ready, 1);
    assert!(container.set_concurrency(2).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_super_streams_copies_are_found_and_go_back_only_on_request() {
    let (lab, invoices) = (Lab::new(), SuperStream::new("invoices", 2));
    lab.0.declare_super_stream(&invoices);
    let builder = lab.named().read_super_stream("invoices").await.unwrap();
    let handler = async || Err::<(), _>(Failure::permanent("no luck"));
    let container = builder.start(handler).await.unwrap();
    lab.0.publish(invoices.publication("a"));
    sleep(SECOND).await;
    container.stop().await.unwrap();

    assert_eq!(lab.0.messages("invoices.parked")[0].headers["x-leveret-stream"], true.into());
    let broker = Broker::with_backend(lab.0.clone());
    let mut found = Vec::new();
    let note =
        |copy: &leveret::parked::ParkedMessage| found.push(copy.message().queue().to_owned());
    broker.parked("invoices").for_each(note).await.unwrap();
    let [partition] = &*found else { panic!("{found:?}") };
    for name in ["invoices", partition] {
        let error =
            broker.parked(name).parking_queue("invoices.parked").replay().await.unwrap_err();
        assert!(matches!(error, Error::Setting { name: "append_to_stream", .. }), "{error}");
    }
    let replayed = broker.parked("invoices").append_to_stream(true).replay().await.unwrap();
    assert_eq!((replayed.selected, lab.0.queue("invoices.parked").ready), (1, 0));
    let container = start(lab.plain().read(partition)).await;
    sleep(SECOND).await;
    assert_eq!(container.status().succeeded, 2);
}
