//! Which trouble fails a start, which stops a container, and the pauses in between.

use leveret::amqp::Queue;
use leveret::backend::ErrorKind;
use leveret::testkit::CallKind;
use leveret::{Backoff, Error, Event, Recovery, Severity};

use super::*;

on_every_broker!(
    a_tolerated_missing_queue_is_consumed_whenever_it_is_there,
    a_tolerated_mismatch_is_used_as_it_is,
    a_fatal_mismatch_fails_the_start_and_later_stops_the_container,
);
in_memory!(
    springs_defaults_look_four_times_for_a_missing_queue,
    a_queue_that_appears_during_the_retries_is_in_time,
    springs_defaults_go_on_with_some_queues_and_probe_for_the_rest,
    springs_defaults_stop_when_every_queue_is_gone,
    the_direct_layout_fails_the_start_for_any_missing_queue,
    springs_defaults_start_without_a_broker,
    a_fault_while_starting_is_retried,
    a_refused_login_can_be_fatal_or_tolerated,
    a_back_off_that_runs_out_stops_the_container,
    a_limited_back_off_starts_afresh_for_each_outage,
);

async fn springs_defaults_look_four_times_for_a_missing_queue(lab: &Lab) {
    let began = Instant::now();
    let error = like_spring(lab, "absent").start(async || {}).await.unwrap_err();
    assert!(matches!(error, Error::MissingQueue(_)), "{error}");
    let looks = operations(lab).into_iter().filter(|o| matches!(o, Operation::InspectQueue(_)));
    assert_eq!((looks.count(), began.elapsed().as_secs()), (4, 15));
}

async fn a_queue_that_appears_during_the_retries_is_in_time(lab: &Lab) {
    let (started, ()) = tokio::join!(like_spring(lab, "late").start(async || {}), async {
        sleep(secs(12)).await;
        lab.declare(Queue::durable("late")).await;
    });
    assert!(started.unwrap().health().is_consuming());
}

async fn a_tolerated_missing_queue_is_consumed_whenever_it_is_there(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let recovery = Recovery::default().missing_queue(Severity::Tolerate);
    let builder = lab.container(&queue).recovery(recovery);
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    for round in 0..2 {
        eventually(async || state(&container) == HealthState::Recovering).await;
        lab.declare(Queue::durable(&queue)).await;
        lab.fill(&queue, [round]).await;
        calls.wait_succeeded(round + 1).await;
        lab.delete_queue(&queue).await;
    }
    container.stop().await.unwrap();
}

async fn springs_defaults_go_on_with_some_queues_and_probe_for_the_rest(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let builder = like_spring(lab, &queue).queue("late");
    let _container = builder.start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(1).await;
    assert_eq!(lab.memory().queue(&queue).consumers[0].prefetch, 250);
    lab.declare(Queue::durable("late")).await;
    sleep(secs(59)).await;
    assert_eq!(consumer_tags(lab, "late").len(), 0);
    sleep(secs(2)).await;
    assert_eq!(lab.memory().queue("late").consumers[0].prefetch, 250);
}

async fn springs_defaults_stop_when_every_queue_is_gone(lab: &Lab) {
    let (one, other) = (lab.filled(0).await, lab.filled(0).await);
    let container = like_spring(lab, &one).queue(&other).start(async || {}).await.unwrap();
    let events = Events::of(&container);
    lab.delete_queue(&one).await;
    sleep(secs(600)).await;
    assert_eq!(container.health().queues[&other].state, HealthState::Consuming);
    lab.delete_queue(&other).await;
    let began = Instant::now();
    assert!(matches!(container.stopped().await, Err(Error::MissingQueue(_))));
    assert!((15..=20).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    events.wait(|event| matches!(event, Event::ConsumerFailed { fatal: true, .. })).await;
}

async fn the_direct_layout_fails_the_start_for_any_missing_queue(lab: &Lab) {
    let builder = lab.container(&lab.filled(0).await).queue("absent").layout(Layout::Direct);
    let error = builder.start(async || {}).await.unwrap_err();
    assert!(matches!(error, Error::MissingQueue(queue) if queue == "absent"));
}

fn bounded(queue: &str) -> Queue {
    Queue::durable(queue).argument("x-max-length", 100)
}

async fn a_tolerated_mismatch_is_used_as_it_is(lab: &Lab) {
    let (queue, next, calls) = (lab.filled(1).await, lab.name(), Recorder::default());
    let builder = like_spring(lab, &queue).declare(bounded(&queue)).declare(bounded(&next));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(1).await;
    assert!(lab.inspect(&next).await.is_some(), "later declarations are still made");
    lab.finish(&container, &queue).await;
}

async fn a_fatal_mismatch_fails_the_start_and_later_stops_the_container(lab: &Lab) {
    let queue = lab.filled(0).await;
    let recovery = Recovery::default().mismatch(Severity::Fatal);
    let builder = || lab.container(&queue).declare(bounded(&queue)).recovery(recovery.clone());
    assert!(matches!(builder().start(async || {}).await, Err(Error::Mismatch { .. })));
    lab.delete_queue(&queue).await;
    let container = builder().start(async || {}).await.unwrap();
    lab.go_down();
    lab.delete_queue(&queue).await;
    lab.declare(Queue::durable(&queue)).await;
    lab.come_back();
    assert!(matches!(container.stopped().await, Err(Error::Mismatch { .. })));
}

async fn springs_defaults_start_without_a_broker(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(1).await, Recorder::default(), Instant::now());
    lab.go_down();
    let container = like_spring(lab, &queue).start(calls.taking(ms(0))).await.unwrap();
    assert_eq!((state(&container), began.elapsed().as_secs()), (HealthState::Recovering, 0));
    sleep(secs(601)).await;
    lab.come_back();
    calls.wait_succeeded(1).await;
    assert_eq!((calls.all()[0].began - began).as_secs(), 605);
}

async fn a_fault_while_starting_is_retried(lab: &Lab) {
    for call in [CallKind::InspectQueue, CallKind::Prefetch] {
        let (queue, calls) = (lab.filled(1).await, Recorder::default());
        lab.memory().cut_at_next(call, 2);
        let container = like_spring(lab, &queue).start(calls.taking(ms(0))).await.unwrap();
        let events = Events::of(&container);
        calls.wait_succeeded(1).await;
        lab.finish(&container, &queue).await;
        assert_eq!(events.failures().len(), 2);
    }
}

async fn a_refused_login_can_be_fatal_or_tolerated(lab: &Lab) {
    let queue = lab.filled(0).await;
    let fatal = like_spring(lab, &queue).start(async || {}).await.unwrap();
    lab.memory().refuse_logins();
    lab.cut();
    assert_eq!(fatal.stopped().await.unwrap_err().kind(), Some(ErrorKind::Login));
    let refused = like_spring(lab, &queue).start(async || {}).await.unwrap_err();
    assert_eq!(refused.kind(), Some(ErrorKind::Login));

    let recovery = Recovery::default().refused_login(Severity::Tolerate);
    let tolerant = lab.container(&queue).recovery(recovery).start(async || {}).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!(state(&tolerant), HealthState::Recovering);
    lab.memory().allow_logins();
    lab.wait_consumers(&queue, 1).await;
}

fn three_pauses() -> Recovery {
    Recovery::default().backoff(Backoff::fixed(secs(1)).limit(Some(3)))
}

async fn a_back_off_that_runs_out_stops_the_container(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.go_down();
    for layout in LAYOUTS {
        let (recovery, began) = (three_pauses().wait_at_start(false), Instant::now());
        let builder = lab.container(&queue).layout(layout).recovery(recovery);
        let error = builder.start(async || {}).await.unwrap().stopped().await.unwrap_err();
        assert_eq!((error.kind(), began.elapsed().as_secs()), (Some(ErrorKind::Connection), 3));
    }
}

async fn a_limited_back_off_starts_afresh_for_each_outage(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = lab.container(&queue).recovery(three_pauses());
    let container = container.start(async || {}).await.unwrap();
    for _ in 0..10 {
        lab.go_down();
        sleep(ms(2500)).await;
        lab.come_back();
        sleep(secs(10)).await;
        assert!(container.health().is_consuming());
    }
}
