//! Draining and unforced stops, and events.

use leveret::amqp::Queue;
use leveret::{Error, Event, Recovery, Severity, Shutdown};

use super::*;

on_every_broker!(a_draining_stop_works_through_the_buffer);
in_memory!(
    without_draining_only_the_running_message_finishes,
    a_drain_that_overruns_is_cut_short_and_loses_nothing,
    an_unforced_stop_lets_a_late_handler_finish_and_ack,
    idle_consumers_stop_at_once,
    idle_events_repeat_an_interval_apart_while_nothing_is_handled,
    events_tell_of_a_missing_queue_a_failure_and_a_restart,
);

async fn a_draining_stop_works_through_the_buffer(lab: &Lab) {
    let (queue, calls, latch) = (lab.filled(10).await, Recorder::default(), Latch::default());
    let builder = || like_spring(lab, &queue).prefetch(5).shutdown_timeout(secs(60));
    let container = builder().start(calls.behind(&latch)).await.unwrap();
    eventually(async || (container.status().running, container.status().buffered) == (1, 4)).await;
    let (stopped, ()) = tokio::join!(container.stop(), async {
        lab.wait_consumers(&queue, 0).await;
        latch.open();
    });
    stopped.unwrap();
    calls.assert_each_once(5);
    let container = builder().start(calls.behind(&latch)).await.unwrap();
    calls.wait_succeeded(10).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(10);
}

async fn without_draining_only_the_running_message_finishes(lab: &Lab) {
    for layout in LAYOUTS {
        let (queue, calls) = (lab.filled(5).await, Recorder::default());
        let builder = like_spring(lab, &queue).layout(layout).shutdown(Shutdown::default());
        let container = builder.start(calls.taking(secs(1))).await.unwrap();
        calls.wait_begun(1).await;
        container.stop().await.unwrap();
        assert_eq!((calls.succeeded(), lab.memory().queue(&queue).ready), (1, 4));
    }
}

async fn a_drain_that_overruns_is_cut_short_and_loses_nothing(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let container = like_spring(lab, &queue).start(calls.taking(secs(2))).await.unwrap();
    calls.wait_begun(1).await;
    let began = Instant::now();
    assert!(matches!(container.stop().await, Err(Error::StopTimedOut { abandoned: 1, .. })));
    assert!(began.elapsed() <= secs(5));
    assert_eq!((calls.succeeded(), calls.running()), (2, 0));
    lab.wait_ready(&queue, 8).await;
}

async fn an_unforced_stop_lets_a_late_handler_finish_and_ack(lab: &Lab) {
    let (queue, calls) = (lab.filled(3).await, Recorder::default());
    let builder =
        lab.container(&queue).shutdown_timeout(secs(1)).shutdown(Shutdown::default().force(false));
    let container = builder.start(calls.taking(secs(10))).await.unwrap();
    calls.wait_begun(1).await;
    assert!(matches!(container.stop().await, Err(Error::StopTimedOut { abandoned: 1, .. })));
    assert_eq!(calls.running(), 1);
    sleep(secs(60)).await;
    assert_eq!((calls.succeeded(), numbers(&lab.read(&queue, 2).await)), (1, vec![1, 2]));
    assert!(lab.memory().channels().is_empty());
}

async fn idle_consumers_stop_at_once(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = like_spring(lab, &queue).concurrency(10).start(async || {}).await.unwrap();
    sleep(ms(100)).await;
    let began = Instant::now();
    lab.finish(&container, &queue).await;
    assert!(began.elapsed() < ms(50));
}

async fn idle_events_repeat_an_interval_apart_while_nothing_is_handled(lab: &Lab) {
    let queue = lab.filled(0).await;
    let builder = lab.container(&queue).layout(Layout::Direct).idle_after(secs(1));
    let container = builder.start(|| sleep(secs(5))).await.unwrap();
    let events = Events::of(&container);
    let idle_times = || {
        Vec::from_iter(events.all().into_iter().filter_map(|event| match event {
            Event::Idle { time, .. } => Some(time.as_secs()),
            _ => None,
        }))
    };
    sleep(ms(3500)).await;
    lab.fill(&queue, [0]).await;
    sleep(ms(5900)).await;
    assert_eq!(idle_times(), [1, 2, 3]);
    sleep(secs(1)).await;
    assert_eq!(idle_times(), [1, 2, 3, 1]);
}

async fn events_tell_of_a_missing_queue_a_failure_and_a_restart(lab: &Lab) {
    let queue = lab.name();
    let recovery = Recovery::default().missing_queue(Severity::Tolerate);
    let container = lab.container(&queue).recovery(recovery).start(async || {}).await.unwrap();
    let events = Events::of(&container);
    lab.declare(Queue::durable(&queue)).await;
    sleep(secs(10)).await;
    lab.cut();
    sleep(secs(10)).await;
    container.stop().await.unwrap();
    events.wait(|event| matches!(event, Event::Stopped)).await;
    let told = events.all().into_iter().filter_map(|event| match event {
        Event::QueueMissing { .. } => Some("missing"),
        Event::ConsumerFailed { fatal: false, .. } => Some("failed"),
        Event::Subscribed { .. } => Some("subscribed"),
        Event::ConsumerStarted { recovered: true, .. } => Some("restarted"),
        Event::ConsumerStopped { .. } => Some("stopped"),
        _ => None,
    });
    let expected = "failed missing subscribed restarted failed subscribed restarted stopped";
    assert_eq!(Vec::from_iter(told).join(" "), expected);
}
