//! Holding work back on purpose: pauses and the rate limit.

use leveret::amqp::Queue;
use leveret::{Container, HealthState, Layout};

use crate::harness::*;

on_every_broker!(
    a_pause_returns_the_buffer_and_outlasts_a_reconnect,
    a_pause_does_not_delete_an_auto_delete_queue,
    a_rate_limit_spaces_attempts,
);
in_memory!(
    a_pause_outlasts_the_ack_timeout,
    a_pause_keeps_order_and_attempts_resume_after_it,
    a_second_pause_keeps_the_order_of_a_quorum_queue,
    a_pause_that_is_lifted_at_once_stalls_nothing,
    a_paused_container_stops_at_once,
    a_rate_limit_is_for_the_whole_container_and_no_other,
    a_rate_limit_saves_up_no_burst,
);

async fn paused(container: &Container) {
    eventually(async || container.health().overall.state == HealthState::Paused).await;
}

async fn a_pause_returns_the_buffer_and_outlasts_a_reconnect(lab: &Lab) {
    for (describe, concurrency) in [(Queue::durable as fn(_) -> _, 1), (Queue::quorum, 4)] {
        let (queue, calls, latch) =
            (lab.queue(describe).await, Recorder::default(), Latch::default());
        lab.fill(&queue, 0..50).await;
        let builder = lab.container(&queue).concurrency(concurrency).prefetch(20);
        let container = builder.start(calls.behind(&latch)).await.unwrap();
        calls.wait_begun(concurrency).await;
        container.pause();
        latch.open();
        paused(&container).await;
        lab.wait_ready(&queue, 50 - concurrency).await;
        lab.cut();
        sleep(ms(50)).await;
        assert_eq!(container.health().overall.state, HealthState::Paused);
        assert_eq!(calls.count(), concurrency);
        container.resume();
        calls.wait_succeeded(50).await;
        eventually(async || container.health().is_consuming()).await;
        lab.finish(&container, &queue).await;
        assert_eq!(calls.count(), 50);
    }
}

async fn a_pause_does_not_delete_an_auto_delete_queue(lab: &Lab) {
    for is_ours in [true, false] {
        let describe = |name| Queue::durable(name).auto_delete();
        let (queue, calls) = (lab.queue(describe).await, Recorder::default());
        let builder = lab.container(&queue).concurrency(2);
        let builder = if is_ours { builder.declare(describe(queue.clone())) } else { builder };
        let container = builder.start(calls.taking(ms(0))).await.unwrap();
        container.pause();
        paused(&container).await;
        lab.fill(&queue, 0..20).await;
        sleep(ms(50)).await;
        assert_eq!(calls.count(), 0);
        container.resume();
        calls.wait_succeeded(20).await;
        calls.assert_each_once(20);
    }
}

async fn a_pause_outlasts_the_ack_timeout(lab: &Lab) {
    let auto_delete = |name| Queue::durable(name).auto_delete();
    for (describe, layout) in
        [(Queue::quorum as fn(_) -> _, Layout::Simple), (auto_delete, Layout::Pooled)]
    {
        let (queue, calls) = (lab.queue(describe).await, Recorder::default());
        lab.fill(&queue, 0..100).await;
        let builder = lab.container(&queue).concurrency(4).layout(layout).prefetch(10);
        let container = builder.start(calls.taking(secs(1))).await.unwrap();
        let events = Events::of(&container);
        sleep(ms(1500)).await;
        container.pause();
        sleep(secs(2 * 3600)).await;
        assert_eq!((container.health().overall.state, calls.succeeded()), (HealthState::Paused, 8));
        assert_eq!(events.failures(), [""; 0]);
        container.resume();
        calls.wait_succeeded(100).await;
        assert_eq!(calls.count(), 100);
    }
}

async fn a_pause_keeps_order_and_attempts_resume_after_it(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let handler = calls.failing(|call| call.number == 3 && !call.redelivered);
    let container = lab.container(&queue).prefetch(5).start(handler).await.unwrap();
    calls.wait_begun(4).await;
    container.pause();
    sleep(secs(60)).await;
    container.resume();
    calls.wait_succeeded(10).await;
    assert_eq!(calls.numbers(), [0, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9]);
}

async fn a_second_pause_keeps_the_order_of_a_quorum_queue(lab: &Lab) {
    let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
    lab.fill(&queue, 0..1000).await;
    let container = lab.container(&queue).start(calls.taking(ms(1))).await.unwrap();
    calls.wait_begun(500).await;
    for _ in 0..2 {
        container.pause();
        paused(&container).await;
        container.resume();
        calls.wait_begun(calls.count() + 1).await;
    }
    calls.wait_succeeded(1000).await;
    assert_eq!(calls.numbers(), Vec::from_iter(0..1000));
}

async fn a_pause_that_is_lifted_at_once_stalls_nothing(lab: &Lab) {
    lab.delay(ms(10));
    for concurrency in [1, 4] {
        let (queue, calls) = (lab.filled(3000).await, Recorder::default());
        let container =
            lab.container(&queue).concurrency(concurrency).start(calls.taking(ms(1))).await;
        let container = container.unwrap();
        for gap in 0..40 {
            container.pause();
            if gap % 2 == 1 {
                sleep(ms(gap)).await;
            }
            container.resume();
            calls.wait_begun((calls.count() + 3).min(3000)).await;
        }
        calls.wait_succeeded(3000).await;
        assert_eq!(calls.count(), 3000);
        assert!(concurrency > 1 || calls.numbers().is_sorted());
    }
}

async fn a_paused_container_stops_at_once(lab: &Lab) {
    let container = lab.container(&lab.filled(10).await).start(|| sleep(ms(5))).await.unwrap();
    container.pause();
    paused(&container).await;
    let began = Instant::now();
    container.stop().await.unwrap();
    assert_eq!((began.elapsed(), lab.connections()), (ms(0), 0));
}

async fn a_rate_limit_spaces_attempts(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(41).await, Recorder::default(), Instant::now());
    let builder = lab.container(&queue).concurrency(4).rate_limit(200);
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(41).await;
    assert!(began.elapsed() >= ms(195), "{:?}", began.elapsed());
    lab.finish(&container, &queue).await;
}

async fn a_rate_limit_is_for_the_whole_container_and_no_other(lab: &Lab) {
    for layout in [Layout::Pooled, Layout::Simple] {
        let (limited, free, calls) =
            (lab.filled(1000).await, lab.filled(1000).await, Recorder::default());
        let builder = lab.container(&limited).concurrency(4).layout(layout).rate_limit(10);
        let _limited = builder.start(calls.taking(ms(1))).await.unwrap();
        let free = lab.container(&free).start(|| sleep(ms(1))).await.unwrap();
        for _ in 0..30 {
            sleep(secs(1)).await;
            assert!(lab.memory().queue(&limited).unacked <= 12, "{layout:?}");
        }
        assert!((299..=301).contains(&calls.count()), "{layout:?}: {}", calls.count());
        assert_eq!(free.status().succeeded, 1000);
    }
}

async fn a_rate_limit_saves_up_no_burst(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(1..=64).rate_limit(5000);
    let _container = builder.start(calls.taking(ms(5))).await.unwrap();
    sleep(secs(60)).await;
    lab.fill(&queue, 0..15_000).await;
    sleep(secs(1)).await;
    let first = calls.count();
    sleep(secs(1)).await;
    let second = calls.count() - first;
    assert!(first <= 5030 && (4900..=5030).contains(&second), "{first}, then {second}");
}
