//! Stateless and stateful retry.

use leveret::amqp::{Binding, Exchange};
use leveret::{Batch, Failure, Message, Outcome};

use super::*;

on_every_broker!(both_kinds_make_three_attempts_and_then_park);
in_memory!(
    stateful_retry_counts_messages_that_have_no_id,
    stateful_retry_ends_for_messages_that_look_alike,
    stateful_retry_ends_for_an_item_of_a_producer_batch,
    stateful_retry_ends_for_a_batch_that_fails_as_a_whole,
    a_missing_id_can_be_made_fatal,
    a_copy_goes_to_the_parking_queue_and_remembers_its_route,
);

fn stateful(lab: &Lab, queue: &str) -> ContainerBuilder {
    lab.container(queue).retry(quick_retry().stateful(true)).circuit_breaker(false)
}

async fn both_kinds_make_three_attempts_and_then_park(lab: &Lab) {
    for is_stateful in [false, true] {
        let (queue, calls) = (lab.filled(0).await, Recorder::default());
        lab.publish((0..10).map(|number| replies::request(&queue, number, ""))).await;
        let builder = stateful(lab, &queue).retry(quick_retry().stateful(is_stateful));
        let container = builder.start(calls.failing(|_| true)).await.unwrap();
        lab.parked(&queue, 10).await;
        lab.finish(&container, &queue).await;
        for number in 0..10 {
            let seen = calls.of(number).into_iter().map(|call| (call.attempt, call.redelivered));
            assert_eq!(Vec::from_iter(seen), [(1, false), (2, is_stateful), (3, is_stateful)]);
        }
    }
}

async fn stateful_retry_counts_messages_that_have_no_id(lab: &Lab) {
    let (queue, calls) = (lab.filled(2).await, Recorder::default());
    let container = stateful(lab, &queue).start(calls.failing(|_| true)).await.unwrap();
    lab.parked(&queue, 2).await;
    assert_eq!((calls.count(), state(&container)), (6, HealthState::Consuming));
}

async fn stateful_retry_ends_for_messages_that_look_alike(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    lab.fill(&queue, [7; 4]).await;
    let builder = stateful(lab, &queue).concurrency(4);
    let _container = builder.start(calls.failing(|_| true)).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(lab.memory().queue(&format!("{queue}.parked")).ready, 4, "{}", calls.count());
}

async fn stateful_retry_ends_for_an_item_of_a_producer_batch(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    lab.publish([producer_batch(&queue, &["0", "1", "2"])]).await;
    let handler = calls.failing(|call| call.number == 1);
    let _container = stateful(lab, &queue).start(handler).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(calls.count(), 5);
    assert_eq!(numbers(&lab.parked(&queue, 1).await), [1]);
}

async fn stateful_retry_ends_for_a_batch_that_fails_as_a_whole(lab: &Lab) {
    let queue = lab.filled(3).await;
    let handler = async |batch: Batch<Message>| match batch.iter().any(|m| m.body() == b"1") {
        true => Err("one"),
        false => Ok(()),
    };
    let container = stateful(lab, &queue).start(handler).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(container.status().succeeded, 2);
    assert_eq!(numbers(&lab.parked(&queue, 1).await), [1]);
}

async fn a_missing_id_can_be_made_fatal(lab: &Lab) {
    let queue = lab.filled(1).await;
    let builder = stateful(lab, &queue).on_error(|message, failure| {
        let is_anonymous = message.redelivered() && message.properties().message_id.is_none();
        Outcome::Failed(if is_anonymous { Failure::fatal("no message id") } else { failure })
    });
    let container = builder.start(async || Err::<(), _>("no luck")).await.unwrap();
    assert!(container.stopped().await.unwrap_err().to_string().contains("no message id"));
    lab.wait_ready(&queue, 1).await;
}

async fn a_copy_goes_to_the_parking_queue_and_remembers_its_route(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.declare(Exchange::topic("shop")).await;
    lab.declare(Binding::new("shop", "#", &queue)).await;
    lab.publish([Publication::to_exchange("shop", "some.key")]).await;
    let _container = lab.container(&queue).start(async || Err::<(), _>("no luck")).await.unwrap();
    let copy = &lab.parked(&queue, 1).await[0];
    assert_eq!(copy.headers["x-original-exchange"], "shop".into());
    assert_eq!(copy.headers["x-original-routingKey"], "some.key".into());
}
