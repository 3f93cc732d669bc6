//! Stopping: running work finishes, its acks arrive, the rest goes back, the deadline holds.

use leveret::amqp::Queue;
use leveret::testkit::CallKind;
use leveret::{Error, HealthState, Layout, Retry};

use crate::harness::*;

on_every_broker!(
    running_work_finishes_and_the_rest_goes_back,
    every_ack_arrives_when_stopped_at_full_speed,
    a_job_that_overruns_is_left_for_redelivery,
    during_an_outage_it_returns_and_nothing_reappears,
    dropping_the_last_handle_stops_gracefully,
    an_ordered_consumer_leaves_the_rest_in_order,
);
in_memory!(
    the_deadline_holds_when_the_broker_is_silent,
    says_so_when_the_last_acks_may_be_lost,
    does_not_wait_out_a_retry,
    run_until_stops_on_its_signal,
    leaves_another_container_on_the_connection_running,
    a_timeout_of_zero_or_of_ages_works,
    a_stop_at_any_moment_is_clean,
);

async fn running_work_finishes_and_the_rest_goes_back(lab: &Lab) {
    for (describe, layout) in
        [(Queue::quorum as fn(_) -> _, Layout::Pooled), (Queue::durable, Layout::Simple)]
    {
        let (queue, calls, latch) =
            (lab.queue(describe).await, Recorder::default(), Latch::default());
        lab.fill(&queue, 0..50).await;
        let builder = lab.container(&queue).concurrency(4).prefetch(10).layout(layout);
        let container = builder.start(calls.behind(&latch)).await.unwrap();
        calls.wait_begun(4).await;
        let (stopped, ()) = tokio::join!(biased; container.stop(), async {
            lab.wait_ready(&queue, 46).await;
            latch.open();
        });
        stopped.unwrap();
        assert_eq!((calls.count(), calls.succeeded()), (4, 4));
        let mut all = [numbers(&lab.read(&queue, 46).await), calls.numbers()].concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..50));
        assert_eq!(container.health().overall.state, HealthState::Stopped);
        eventually(async || lab.connections() == 0).await;
    }
}

/// A quorum queue's channel buffers acks while the queue is busy, and a close can outrun them.
async fn every_ack_arrives_when_stopped_at_full_speed(lab: &Lab) {
    let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
    lab.fill(&queue, 0..3000).await;
    for round in 0..6 {
        let builder = lab.container(&queue).concurrency([1, 16][round % 2]);
        let container = builder.start(calls.taking(ms(round as u64 % 2))).await.unwrap();
        calls.wait_succeeded(500 * (round + 1)).await;
        container.stop().await.unwrap();
    }
    lab.wait_ready(&queue, 0).await;
    assert_eq!(calls.count(), 3000);
}

async fn a_job_that_overruns_is_left_for_redelivery(lab: &Lab) {
    let (queue, calls) = (lab.filled(2).await, Recorder::default());
    let handler = calls.handler(|call| sleep(if call.number == 0 { secs(1000) } else { ms(0) }));
    let builder = lab.container(&queue).concurrency(2).shutdown_timeout(ms(300));
    let container = builder.start(handler).await.unwrap();
    calls.wait_succeeded(1).await;
    let error = container.stop().await.unwrap_err();
    assert!(matches!(error, Error::StopTimedOut { abandoned: 1, .. }), "{error}");
    assert_eq!(container.stop().await.unwrap_err().to_string(), error.to_string());
    eventually(async || calls.running() == 0).await;
    assert_eq!(numbers(&lab.read(&queue, 1).await), [0]);
}

async fn the_deadline_holds_when_the_broker_is_silent(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let container = lab.container(&queue).concurrency(2).start(calls.taking(secs(1000))).await;
    calls.wait_begun(2).await;
    lab.memory().ignore_next(CallKind::Cancel, 100);
    lab.memory().ignore_next(CallKind::Close, 100);
    let began = Instant::now();
    let error = container.unwrap().stop().await.unwrap_err();
    assert!(matches!(error, Error::StopTimedOut { abandoned: 2, .. }), "{error}");
    assert!((secs(24)..=secs(25)).contains(&began.elapsed()), "{:?}", began.elapsed());
}

async fn says_so_when_the_last_acks_may_be_lost(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let container = lab.container(&queue).start(calls.taking(secs(1))).await.unwrap();
    calls.wait_begun(1).await;
    lab.memory().cut_at_next(CallKind::Settle, 1);
    container.stop().await.unwrap_err();
    lab.wait_ready(&queue, 1).await;
}

async fn during_an_outage_it_returns_and_nothing_reappears(lab: &Lab) {
    let queue = lab.filled(0).await;
    let builder = lab.container(&queue).concurrency(4).layout(Layout::Simple);
    let container = builder.start(async || {}).await.unwrap();
    lab.go_down();
    eventually(async || container.health().overall.state == HealthState::Recovering).await;
    container.stop().await.unwrap();
    lab.come_back();
    sleep(ms(300)).await;
    assert_eq!(lab.connections(), 0);
    lab.wait_consumers(&queue, 0).await;
    let second = futures_util::FutureExt::now_or_never(container.stop());
    assert!(matches!(second, Some(Ok(()))), "{second:?}");
}

async fn dropping_the_last_handle_stops_gracefully(lab: &Lab) {
    let (queue, calls, latch) = (lab.filled(10).await, Recorder::default(), Latch::default());
    let builder = lab.container(&queue).concurrency(2).prefetch(5);
    let container = builder.start(calls.behind(&latch)).await.unwrap();
    drop(container.clone());
    calls.wait_begun(2).await;
    assert!(container.health().is_consuming());
    drop(container);
    lab.wait_ready(&queue, 8).await;
    latch.open();
    eventually(async || lab.connections() == 0).await;
    lab.wait_ready(&queue, 8).await;
    assert_eq!((calls.count(), calls.succeeded()), (2, 2));
}

async fn an_ordered_consumer_leaves_the_rest_in_order(lab: &Lab) {
    let (queue, calls) = (lab.filled(200).await, Recorder::default());
    for round in 1..=4 {
        let container =
            lab.container(&queue).prefetch(30).start(calls.taking(ms(1))).await.unwrap();
        calls.wait_succeeded(50 * round).await;
        container.stop().await.unwrap();
    }
    assert_eq!(calls.numbers(), Vec::from_iter(0..200));
}

async fn does_not_wait_out_a_retry(lab: &Lab) {
    for concurrency in [1, 2] {
        let (queue, calls) = (lab.filled(1).await, Recorder::default());
        let builder = lab.container(&queue).retry(Retry::default().backoff(secs(10)));
        let container = builder.concurrency(concurrency).start(calls.failing(|_| true)).await;
        calls.wait_begun(1).await;
        let began = Instant::now();
        container.unwrap().stop().await.unwrap();
        assert!(began.elapsed() < ms(100));
        assert_eq!((lab.memory().queue(&queue).ready, calls.count()), (1, 1));
    }
}

async fn run_until_stops_on_its_signal(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let container = lab.container(&queue).start(calls.taking(secs(2))).await.unwrap();
    container.run_until(sleep(secs(5))).await.unwrap();
    assert_eq!((calls.succeeded(), lab.memory().queue(&queue).ready), (3, 7));
}

async fn leaves_another_container_on_the_connection_running(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let leaving = lab.container(&queue).start(async || {}).await.unwrap();
    let staying = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&staying);
    assert_eq!(lab.connections(), 1);
    leaving.stop().await.unwrap();
    lab.fill(&queue, 0..5).await;
    calls.wait_succeeded(5).await;
    assert_eq!(events.failures(), [""; 0]);
}

async fn a_timeout_of_zero_or_of_ages_works(lab: &Lab) {
    let (queue, calls) = (lab.filled(2).await, Recorder::default());
    let builder = lab.container(&queue).shutdown_timeout(ms(0));
    let hasty = builder.start(calls.taking(secs(100))).await.unwrap();
    calls.wait_begun(1).await;
    hasty.stop().await.unwrap_err();
    lab.wait_ready(&queue, 2).await;

    let ages = Duration::MAX;
    let builder = lab.container(&queue).shutdown_timeout(ages).start_timeout(ages);
    let builder = builder.handler_timeout(ages).delivery_timeout(ages);
    let patient = builder.start(calls.taking(secs(100))).await.unwrap();
    calls.wait_begun(2).await;
    patient.stop().await.unwrap();
    assert_eq!(calls.succeeded(), 1);
}

/// The moments cover each step of the first resizes.
async fn a_stop_at_any_moment_is_clean(lab: &Lab) {
    lab.delay(ms(10));
    for (moment, concurrency) in (0..200).step_by(3).zip([1, 4].into_iter().cycle()) {
        let (queue, calls) = (lab.filled(300).await, Recorder::default());
        let builder = lab.container(&queue).concurrency(concurrency);
        let container = builder.start(calls.taking(ms(1))).await.unwrap();
        let stopped = container.run_until(sleep(ms(moment))).await;
        assert!(stopped.is_ok(), "at {moment} ms: {stopped:?}");
        assert_eq!(lab.memory().queue(&queue).ready + calls.succeeded(), 300, "at {moment} ms");
    }
}
