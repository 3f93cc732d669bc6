//! Retries that wait in the broker.

use std::sync::Arc;

use leveret::amqp::{Binding, Publication, Queue, Value};
use leveret::testkit::Fate;
use leveret::{Event, Failure, Message, OnFailure, Retry};
use parking_lot::Mutex;

use super::{attempts, delays, on_each_version};
use crate::harness::*;

on_every_broker!(
    attempts_grow_across_delays_and_start_afresh_after_parking,
    only_the_failed_queue_sees_the_retry_with_its_first_address,
    a_short_wait_passes_a_long_one,
    a_message_that_has_died_before_is_not_dropped_as_a_cycle,
    a_rejected_message_that_comes_round_starts_afresh,
    a_deleted_delay_queue_is_declared_again,
);
in_memory!(
    all_that_holds_on_each_version,
    waits_outlive_the_process_and_the_broker,
    the_handler_can_choose_the_delay,
    a_producers_forged_count_is_harmless,
    a_handler_and_its_policy_can_be_tested_without_a_broker,
);

async fn all_that_holds_on_each_version(_: &Lab) {
    on_each_version(attempts_grow_across_delays_and_start_afresh_after_parking).await;
    on_each_version(a_message_that_has_died_before_is_not_dropped_as_a_cycle).await;
    on_each_version(a_rejected_message_that_comes_round_starts_afresh).await;
}

async fn attempts_grow_across_delays_and_start_afresh_after_parking(lab: &Lab) {
    let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
    let retry = Retry::attempts(2).backoff(ms(1)).delays(vec![ms(20), ms(20), ms(30)]);
    let builder = lab.container(&queue).retry(retry).circuit_breaker(false);
    let container = builder.start(calls.failing(|_| true)).await.unwrap();
    lab.fill(&queue, [0]).await;
    let mut parked = lab.parked(&queue, 1).await.remove(0);
    assert_eq!(parked.headers["x-leveret-attempts"].as_i64(), Some(5));

    // As a shovel would move it.
    parked.routing_key.clone_from(&queue);
    lab.publish([parked]).await;
    lab.parked(&queue, 2).await;
    assert_eq!(attempts(&calls, 0), [1, 2, 3, 4, 5, 1, 2, 3, 4, 5]);
    lab.finish(&container, &queue).await;
}

async fn only_the_failed_queue_sees_the_retry_with_its_first_address(lab: &Lab) {
    let (queue, other, key) = (lab.filled(0).await, lab.filled(0).await, lab.name());
    for queue in [&queue, &other] {
        lab.declare(Binding::new("amq.topic", &key, queue)).await;
    }
    let seen = Arc::<Mutex<Vec<Publication>>>::default();
    let log = seen.clone();
    let handler = move |message: Message| {
        log.lock().push(message.to_publication());
        std::future::ready(if message.attempt() < 3 { Err("not yet") } else { Ok(()) })
    };
    let builder = lab.container(&queue).retry(delays([ms(20), ms(20)]));
    let container = builder.start(handler).await.unwrap();

    let mut original = Publication::to_exchange("amq.topic", &key).header("tenant", "acme");
    original.properties.correlation_id = Some("request".into());
    original.properties.priority = Some(4);
    lab.publish([original.clone().body("0")]).await;
    eventually(async || seen.lock().len() == 3).await;
    lab.finish(&container, &queue).await;
    for message in seen.lock().iter() {
        assert_eq!((&*message.exchange, &message.routing_key), ("amq.topic", &key));
        assert_eq!((&message.properties, &message.body[..]), (&original.properties, &b"0"[..]));
        assert_eq!(message.headers["tenant"], "acme".into());
    }
    assert_eq!(lab.inspect(&other).await.unwrap().ready, 1);
}

async fn a_short_wait_passes_a_long_one(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let handler = calls.failing(|call| call.number == 0 || (call.number, call.attempt) == (1, 1));
    let builder = lab.container(&queue).retry(delays([ms(20), secs(36_000)]));
    let container = builder.start(handler).await.unwrap();
    let long = format!("{queue}.retry.36000000ms");
    lab.wait_ready(&long, 1).await;
    lab.fill(&queue, 1..10).await;
    calls.wait_succeeded(9).await;
    assert_eq!((attempts(&calls, 0), attempts(&calls, 1)), (vec![1, 2], vec![1, 2]));
    lab.finish(&container, &queue).await;
    lab.delete_queue(&long).await;
}

async fn a_message_that_has_died_before_is_not_dropped_as_a_cycle(lab: &Lab) {
    // It expires out of the very queue that the retry must return it to.
    let ((queue, dead), calls) = (lab.dead_lettering().await, Recorder::default());
    let mut stale = numbered(&queue, 0);
    stale.properties.expiration = Some("1".into());
    lab.publish([stale]).await;
    let mut revived = lab.read(&dead, 1).await.remove(0);
    revived.routing_key.clone_from(&queue);
    lab.publish([revived]).await;

    let builder = lab.container(&queue).retry(delays([ms(20), ms(20)]));
    let container = builder.start(calls.failing(|_| true)).await.unwrap();
    let parked = lab.parked(&queue, 1).await.remove(0);
    assert_eq!(attempts(&calls, 0), [1, 2, 3]);
    let Value::Array(deaths) = &parked.headers["x-leveret-death"] else { panic!("{parked:?}") };
    assert!(
        matches!(&deaths[..], [Value::Table(death)] if death["queue"] == queue.as_str().into())
    );
    lab.finish(&container, &queue).await;
}

async fn a_rejected_message_that_comes_round_starts_afresh(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let dead_letters_to = |name: &str, next: &str| {
        Queue::durable(name)
            .argument("x-dead-letter-exchange", "")
            .argument("x-dead-letter-routing-key", next)
    };
    let detour = lab.name();
    lab.declare(dead_letters_to(&queue, &detour)).await;
    lab.declare(dead_letters_to(&detour, &queue).argument("x-message-ttl", 20)).await;
    lab.fill(&queue, [0]).await;
    let builder = lab.container(&queue).retry(delays([ms(20)])).on_failure(OnFailure::Reject);
    let container = builder.circuit_breaker(false).start(calls.failing(|_| true)).await.unwrap();
    calls.wait_begun(6).await;
    container.stop().await.unwrap();
    assert_eq!(attempts(&calls, 0)[..6], [1, 2, 1, 2, 1, 2]);
}

async fn a_deleted_delay_queue_is_declared_again(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let builder = lab.container(&queue).retry(delays([ms(20)]));
    let container = builder.start(calls.failing(|call| call.attempt == 1)).await.unwrap();
    lab.delete_queue(&format!("{queue}.retry.20ms")).await;
    lab.fill(&queue, [0]).await;
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
    assert_eq!(attempts(&calls, 0), [1, 2]);
}

async fn waits_outlive_the_process_and_the_broker(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let start = async || {
        let builder = lab.container_elsewhere(&queue).retry(delays([secs(60)]));
        builder.start(calls.failing(|call| call.attempt == 1)).await.unwrap()
    };
    // Neither of these may cut the wait short.
    let mut message = numbered(&queue, 0);
    (message.properties.persistent, message.properties.expiration) = (false, Some("5000".into()));
    lab.publish([message]).await;
    start().await.run_until(sleep(secs(10))).await.unwrap();
    lab.memory().restart();
    let _container = start().await;
    calls.wait_succeeded(1).await;
    let [first, second] = &calls.all()[..] else { panic!("{:?}", calls.all()) };
    assert_eq!((second.attempt, (second.began - first.began).as_secs()), (2, 60));
}

async fn the_handler_can_choose_the_delay(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let waits = [secs(2), secs(3500), secs(45)];
    let handler = calls.handler(move |call| async move {
        Err::<(), _>(Failure::from("later").retry_after(waits[call.attempt as usize - 1]))
    });
    let container = lab.container(&queue).start(handler).await.unwrap();
    let events = Events::of(&container);
    lab.parked(&queue, 1).await;
    let gaps = Vec::from_iter(calls.all().windows(2).map(|w| (w[1].began - w[0].began).as_secs()));
    assert_eq!(gaps, [2, 4000], "the long one is rounded up, and the last has no attempt left");
    assert_eq!(events.count(|event| matches!(event, Event::Delayed { .. })), 1);
}

async fn a_producers_forged_count_is_harmless(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let counts = [i64::MAX.into(), (-1).into(), u32::MAX.into(), "many".into(), Value::Null];
    lab.publish(counts.into_iter().enumerate().map(|(number, count)| {
        let death = [("queue".into(), format!("{queue}.retry.20ms").into())];
        numbered(&queue, number)
            .header("x-leveret-retry", count)
            .header("x-leveret-queue", &*queue)
            .header("x-original-exchange", "")
            .header("x-original-routingKey", "")
            .header("x-death", vec![Value::Table(death.into())])
    }))
    .await;
    let builder = lab.container(&queue).retry(delays([ms(20)])).circuit_breaker(false);
    let _container = builder.start(calls.failing(|_| true)).await.unwrap();
    lab.parked(&queue, 5).await;
    assert!((0..5).all(|number| (1..=2).contains(&calls.of(number).len())), "{:?}", calls.all());
}

async fn a_handler_and_its_policy_can_be_tested_without_a_broker(lab: &Lab) {
    async fn ship(message: Message) -> Result<(), &'static str> {
        let is_known = message.header("tenant") == Some("acme".into());
        if is_known && message.redelivered() { Ok(()) } else { Err("unknown tenant") }
    }
    let (queue, rabbit) = (lab.queue(Queue::quorum).await, lab.memory());
    let retry = Retry::default().delays(vec![secs(600), secs(7200)]);
    let _container = lab.container(&queue).retry(retry).start(ship).await.unwrap();
    let good = rabbit.publish_redelivered(numbered(&queue, 0).header("tenant", "acme"), 1);
    let bad = rabbit.publish(numbered(&queue, 1));
    assert_eq!(rabbit.fate(good).await, Fate::Acked);
    let (queue, reason) = (format!("{queue}.parked"), "unknown tenant".into());
    assert_eq!(rabbit.fate(bad).await, Fate::Parked { queue, reason, attempts: 5 });
    assert_eq!(rabbit.delayed_retries(bad), 2);
}
