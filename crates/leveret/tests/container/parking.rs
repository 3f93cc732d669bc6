//! Parking: the copy, and the rule that the original stays until the copy is safe.

use leveret::amqp::{Binding, Properties, Publication, Queue, Table, Value};
use leveret::backend::Endpoint;
use leveret::testkit::{CallKind, Fate, MessageId, Permission};
use leveret::{Container, ContainerBuilder, Failure, HealthState, OnFailure};

use crate::harness::*;

on_every_broker!(
    the_copy_keeps_all_that_the_producer_set,
    the_copy_cannot_expire_and_goes_nowhere_else,
    a_huge_error_text_is_shortened,
    a_message_whose_headers_fill_the_frame_is_still_parked,
    a_deleted_parking_queue_is_declared_again,
    queues_can_share_an_existing_parking_queue,
);
in_memory!(
    the_parking_queue_is_replicated_and_never_drops,
    the_original_is_held_while_no_copy_can_be_made,
    a_copy_that_is_nacked_or_lost_is_sent_again,
    acks_get_through_an_alarm_and_the_copy_follows,
    a_stop_during_an_alarm_returns_the_message,
);

/// Starts a container that parks message 0 at its first attempt.
async fn start(builder: ContainerBuilder, calls: &Recorder) -> Container {
    let handler = calls.handler(async |call| match call.number {
        0 => Err(Failure::permanent("no luck")),
        _ => Ok(()),
    });
    builder.start(handler).await.unwrap()
}

async fn park(lab: &Lab, queue: &str, message: Publication) -> Publication {
    lab.publish([message]).await;
    let container = start(lab.container(queue), &Recorder::default()).await;
    let copy = lab.parked(queue, 1).await.remove(0);
    lab.finish(&container, queue).await;
    copy
}

async fn the_copy_keeps_all_that_the_producer_set(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.declare(Binding::new("amq.direct", &queue, &queue)).await;
    let mut original = Publication::to_exchange("amq.direct", &queue).body(&b"0\xff\0"[..]);
    original.properties = Properties {
        content_type: Some("application/x-carrot".into()),
        content_encoding: Some("gzip".into()),
        persistent: true,
        priority: Some(3),
        correlation_id: Some("request".into()),
        reply_to: Some("replies".into()),
        message_id: Some("message".into()),
        timestamp: Some(1_700_000_000),
        kind: Some("order".into()),
        app_id: Some("shop".into()),
        ..Properties::default()
    };
    let nested = Table::from([("list".into(), vec![Value::Null, 1_i8.into(), "é".into()].into())]);
    original.headers = Table::from([
        ("nested".into(), nested.into()),
        ("bytes".into(), Value::Bytes(vec![0xff, 0])),
        ("short".into(), 7_i16.into()),
        ("when".into(), Value::Timestamp(1)),
    ]);
    let copy = park(lab, &queue, original.clone()).await;
    assert_eq!((&copy.body, &copy.properties), (&original.body, &original.properties));
    let notes = [
        ("x-exception-message", "no luck"),
        ("x-original-exchange", "amq.direct"),
        ("x-original-routingKey", &queue),
        ("x-leveret-queue", &queue),
    ];
    for (name, value) in
        notes.map(|(n, v)| (n.into(), v.into())).into_iter().chain(original.headers)
    {
        assert_eq!(copy.headers.get(&name), Some(&value), "{name}");
    }
}

async fn the_copy_cannot_expire_and_goes_nowhere_else(lab: &Lab) {
    let (queue, other) = (lab.filled(0).await, lab.filled(0).await);
    let user = lab.url().parse::<Endpoint>().unwrap().username;
    let mut original = numbered(&queue, 0).header("CC", vec![Value::from(&*other)]);
    original.properties = Properties {
        expiration: Some("600000".into()),
        user_id: Some(user.clone()),
        ..Properties::default()
    };
    let copy = park(lab, &queue, original.clone()).await;
    assert_eq!(copy.properties, Properties { persistent: true, ..Properties::default() });
    assert_eq!(copy.headers["x-leveret-expiration"], "600000".into());
    assert_eq!(copy.headers["x-leveret-user-id"], user.into());
    assert_eq!(copy.headers["x-leveret-transient"], true.into());
    assert_eq!(copy.headers["x-leveret-cc"], original.headers["CC"]);
    assert_eq!(lab.inspect(&other).await.unwrap().ready, 1);
}

async fn a_huge_error_text_is_shortened(lab: &Lab) {
    let queue = lab.filled(1).await;
    let handler = async || Err::<(), _>(Failure::permanent("é".repeat(500_000)));
    let container = lab.container(&queue).start(handler).await.unwrap();
    let events = Events::of(&container);
    let copy = &lab.parked(&queue, 1).await[0];
    let reason = copy.headers["x-exception-message"].as_str().unwrap();
    assert!(reason.len() <= 4096 && reason.ends_with("é…"), "{}", reason.len());
    lab.finish(&container, &queue).await;
    assert_eq!(events.failures(), [""; 0]);
}

async fn a_message_whose_headers_fill_the_frame_is_still_parked(lab: &Lab) {
    let queue = lab.filled(0).await;
    let original = numbered(&queue, 0).header("filler", "x".repeat(130_900));
    let copy = park(lab, &queue, original.clone()).await;
    assert!(copy.headers["filler"] == original.headers["filler"]);
}

async fn a_deleted_parking_queue_is_declared_again(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = start(lab.container(&queue), &Recorder::default()).await;
    lab.delete_queue(&format!("{queue}.parked")).await;
    lab.fill(&queue, [0]).await;
    lab.parked(&queue, 1).await;
    eventually(async || container.health().is_consuming()).await;
    lab.finish(&container, &queue).await;
}

async fn queues_can_share_an_existing_parking_queue(lab: &Lab) {
    let (first, second, shared) = (lab.filled(1).await, lab.filled(1).await, lab.filled(0).await);
    let builder =
        lab.container(&first).queue(&second).on_failure(OnFailure::ParkIn(shared.clone()));
    let container = start(builder, &Recorder::default()).await;
    let copies = lab.read(&shared, 2).await;
    for queue in [&first, &second] {
        assert!(copies.iter().any(|copy| copy.headers["x-leveret-queue"].as_str() == Some(queue)));
        lab.finish(&container, queue).await;
    }
}

async fn the_parking_queue_is_replicated_and_never_drops(lab: &Lab) {
    let queue = lab.filled(0).await;
    _ = park(lab, &queue, numbered(&queue, 0)).await;
    let parking = format!("{queue}.parked");
    let declared = lab.memory().queue(&parking).declared;
    assert_eq!(declared.arguments["x-queue-type"], Queue::quorum("").arguments["x-queue-type"]);
    let mut reader =
        leveret::BlockingQueueConsumer::start(&lab.broker, [&parking], 1).await.unwrap();
    for _ in 0..50 {
        reader.next_message(secs(1)).await.unwrap().expect("it is still there").1.requeue();
    }
}

/// A running container, and the id of a message for it to park once `fault` has struck.
async fn park_despite(lab: &Lab, fault: impl FnOnce(&str)) -> (Container, String, MessageId) {
    let queue = lab.filled(0).await;
    let container = start(lab.container(&queue), &Recorder::default()).await;
    fault(&format!("{queue}.parked"));
    let id = lab.memory().publish(numbered(&queue, 0));
    (container, queue, id)
}

async fn the_original_is_held_while_no_copy_can_be_made(lab: &Lab) {
    let memory = lab.memory();
    let (container, queue, id) = park_despite(lab, |parking| {
        memory.delete_queue(parking);
        memory.deny(Permission::Declare, parking);
    })
    .await;
    lab.fill(&queue, 1..50).await;
    sleep(secs(120)).await;
    assert_eq!((memory.fate_now(id), memory.deliveries(id)), (None, 1));
    assert_eq!(container.status().succeeded, 49);
    let health = container.health().overall;
    assert_eq!(health.state, HealthState::Blocked);
    assert!(health.cause.unwrap().contains("cannot be copied"));
    assert!(memory.wire_log().len() < 2000, "it spins");
    memory.allow(Permission::Declare, &format!("{queue}.parked"));
    assert!(matches!(memory.fate(id).await, Fate::Parked { .. }));
    assert!(container.health().is_consuming());
}

async fn a_copy_that_is_nacked_or_lost_is_sent_again(lab: &Lab) {
    let memory = lab.memory();
    let (_container, queue, id) = park_despite(lab, |_| {
        memory.nack_next(2);
        memory.cut_at_next(CallKind::Publish, 2);
    })
    .await;
    assert!(matches!(memory.fate(id).await, Fate::Parked { .. }));
    assert_eq!((lab.parked(&queue, 1).await.len(), memory.deliveries(id)), (1, 1));
}

async fn acks_get_through_an_alarm_and_the_copy_follows(lab: &Lab) {
    let memory = lab.memory();
    let (container, queue, id) = park_despite(lab, |_| memory.withhold_confirms()).await;
    lab.fill(&queue, 1..500).await;
    sleep(secs(120)).await;
    assert_eq!((memory.queue(&queue).ready, memory.queue(&queue).unacked), (0, 1));
    assert_eq!(container.health().overall.state, HealthState::Blocked);
    memory.release_confirms();
    assert!(matches!(memory.fate(id).await, Fate::Parked { .. }));
    sleep(secs(60)).await;
    assert_eq!(memory.queue(&format!("{queue}.parked")).ready, 1, "copies piled up");
    assert!(container.health().is_consuming());
}

async fn a_stop_during_an_alarm_returns_the_message(lab: &Lab) {
    let (container, queue, _) = park_despite(lab, |_| lab.memory().withhold_confirms()).await;
    container.run_until(sleep(secs(100))).await.unwrap();
    assert_eq!(lab.memory().queue(&queue).ready, 1);
}
