//! The stored format. Users keep these queues and messages across releases, so a failure here
//! calls for a migration, and a change to `docs/reliability.md`.

use leveret::amqp::{Binding, Publication, Queue, Table, Value};

use super::delays;
use crate::harness::*;

in_memory!(names_arguments_and_headers_are_as_documented);

fn table<const N: usize>(entries: [(&str, Value); N]) -> Table {
    entries.map(|(name, value)| (name.into(), value)).into()
}

async fn names_arguments_and_headers_are_as_documented(lab: &Lab) {
    let memory = lab.memory();
    lab.declare(Queue::quorum("orders")).await;
    lab.declare(Binding::new("amq.topic", "order.*", "orders")).await;
    let cc = Value::from(vec![Value::from("elsewhere")]);
    let mut original = Publication::to_exchange("amq.topic", "order.new").header("CC", cc.clone());
    original.properties.persistent = false;
    original.properties.expiration = Some("600000".into());
    original.properties.user_id = Some("guest".into());
    lab.publish([original.body("0")]).await;
    let builder = lab.container("orders").retry(delays([secs(10)]));
    let _container = builder.start(Recorder::default().failing(|_| true)).await.unwrap();

    assert_eq!(memory.queue_names(), ["orders", "orders.parked", "orders.retry.10000ms"]);
    let parking = Queue::durable("orders.parked")
        .argument("x-queue-type", "quorum")
        .argument("x-delivery-limit", 2_147_483_647_i32)
        .argument("x-overflow", "reject-publish");
    let delay = Queue::durable("orders.retry.10000ms")
        .argument("x-queue-type", "quorum")
        .argument("x-message-ttl", 10_000_i64)
        .argument("x-dead-letter-exchange", "")
        .argument("x-dead-letter-routing-key", "orders")
        .argument("x-dead-letter-strategy", "at-least-once")
        .argument("x-overflow", "reject-publish");
    for queue in [parking, delay] {
        assert_eq!(memory.queue(&queue.name).declared, queue);
    }

    let notes = table([
        ("x-exception-message", "no luck".into()),
        ("x-original-exchange", "amq.topic".into()),
        ("x-original-routingKey", "order.new".into()),
        ("x-leveret-queue", "orders".into()),
        ("x-leveret-transient", true.into()),
        ("x-leveret-expiration", "600000".into()),
        ("x-leveret-user-id", "guest".into()),
        ("x-leveret-cc", cc),
    ]);
    let mut delayed = lab.read("orders.retry.10000ms", 1).await.remove(0).headers;
    assert_eq!(delayed.remove("x-leveret-retry"), Some(Value::I64(1)));
    assert_eq!(delayed, notes);

    let mut parked = lab.parked("orders", 1).await.remove(0).headers;
    assert_eq!(parked.remove("x-leveret-attempts"), Some(Value::I64(2)));
    assert!(matches!(parked.remove("x-leveret-parked-at"), Some(Value::Timestamp(1..))));
    parked.retain(|name, _| !name.contains("-death"));
    assert_eq!(parked, notes);
}
