//! Failed attempts: retries, panics, timeouts, bodies that do not decode, requeue and reject.

use leveret::amqp::{Publication, Queue};
use leveret::testkit::Fate;
use leveret::{Event, Failure, Json, Message, OnFailure, Outcome, Retry, blocking};
use serde::Deserialize;

use crate::harness::*;

on_every_broker!(
    a_message_that_always_panics_is_parked_and_the_others_go_on,
    a_body_that_does_not_decode_is_parked_at_once,
    json_is_decoded_whatever_its_label,
    the_handler_can_requeue_and_reject,
    the_policy_can_be_requeue_or_reject,
);
on_rabbitmq!(a_panic_in_a_blocking_handler_is_a_failure);
in_memory!(
    three_spaced_attempts_then_parking,
    a_waiting_retry_frees_its_slot_unless_order_matters,
    a_permanent_failure_skips_the_retries,
    the_reason_includes_the_causes,
    a_handler_timeout_ends_each_attempt,
    a_hung_handler_is_parked_before_the_brokers_timeout,
    a_temporary_queue_gets_no_parking_queue,
    an_error_whose_display_panics_costs_no_slot,
);

fn reason(copy: &Publication) -> &str {
    copy.headers["x-exception-message"].as_str().unwrap()
}

fn quick() -> Retry {
    Retry::default().backoff(ms(1))
}

async fn three_spaced_attempts_then_parking(lab: &Lab) {
    for concurrency in [1, 4] {
        let (queue, calls, began) = (lab.filled(100).await, Recorder::default(), Instant::now());
        let builder = lab.container(&queue).concurrency(concurrency);
        let container = builder.start(calls.failing(|call| call.number == 7)).await.unwrap();
        let events = Events::of(&container);
        lab.memory().drained(&queue).await;
        assert!(began.elapsed() < secs(1));
        let tries = calls.of(7);
        let timeline = tries.iter().map(|call| (call.attempt, call.began - tries[0].began));
        assert_eq!(Vec::from_iter(timeline), [(1, ms(0)), (2, ms(200)), (3, ms(600))]);
        assert_eq!((numbers(&lab.parked(&queue, 1).await), calls.count()), (vec![7], 102));
        events
            .wait(|event| matches!(event, Event::Parked { reason, .. } if reason == "no luck"))
            .await;
        let failed = events.all().into_iter().filter_map(|event| match event {
            Event::AttemptFailed { attempt, will_retry, .. } => Some((attempt, will_retry)),
            _ => None,
        });
        assert_eq!(Vec::from_iter(failed), [(1, true), (2, true), (3, false)]);
    }
}

async fn a_waiting_retry_frees_its_slot_unless_order_matters(lab: &Lab) {
    for (concurrency, expected) in [(1, [0, 0, 1, 1, 2, 3]), (2, [0, 1, 2, 3, 0, 1])] {
        let (queue, calls) = (lab.filled(4).await, Recorder::default());
        let handler = calls.failing(|call| call.number < 2 && call.attempt == 1);
        let _container = lab.container(&queue).concurrency(concurrency).start(handler).await;
        calls.wait_succeeded(4).await;
        let mut seen = calls.numbers();
        seen[4..].sort_unstable();
        assert_eq!(seen, expected);
    }
}

async fn a_message_that_always_panics_is_parked_and_the_others_go_on(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let handler = calls.handler(async |call| assert_ne!(call.number, 2, "a bug"));
    let container = lab.container(&queue).retry(quick()).start(handler).await.unwrap();
    let parked = lab.parked(&queue, 1).await;
    assert!(reason(&parked[0]).contains("panicked") && reason(&parked[0]).contains("a bug"));
    lab.fill(&queue, [10]).await;
    calls.wait_succeeded(10).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.of(2).len(), 3);
}

async fn a_panic_in_a_blocking_handler_is_a_failure(lab: &Lab) {
    let queue = lab.filled(2).await;
    let handler = blocking(|Json(number): Json<u8>| assert_eq!(number, 1, "a bug"));
    let container = lab.container(&queue).retry(quick()).start(handler).await.unwrap();
    assert!(reason(&lab.parked(&queue, 1).await[0]).contains("a bug"));
    eventually(async || container.status().succeeded == 1).await;
    lab.finish(&container, &queue).await;
}

#[derive(Deserialize)]
struct Order {
    carrots: u32,
}

async fn a_body_that_does_not_decode_is_parked_at_once(lab: &Lab) {
    let (queue, gzip) = (lab.filled(0).await, &b"\x1f\x8b\x08\x00\xff\xfe"[..]);
    let bodies = [gzip, b"", br#"{"carrots": "many"}"#, br#"{"carrots": 3}"#];
    lab.publish(bodies.map(|body| Publication::to_queue(&queue).body(body))).await;
    let handler = async |order: Json<Order>| assert_eq!(order.carrots, 3);
    let container = lab.container(&queue).start(handler).await.unwrap();
    let parked = lab.parked(&queue, 3).await;
    for body in &bodies[..3] {
        let copy = parked.iter().find(|copy| copy.body == body).expect("the bytes are intact");
        assert_eq!(copy.headers["x-leveret-attempts"].as_i64(), Some(1));
        assert!(reason(copy).contains("from JSON") && reason(copy).contains("Order"));
    }
    eventually(async || container.status().succeeded == 1).await;
    lab.finish(&container, &queue).await;
}

async fn json_is_decoded_whatever_its_label(lab: &Lab) {
    let (queue, json) = (lab.filled(0).await, r#"{"carrots": 3}"#);
    let labelled = |kind: Option<&str>, encoding: Option<&str>| {
        let mut message = Publication::to_queue(&queue).body(json);
        message.properties.content_type = kind.map(Into::into);
        message.properties.content_encoding = encoding.map(Into::into);
        message
    };
    lab.publish([
        labelled(None, None),
        labelled(Some("text/plain"), None),
        labelled(Some("application/json; charset=utf-8"), None),
        labelled(Some("application/json"), Some("UTF-8")),
        labelled(None, None).body(format!("\u{feff}{json}")),
    ])
    .await;
    let container = lab.container(&queue).start(async |_: Json<Order>| {}).await.unwrap();
    eventually(async || container.status().succeeded == 5).await;
    lab.finish(&container, &queue).await;
}

async fn the_handler_can_requeue_and_reject(lab: &Lab) {
    let ((queue, dead), calls) = (lab.dead_lettering().await, Recorder::default());
    lab.fill(&queue, [0]).await;
    let handler = calls.handler(async |call| match call.redelivered {
        false => Outcome::Requeue,
        true => Outcome::Reject,
    });
    let container = lab.container(&queue).start(handler).await.unwrap();
    lab.wait_ready(&dead, 1).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.count(), 2);
}

async fn the_policy_can_be_requeue_or_reject(lab: &Lab) {
    for (policy, attempts, dead_letters) in
        [(OnFailure::Requeue, vec![1, 2, 3, 1], 0), (OnFailure::Reject, vec![1, 2, 3], 1)]
    {
        let ((queue, dead), calls) = (lab.dead_lettering().await, Recorder::default());
        lab.fill(&queue, [0]).await;
        let builder = lab.container(&queue).retry(quick()).on_failure(policy);
        let container = builder.start(calls.failing(|call| !call.redelivered)).await.unwrap();
        calls.wait_begun(attempts.len()).await;
        lab.finish(&container, &queue).await;
        lab.wait_ready(&dead, dead_letters).await;
        assert_eq!(Vec::from_iter(calls.all().iter().map(|call| call.attempt)), attempts);
        assert_eq!(lab.inspect(&format!("{queue}.parked")).await, None);
    }
}

/// Waits for a message's fate, which must be parking, and gives the attempts and the reason.
async fn parked_one(lab: &Lab, queue: &str) -> (u32, String) {
    match lab.memory().fate(lab.memory().publish(numbered(queue, 0))).await {
        Fate::Parked { attempts, reason, .. } => (attempts, reason),
        other => panic!("{other:?}"),
    }
}

async fn a_permanent_failure_skips_the_retries(lab: &Lab) {
    let queue = lab.filled(0).await;
    let handler = async || Err::<(), _>(Failure::permanent("no such customer"));
    let _container = lab.container(&queue).start(handler).await.unwrap();
    assert_eq!(parked_one(lab, &queue).await, (1, "no such customer".into()));
}

async fn the_reason_includes_the_causes(lab: &Lab) {
    let queue = lab.filled(0).await;
    let handler = async |message: Message| {
        std::ffi::CString::new([message.body(), b"\xff"].concat())?.into_string()?;
        leveret::ok()
    };
    let _container = lab.container(&queue).start(handler).await.unwrap();
    let (_, reason) = parked_one(lab, &queue).await;
    assert!(reason.contains("non-utf8 bytes: invalid utf-8 sequence"), "{reason}");
}

async fn a_handler_timeout_ends_each_attempt(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let builder = lab.container(&queue).handler_timeout(secs(5));
    let _container = builder.start(calls.taking(secs(60))).await.unwrap();
    assert_eq!(parked_one(lab, &queue).await, (3, "the handler timed out after 5s".into()));
    assert!(calls.all().iter().all(|call| call.ended == Some(call.began + secs(5))));
}

async fn a_hung_handler_is_parked_before_the_brokers_timeout(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = lab.container(&queue).start(std::future::pending::<()>).await.unwrap();
    let events = Events::of(&container);
    assert_eq!(parked_one(lab, &queue).await.0, 1);
    assert_eq!(events.failures(), [""; 0]);
}

async fn a_temporary_queue_gets_no_parking_queue(lab: &Lab) {
    for describe in [Queue::exclusive, |name| Queue::durable(name).auto_delete()] {
        let (queue, calls) = (lab.name(), Recorder::default());
        let builder = lab.container(&queue).declare(describe(queue.clone()));
        let container = builder.start(calls.failing(|_| true)).await.unwrap();
        let events = Events::of(&container);
        let id = lab.memory().publish(numbered(&queue, 0));
        assert!(matches!(lab.memory().fate(id).await, Fate::Dropped(_)));
        events.wait(|event| matches!(event, Event::AttemptFailed { will_retry: false, .. })).await;
        assert_eq!(lab.inspect(&format!("{queue}.parked")).await, None);
    }
}

#[derive(Debug)]
struct Unprintable;

impl std::error::Error for Unprintable {}

impl std::fmt::Display for Unprintable {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        panic!("a bug");
    }
}

async fn an_error_whose_display_panics_costs_no_slot(lab: &Lab) {
    let (queue, calls) = (lab.filled(2).await, Recorder::default());
    let handler = calls.handler(async |c| if c.number == 0 { Err(Unprintable) } else { Ok(()) });
    let _container = lab.container(&queue).start(handler).await.unwrap();
    calls.wait_succeeded(1).await;
    lab.parked(&queue, 1).await;
}
