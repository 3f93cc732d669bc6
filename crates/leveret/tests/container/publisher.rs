//! The confirmed publisher.

use leveret::Error;
use leveret::amqp::{Publication, Queue};
use leveret::backend::ErrorKind;

use crate::harness::*;

on_every_broker!(
    a_batch_arrives_in_order,
    each_caller_gets_its_own_verdict,
    a_body_larger_than_the_sockets_buffers_arrives_whole,
    goes_on_after_a_refusal_and_after_a_lost_connection,
);
in_memory!(what_cannot_be_sent_is_refused_before_connecting, an_alarm_is_a_timeout);

async fn a_batch_arrives_in_order(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.broker.publish_all(&[]).await.unwrap();
    lab.broker.publish_all(&Vec::from_iter((0..2500).map(|n| numbered(&queue, n)))).await.unwrap();
    assert_eq!(numbers(&lab.read(&queue, 2500).await), Vec::from_iter(0..2500));
}

/// The heartbeat is long, so that it cannot push out the end of a write that got stuck.
async fn a_body_larger_than_the_sockets_buffers_arrives_whole(lab: &Lab) {
    let (queue, body) = (lab.filled(0).await, Vec::from_iter((0..251).cycle().take(8 << 20)));
    let broker = lab.broker_at(&format!("{}?heartbeat=600", lab.url())).build().unwrap();
    broker.publish(Publication::to_queue(&queue).body(body.clone())).await.unwrap();
    assert!(lab.read(&queue, 1).await[0].body == body);
}

async fn each_caller_gets_its_own_verdict(lab: &Lab) {
    let queues = [lab.filled(0).await, lab.name()];
    let calls = (0..200).map(|n| lab.broker.publish(numbered(&queues[n % 2], n)));
    for (n, verdict) in futures_util::future::join_all(calls).await.into_iter().enumerate() {
        let expected = if n % 2 == 0 { Ok(()) } else { Err(Some(ErrorKind::Unroutable)) };
        assert_eq!(verdict.map_err(|error| error.kind()), expected, "{n}");
    }
    lab.wait_ready(&queues[0], 100).await;
}

async fn goes_on_after_a_refusal_and_after_a_lost_connection(lab: &Lab) {
    let bounded = |name| Queue::durable(name).argument("x-max-length", 0);
    let full = lab.queue(|name| bounded(name).argument("x-overflow", "reject-publish")).await;
    let (queue, nowhere) = (lab.filled(0).await, lab.name());
    for (refused, kind) in [
        (Publication::to_exchange(&nowhere, ""), ErrorKind::NotFound),
        (Publication::to_queue(&nowhere), ErrorKind::Unroutable),
        (Publication::to_queue(&full), ErrorKind::Nacked),
    ] {
        assert_eq!(lab.broker.publish(refused).await.unwrap_err().kind(), Some(kind));
        lab.broker.publish(numbered(&queue, 0)).await.unwrap();
    }
    lab.cut();
    eventually(async || lab.broker.publish(numbered(&queue, 1)).await.is_ok()).await;
    assert_eq!(numbers(&lab.read(&queue, 4).await), [0, 0, 0, 1]);
}

async fn what_cannot_be_sent_is_refused_before_connecting(lab: &Lab) {
    let base = || Publication::to_queue("orders");
    for message in [
        Publication::to_queue("q".repeat(256)),
        base().header("h".repeat(256), 1),
        base().header("large", "x".repeat(200_000)),
    ] {
        assert!(matches!(lab.broker.publish(message).await, Err(Error::Unpublishable(_))));
    }
    assert_eq!(lab.connections(), 0);
}

async fn an_alarm_is_a_timeout(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.memory().withhold_confirms();
    let error = lab.broker.publish(numbered(&queue, 0)).await.unwrap_err();
    assert_eq!(error.kind(), Some(ErrorKind::TimedOut), "{error}");
    assert!(lab.broker.inspect_queue(&queue).await.is_ok(), "only publishing is held up");
    lab.memory().release_confirms();
    lab.broker.publish(numbered(&queue, 1)).await.unwrap();
}
