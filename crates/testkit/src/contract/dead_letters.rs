//! Dead-lettering and the delivery limit.

use leveret_core::amqp::{Queue, Value};
use leveret_core::backend::{Delivery, Settlement};

use super::Fixture;
use super::fixture::{number, settle};

/// Declares a queue of one message, and the queue that gets its dead letters.
async fn declare_pair(fixture: &Fixture<'_>, queue: fn(String) -> Queue) -> (String, String) {
    let dead = fixture.queue(0).await;
    let queue = |name| {
        queue(name)
            .argument("x-dead-letter-exchange", "")
            .argument("x-dead-letter-routing-key", dead.as_str())
    };
    (fixture.declare(queue, 1).await, dead)
}

async fn expect_death(fixture: &Fixture<'_>, queue: &str, dead: &str, reason: &str) {
    let (_channel, mut reader) = fixture.consume(dead).await;
    let letter = reader.next().await;
    assert_eq!((number(&*letter), letter.routing_key(), letter.redelivered()), (1, dead, false));
    let Some(Value::Array(deaths)) = letter.header("x-death") else { panic!("no x-death array") };
    let [Value::Table(death)] = &deaths[..] else { panic!("expected one table: {deaths:?}") };
    assert_eq!(death["reason"], reason.into());
    assert_eq!(death["queue"], queue.into());
    assert_eq!(death["exchange"], "".into());
    assert_eq!(death["routing-keys"], Value::Array(vec![queue.into()]));
    assert_eq!(death["count"].as_i64(), Some(1));
    assert!(matches!(death["time"], Value::Timestamp(_)));
    fixture.expect_ready(queue, 0).await;
}

/// A first delivery has no count on some versions of RabbitMQ, and zero on others.
fn delivery_count(delivery: &dyn Delivery) -> i64 {
    delivery.header("x-delivery-count").map_or(0, |count| count.as_i64().expect("an integer"))
}

/// A rejected message goes to the dead-letter exchange with an `x-death` entry.
pub async fn a_reject_dead_letters(fixture: &Fixture<'_>) {
    for queue in [Queue::durable, Queue::quorum] {
        let (queue, dead) = declare_pair(fixture, queue).await;
        let (channel, mut reader) = fixture.consume(&queue).await;
        settle(&*channel, Settlement::Reject(reader.next().await.tag()));
        expect_death(fixture, &queue, &dead, "rejected").await;
    }
}

/// So does a message that outstays its queue's time to live.
pub async fn a_queue_ttl_dead_letters(fixture: &Fixture<'_>) {
    let brief = |name| Queue::durable(name).argument("x-message-ttl", 100);
    let (queue, dead) = declare_pair(fixture, brief).await;
    expect_death(fixture, &queue, &dead, "expired").await;
}

/// A quorum queue counts requeues and closed channels, and dead-letters past its limit.
pub async fn a_quorum_queue_enforces_its_delivery_limit(fixture: &Fixture<'_>) {
    let limited = |name| Queue::quorum(name).argument("x-delivery-limit", 2);
    let (queue, dead) = declare_pair(fixture, limited).await;
    let (channel, mut reader) = fixture.consume(&queue).await;
    assert_eq!(delivery_count(&*reader.next().await), 0);
    channel.close().await.unwrap();

    let (channel, mut reader) = fixture.consume(&queue).await;
    for count in 1..=2 {
        let delivery = reader.next().await;
        assert_eq!((delivery_count(&*delivery), delivery.redelivered()), (count, true));
        settle(&*channel, Settlement::Requeue(delivery.tag()));
    }
    expect_death(fixture, &queue, &dead, "delivery_limit").await;
    reader.expect_quiet().await;
}

/// A limit of `i32::MAX` is accepted, and lifts the default limit of 20.
pub async fn a_quorum_queue_takes_the_largest_delivery_limit(fixture: &Fixture<'_>) {
    let unlimited = |name| Queue::quorum(name).argument("x-delivery-limit", i32::MAX);
    let (channel, mut reader) = fixture.consume(&fixture.declare(unlimited, 1).await).await;
    for count in 0..25 {
        let delivery = reader.next().await;
        assert_eq!(delivery_count(&*delivery), count);
        settle(&*channel, Settlement::Requeue(delivery.tag()));
    }
}
