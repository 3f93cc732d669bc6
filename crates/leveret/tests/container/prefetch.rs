//! Automatic prefetch.

use leveret::amqp::{Publication, Queue};
use leveret::{Container, Event, Layout};

use crate::harness::*;

on_every_broker!(
    grows_over_a_far_link,
    resizing_keeps_order_on_every_kind_of_queue,
    resizing_never_hands_a_single_active_queue_to_two_containers,
);
in_memory!(
    keeps_handlers_busy_over_a_far_link,
    a_fixed_prefetch_stays,
    short_jobs_never_wait_out_the_ack_timeout,
    quick_jobs_that_turn_slow_go_back_before_the_ack_timeout,
    a_deep_backlog_stays_in_the_broker,
    large_bodies_stay_within_the_byte_budget,
    newcomers_get_their_share_of_slow_jobs,
    an_idle_container_sends_nothing,
    a_resize_does_not_break_up_the_acks_of_other_queues,
    many_queues_start_like_those_before_them,
);

fn resizes(events: &Events) -> usize {
    events.count(|event| matches!(event, Event::PrefetchChanged { .. }))
}

async fn grows_over_a_far_link(lab: &Lab) {
    let (queue, calls) = (lab.filled(3000).await, Recorder::default());
    lab.delay(ms(10));
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    calls.wait_succeeded(3000).await;
    events.wait(|event| matches!(event, Event::PrefetchChanged { to: 50.., .. })).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.numbers(), Vec::from_iter(0..3000));
}

async fn keeps_handlers_busy_over_a_far_link(lab: &Lab) {
    lab.delay(ms(50));
    for (concurrency, layout) in [(1, Layout::Pooled), (4, Layout::Pooled), (4, Layout::Simple)] {
        let (queue, calls) = (lab.filled(5000 * concurrency).await, Recorder::default());
        let builder = lab.container(&queue).concurrency(concurrency).layout(layout);
        let _container = builder.start(calls.taking(ms(2))).await.unwrap();
        let began = Instant::now();
        calls.wait_succeeded(5000 * concurrency).await;
        assert!(began.elapsed() < secs(12), "{concurrency} {layout:?}: {:?}", began.elapsed());
    }
}

async fn resizing_keeps_order_on_every_kind_of_queue(lab: &Lab) {
    lab.delay(ms(2));
    for describe in
        [Queue::durable, Queue::quorum, Queue::exclusive, |name| Queue::durable(name).auto_delete()]
    {
        let (queue, calls, filled) = (lab.name(), Recorder::default(), Latch::default());
        let builder = lab.container(&queue).declare(describe(queue.clone()));
        let container = builder.start(calls.behind(&filled)).await.unwrap();
        let events = Events::of(&container);
        lab.fill(&queue, 0..1500).await;
        filled.open();
        calls.wait_succeeded(1500).await;
        container.stop().await.unwrap();
        calls.assert_each_once(1500);
        assert_eq!(calls.numbers(), Vec::from_iter(0..1500));
        assert!(resizes(&events) > 0 && events.failures().is_empty(), "{:?}", events.all());
    }
}

async fn resizing_never_hands_a_single_active_queue_to_two_containers(lab: &Lab) {
    lab.delay(ms(2));
    for describe in [Queue::durable, Queue::quorum] {
        let single = |name: String| describe(name).argument("x-single-active-consumer", true);
        let (queue, calls) = (lab.queue(single).await, Recorder::default());
        // On RabbitMQ 3.10, a publish in the middle of a resize can crash a classic queue.
        let filled = Latch::default();
        let start =
            async || lab.container_elsewhere(&queue).start(calls.behind(&filled)).await.unwrap();
        let containers = [start().await, start().await];
        let events = containers.each_ref().map(Events::of);
        lab.fill(&queue, 0..1500).await;
        filled.open();
        calls.wait_succeeded(1500).await;
        calls.assert_each_once(1500);
        assert_eq!(calls.numbers(), Vec::from_iter(0..1500));
        assert_eq!(calls.take_peak(), 1);
        assert!(events.iter().map(resizes).sum::<usize>() > 0);
    }
}

async fn a_fixed_prefetch_stays(lab: &Lab) {
    let (queue, calls) = (lab.filled(2000).await, Recorder::default());
    let container = lab.container(&queue).prefetch(7).start(calls.taking(ms(1))).await.unwrap();
    let events = Events::of(&container);
    calls.wait_succeeded(2000).await;
    assert_eq!((lab.memory().queue(&queue).consumers[0].prefetch, resizes(&events)), (7, 0));
    assert_eq!(container.status().prefetch, 7);
}

async fn short_jobs_never_wait_out_the_ack_timeout(lab: &Lab) {
    lab.memory().set_ack_timeout(secs(60));
    let (queue, calls) = (lab.filled(200).await, Recorder::default());
    let _container = lab.container(&queue).start(calls.taking(secs(5))).await.unwrap();
    lab.memory().drained(&queue).await;
    calls.assert_each_once(200);
}

async fn quick_jobs_that_turn_slow_go_back_before_the_ack_timeout(lab: &Lab) {
    lab.memory().set_ack_timeout(secs(60));
    lab.delay(ms(20));
    let auto_delete = |name| Queue::durable(name).auto_delete();
    for (concurrency, describe) in
        [(1, Queue::durable as fn(_) -> _), (4, Queue::quorum), (1, auto_delete), (4, auto_delete)]
    {
        let (queue, calls) = (lab.queue(describe).await, Recorder::default());
        lab.fill(&queue, 0..3300).await;
        let handler = calls.handler(|call| sleep(if call.number < 3000 { ms(1) } else { secs(5) }));
        let container =
            lab.container(&queue).concurrency(concurrency).start(handler).await.unwrap();
        let events = Events::of(&container);
        calls.wait_succeeded(2900).await;
        assert!(container.status().prefetch > 50, "{:?}", container.status());
        sleep(secs(90)).await;
        assert_eq!(events.failures(), [""; 0], "{concurrency} on {queue}");
        assert!(container.status().buffered <= concurrency, "{:?}", container.status());
        lab.memory().drained(&queue).await;
        assert_eq!((calls.succeeded(), calls.count()), (3300, 3300));
        assert!(concurrency > 1 || calls.numbers().is_sorted());
    }
}

/// The most that `container` holds unacked until it has handled `count` messages.
async fn most_held(lab: &Lab, container: &Container, queue: &str, count: u64) -> usize {
    let mut most = 0;
    lab.memory()
        .wait_until(|memory| {
            most = most.max(memory.queue(queue).unacked);
            container.status().succeeded >= count
        })
        .await;
    most
}

async fn a_deep_backlog_stays_in_the_broker(lab: &Lab) {
    lab.memory().set_history(false);
    for (time, count, bound) in [(ms(100), 500, 20), (ms(0), 50_000, 2100)] {
        let queue = lab.filled(0).await;
        lab.memory().publish_many(Publication::to_queue(&queue).body(vec![0; 20_000]), 200_000);
        let builder = lab.container(&queue).concurrency(1..=8);
        let container = builder.start(Recorder::default().taking(time)).await.unwrap();
        let most = most_held(lab, &container, &queue, count).await;
        assert!(most <= bound, "{most} at {time:?}");
        container.stop().await.unwrap();
    }
}

async fn large_bodies_stay_within_the_byte_budget(lab: &Lab) {
    lab.delay(ms(20));
    for layout in [Layout::Pooled, Layout::Simple] {
        let queue = lab.filled(0).await;
        lab.memory().publish_many(Publication::to_queue(&queue).body(vec![0; 10 << 20]), 300);
        let builder = lab.container(&queue).concurrency(2).layout(layout);
        let container = builder.start(|| sleep(ms(1))).await.unwrap();
        let most = most_held(lab, &container, &queue, 300).await;
        assert!(most <= 2 * 6, "{most} in {layout:?}: a resize may hold two windows of 64 MiB");
    }
}

async fn newcomers_get_their_share_of_slow_jobs(lab: &Lab) {
    let (queue, mut containers) = (lab.filled(20).await, Vec::new());
    for delay in [0, 2, 0, 0] {
        sleep(secs(delay)).await;
        containers.push(lab.container_elsewhere(&queue).start(|| sleep(secs(10))).await.unwrap());
    }
    lab.memory().drained(&queue).await;
    assert_eq!(Vec::from_iter(containers.iter().map(|c| c.status().succeeded)), [5; 4]);
}

async fn an_idle_container_sends_nothing(lab: &Lab) {
    let (queue, calls) = (lab.filled(2000).await, Recorder::default());
    let _container = lab.container(&queue).concurrency(1..=8).start(calls.taking(ms(2))).await;
    sleep(secs(120)).await;
    let sent = lab.memory().wire_log().len();
    sleep(secs(3600)).await;
    assert_eq!((calls.succeeded(), lab.memory().wire_log().len()), (2000, sent));
}

async fn many_queues_start_like_those_before_them(lab: &Lab) {
    lab.delay(ms(1));
    for (time, expected) in [(ms(0), 2500..=3200), (secs(1), 100..=100)] {
        let (mut queues, calls) = (Vec::new(), Recorder::default());
        for _ in 0..100 {
            queues.push(lab.filled(5).await);
        }
        let builder = lab.container(&queues[0]).queues(queues.clone());
        let container = builder.start(calls.taking(time)).await.unwrap();
        let prefetch = container.status().prefetch;
        assert!(expected.contains(&prefetch), "{time:?}: {prefetch}");
    }
}

async fn a_resize_does_not_break_up_the_acks_of_other_queues(lab: &Lab) {
    let (first, second) = (lab.filled(3000).await, lab.filled(3000).await);
    lab.delay(ms(2));
    let builder = lab.container(&first).queue(&second);
    let container = builder.start(async || ()).await.unwrap();
    let events = Events::of(&container);
    eventually(async || container.status().succeeded == 6000).await;
    let frames = lab.memory().settlements().len();
    assert!(resizes(&events) >= 2 && frames < 100, "{frames} frames, {} resizes", resizes(&events));
}
