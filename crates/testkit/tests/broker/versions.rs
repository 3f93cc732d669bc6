use leveret_core::amqp::Value;
use leveret_core::backend::Settlement::{self, Ack, HandBack, Requeue};
use leveret_testkit::{Cause, Fate};

use super::*;

/// After how many deliveries a quorum queue drops a message, if within 50.
async fn dropped_after(version: Version, give_back: fn(u64) -> Settlement) -> Option<u32> {
    let rabbit = broker_of(version, Queue::quorum("q"));
    let id = rabbit.publish(message("a"));
    let (client, _reader) = Client::consuming(&rabbit, 1).await;
    for tag in 1..=50 {
        client.settle(give_back(tag)).unwrap();
        if rabbit.fate_now(id) == Some(Fate::Dropped(Cause::DeliveryLimit)) {
            return Some(rabbit.deliveries(id));
        }
    }
    None
}

#[tokio::test(start_paused = true)]
async fn what_counts_toward_the_default_delivery_limit() {
    assert_eq!(dropped_after(Version::V3_10, Requeue).await, None);
    assert_eq!(dropped_after(Version::V4_2, HandBack).await, Some(21));
    assert_eq!(dropped_after(Version::V4_3, HandBack).await, None);
    assert_eq!(dropped_after(Version::V4_3, Requeue).await, Some(21));
}

#[tokio::test(start_paused = true)]
async fn from_4_3_returns_and_failures_are_counted_apart() {
    for (version, expected) in
        [(Version::V4_2, [Some(2), None]), (Version::V4_3, [Some(1), Some(2)])]
    {
        let rabbit = broker_of(version, Queue::quorum("q"));
        fill(&rabbit, "a");
        let (client, _reader) = Client::consuming(&rabbit, 1).await;
        client.settle(HandBack(1)).unwrap();
        client.close().await.unwrap();
        let (_client, mut reader) = Client::consuming(&rabbit, 1).await;
        let headers = reader.next().await.unwrap()[0].headers();
        let count = |name| headers.get(name).and_then(Value::as_i64);
        assert_eq!(["x-delivery-count", "x-acquired-count"].map(count), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn from_4_3_a_timeout_cancels_but_keeps_the_consumer() {
    let rabbit = broker_of(Version::V4_3, Queue::quorum("q"));
    rabbit.set_ack_timeout(MINUTE);
    let id = rabbit.publish(message("a"));
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    assert!(matches!(reader.end().await, End::CancelledByBroker));
    assert_eq!((rabbit.queue("q").ready, rabbit.queue("q").consumers.len()), (1, 1));
    client.settle(Ack(1)).unwrap();
    assert!(client.is_open() && rabbit.fate_now(id).is_none(), "a late ack settles nothing");
    assert_eq!(rabbit.queue("q").unacked, 1, "the revived consumer holds it unread");
    assert!(matches!(reader.next().await, Err(End::CancelledByBroker)));
}

#[tokio::test(start_paused = true)]
async fn from_4_3_a_classic_queue_has_no_ack_timeout() {
    let rabbit = broker_of(Version::V4_3, Queue::durable("q"));
    fill(&rabbit, "a");
    let _consumer = Client::consuming(&rabbit, 1).await;
    tokio::time::sleep(600 * MINUTE).await;
    assert_eq!(rabbit.queue("q").unacked, 1);
}

#[tokio::test(start_paused = true)]
async fn from_4_3_global_prefetch_is_per_consumer() {
    for (version, unacked) in [(Version::V4_2, 2), (Version::V4_3, 4)] {
        let rabbit = broker_of(version, Queue::durable("q"));
        fill(&rabbit, "abcdef");
        let client = Client::of(&rabbit).await;
        client.prefetch(2, true).await;
        client.read(Subscribe::new("q", "one")).await;
        client.read(Subscribe::new("q", "two")).await;
        client.settle(Ack(1)).unwrap();
        assert_eq!(rabbit.queue("q").unacked, unacked);
        rabbit.declare(Queue::quorum("quorum"));
        let quorum = client.subscribe(&Subscribe::new("quorum", "three")).await;
        assert_eq!(quorum.is_ok(), version == Version::V4_3);
    }
}

#[tokio::test(start_paused = true)]
async fn from_4_3_a_transient_queue_must_be_exclusive() {
    let client = Client::of(&MemoryBroker::with_version(Version::V4_3)).await;
    let mut queue = Queue::exclusive("");
    client.declare_queue(&queue).await.unwrap();
    queue.exclusive = false;
    assert_fails(client.declare_queue(&queue).await, ErrorKind::Connection, "transient_nonexcl");
}

#[tokio::test(start_paused = true)]
async fn from_4_0_the_largest_body_is_16_mib() {
    let batch = [Publication::to_queue("q").body(vec![0; (16 << 20) + 1])];
    let old = Client::of(&broker_of(Version::V3_10, Queue::durable("q"))).await;
    old.publish(&batch).await.unwrap();
    let new = Client::of(&broker(Queue::durable("q"))).await;
    assert_fails(new.publish(&batch).await, ErrorKind::PreconditionFailed, "max size 16777216");
}

#[test]
fn from_4_0_a_publishers_x_death_is_ignored() {
    for (version, count) in [(Version::V3_10, 2), (Version::V4_2, 1)] {
        let queue = dying_into(Queue::durable("q"), "dead").argument("x-max-length", 0);
        let rabbit = broker_of(version, queue);
        rabbit.declare(Queue::durable("dead"));
        fill(&rabbit, "a");
        let first = rabbit.messages("dead").remove(0).headers.remove("x-death").unwrap();
        rabbit.publish(message("a").header("x-death", first));
        let again = rabbit.messages("dead").remove(1).headers.remove("x-death");
        let Some(Value::Array(deaths)) = again else { panic!("{again:?}") };
        assert!(matches!(&deaths[..], [Value::Table(d)] if d["count"] == Value::I64(count)));
    }
}
