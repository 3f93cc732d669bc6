//! Copies of awkward messages, and copies that cannot be made.

use leveret::amqp::{Publication, Queue};
use leveret::testkit::{Fate, Permission};
use leveret::{Container, Event, Failure, HealthState, OnFailure};

use super::{attempts, delays, on_each_version};
use crate::harness::*;

on_every_broker!(
    however_full_its_frame_a_message_runs_out_of_attempts_and_is_parked,
    a_full_parking_queue_holds_the_original_until_it_has_room,
    a_body_over_the_limit_is_parked_whole_without_an_attempt,
);
in_memory!(
    text_that_no_client_can_send_is_escaped,
    hours_without_the_right_to_park_lose_nothing,
    hours_with_only_the_right_to_read_lose_nothing,
    hours_of_alarm_lose_nothing,
    a_suspended_queue_stays_blocked_through_a_reconnect_and_spares_the_others,
    a_stop_while_suspended_leaves_the_message_in_its_queue,
);

async fn however_full_its_frame_a_message_runs_out_of_attempts_and_is_parked(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let sizes = [120_000, 129_000, 130_000, 130_400, 130_700, 130_900];
    let filled = |(number, size)| numbered(&queue, number).header("filler", "x".repeat(size));
    lab.publish(sizes.into_iter().enumerate().map(filled)).await;
    let builder = lab.container(&queue).retry(delays([ms(20), ms(20)])).circuit_breaker(false);
    let handler = calls.handler(async |_| Err::<(), _>("long ".repeat(1000)));
    let container = builder.start(handler).await.unwrap();
    let events = Events::of(&container);
    for copy in lab.parked(&queue, sizes.len()).await {
        let size = copy.headers["filler"].as_str().unwrap().len();
        assert_eq!(size, sizes[number(&copy.body)]);
    }
    assert_eq!(attempts(&calls, 0), [1, 2, 3]);
    assert!((1..sizes.len()).all(|number| [1, 2, 3].starts_with(&attempts(&calls, number))));
    lab.finish(&container, &queue).await;
    assert_eq!(events.failures(), [""; 0]);
}

async fn text_that_no_client_can_send_is_escaped(lab: &Lab) {
    let queue = lab.filled(0).await;
    let mut original = numbered(&queue, 0).header("a\0b", 1);
    original.properties.correlation_id = Some("\0\u{1}".into());
    lab.publish([original]).await;
    let _container = start(lab, &[&queue], OnFailure::Park).await;
    let copy = lab.parked(&queue, 1).await.remove(0);
    assert_eq!(copy.properties.correlation_id.as_deref(), Some("\\0\u{1}"));
    assert_eq!(copy.headers["a\\0b"], 1.into());
}

async fn a_body_over_the_limit_is_parked_whole_without_an_attempt(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let body = |number: usize, size| Publication::to_queue(&queue).body(format!("{number:<size$}"));
    lab.publish([body(0, 1001), body(1, 1000)]).await;
    let container = lab.container(&queue).max_body(1000).start(calls.taking(ms(0))).await.unwrap();
    let copy = lab.parked(&queue, 1).await.remove(0);
    assert_eq!(copy.body.len(), 1001);
    assert!(copy.headers["x-exception-message"].as_str().unwrap().contains("`max_body` is 1000"));
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.numbers(), [1]);
}

/// Starts a container that gives up on the messages below 3 at once.
async fn start(lab: &Lab, queues: &[&str], on_failure: OnFailure) -> Container {
    let handler = Recorder::default().handler(async |call| match call.number {
        0..3 => Err(Failure::permanent("no luck")),
        _ => Ok(()),
    });
    let queues = queues.iter().map(ToString::to_string);
    let builder = Container::builder(&lab.broker).queues(queues).on_failure(on_failure);
    builder.start(handler).await.unwrap()
}

fn is_blocked(container: &Container, queue: &str) -> bool {
    let condition = &container.health().queues[queue];
    condition.state == HealthState::Blocked
        && condition.cause.as_ref().is_some_and(|cause| cause.contains("cannot be copied"))
}

async fn a_full_parking_queue_holds_the_original_until_it_has_room(lab: &Lab) {
    let limited = |name| {
        Queue::durable(name).argument("x-max-length", 1).argument("x-overflow", "reject-publish")
    };
    let (queue, parking) = (lab.queue(Queue::quorum).await, lab.queue(limited).await);
    lab.fill(&parking, [100]).await;
    let container = start(lab, &[&queue], OnFailure::ParkIn(parking.clone())).await;
    lab.fill(&queue, [0, 10, 11]).await;
    eventually(async || is_blocked(&container, &queue) && container.status().succeeded == 2).await;

    let drained = Recorder::default();
    let builder = lab.container_elsewhere(&parking).on_failure(OnFailure::Reject);
    let reader = builder.start(drained.taking(ms(0))).await.unwrap();
    drained.wait_succeeded(2).await;
    eventually(async || container.health().is_consuming()).await;
    lab.finish(&container, &queue).await;
    lab.finish(&reader, &parking).await;
    assert_eq!((drained.numbers(), container.status().failed), (vec![100, 0], 1));
}

/// `set` turns the fault on and off, for the queue that it is given.
async fn outlast(lab: &Lab, set: impl Fn(&str, bool)) {
    let (memory, queue) = (lab.memory(), lab.queue(Queue::quorum).await);
    let container = start(lab, &[&queue], OnFailure::Park).await;
    let events = Events::of(&container);
    set(&queue, true);
    let ids = [0, 1, 2].map(|number| memory.publish(numbered(&queue, number)));
    lab.fill(&queue, 3..100).await;
    sleep(secs(3 * 3600)).await;

    assert!(is_blocked(&container, &queue), "{:?}", container.health());
    assert_eq!(container.status().succeeded, 97);
    assert_eq!(events.count(|event| matches!(event, Event::QueueSuspended { .. })), 1);
    assert_eq!((memory.queue(&queue).ready, memory.queue(&queue).consumers.len()), (3, 0));
    assert!(ids.iter().all(|id| memory.deliveries(*id) <= 2));
    assert!(memory.wire_log().len() < 3 * 3 * 3600, "it spins");

    set(&queue, false);
    lab.fill(&queue, [100]).await;
    memory.drained(&queue).await;
    assert!(ids.iter().all(|id| matches!(memory.fate_now(*id), Some(Fate::Parked { .. }))));
    assert!(memory.queue(&format!("{queue}.parked")).ready <= 6, "copies piled up");
    assert!(container.health().is_consuming());
}

fn deny(lab: &Lab, permission: Permission, name: &str, on: bool) {
    if on { lab.memory().deny(permission, name) } else { lab.memory().allow(permission, name) }
}

async fn hours_without_the_right_to_park_lose_nothing(lab: &Lab) {
    outlast(lab, |_, on| deny(lab, Permission::Publish, "amq.default", on)).await;
}

async fn hours_with_only_the_right_to_read_lose_nothing(lab: &Lab) {
    outlast(lab, |queue, on| {
        deny(lab, Permission::Declare, queue, on);
        deny(lab, Permission::Publish, "amq.default", on);
    })
    .await;
}

async fn hours_of_alarm_lose_nothing(_: &Lab) {
    on_each_version(async |lab| {
        let memory = lab.memory();
        let set = |_: &str, on| match on {
            true => memory.withhold_confirms(),
            false => memory.release_confirms(),
        };
        outlast(lab, set).await;
    })
    .await;
}

async fn a_suspended_queue_stays_blocked_through_a_reconnect_and_spares_the_others(lab: &Lab) {
    let (queue, other) = (lab.queue(Queue::quorum).await, lab.filled(0).await);
    let container = start(lab, &[&queue, &other], OnFailure::Park).await;
    deny(lab, Permission::Publish, &format!("{queue}.parked"), true);
    lab.fill(&queue, [0]).await;
    lab.wait_consumers(&queue, 0).await;
    lab.cut();
    lab.fill(&other, 10..20).await;
    sleep(secs(60)).await;
    assert!(is_blocked(&container, &queue), "{:?}", container.health());
    assert_eq!(container.health().queues[&other].state, HealthState::Consuming);
    assert_eq!((container.status().succeeded, lab.memory().queue(&queue).ready), (10, 1));
}

async fn a_stop_while_suspended_leaves_the_message_in_its_queue(lab: &Lab) {
    let queue = lab.queue(Queue::quorum).await;
    let container = start(lab, &[&queue], OnFailure::Park).await;
    deny(lab, Permission::Publish, "amq.default", true);
    lab.fill(&queue, [0]).await;
    lab.wait_consumers(&queue, 0).await;
    container.stop().await.unwrap();
    deny(lab, Permission::Publish, "amq.default", false);
    sleep(secs(60)).await;
    assert_eq!((lab.memory().queue(&queue).ready, lab.connections()), (1, 0));
}
