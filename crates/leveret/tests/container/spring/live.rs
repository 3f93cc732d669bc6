//! Queues and consumers that change while the container runs.

use leveret::amqp::Queue;
use leveret::scaler::SpringScaler;

use super::*;

on_every_broker!(
    queues_come_and_go_without_disturbing_the_others,
    the_brokers_count_follows_the_consumers_per_queue,
);
in_memory!(
    a_container_can_start_with_no_queues_and_end_with_none,
    a_removed_queue_finishes_its_handler_and_gets_the_rest_back,
    a_queue_removed_during_an_outage_is_not_consumed_after_it,
    a_missing_queue_can_be_added_and_is_awaited,
    a_deleted_queue_disturbs_no_other,
    a_new_range_moves_the_count_only_if_that_lies_outside,
    springs_rule_grows_on_a_short_burst_and_shrinks_after_it,
    immediate_scale_down_retires_what_is_above_the_minimum,
);

async fn queues_come_and_go_without_disturbing_the_others(lab: &Lab) {
    for layout in LAYOUTS {
        let (kept, added) = (lab.filled(10).await, lab.filled(0).await);
        let (calls, latch) = (Recorder::default(), Latch::default());
        let builder = lab.container(&kept).layout(layout).concurrency(2).prefetch(5);
        let container = builder.start(calls.behind(&latch)).await.unwrap();
        let consumers = if layout == Layout::Pooled { 1 } else { 2 };
        container.add_queue(&added).unwrap();
        container.add_queue(&added).unwrap();
        lab.wait_consumers(&added, consumers).await;
        container.remove_queue(&added);
        lab.wait_consumers(&added, 0).await;
        lab.fill(&added, 10..20).await;
        container.add_queue(&added).unwrap();
        latch.open();
        calls.wait_succeeded(20).await;
        lab.finish(&container, &added).await;
        calls.assert_each_once(20);
    }
}

async fn the_brokers_count_follows_the_consumers_per_queue(lab: &Lab) {
    let (one, other) = (lab.filled(0).await, lab.filled(0).await);
    let builder = lab.container(&one).queue(&other).layout(Layout::Direct).concurrency(4);
    let container = builder.start(async || {}).await.unwrap();
    for count in [4, 1, 2] {
        container.set_concurrency(count).unwrap();
        lab.wait_consumers(&one, count).await;
        lab.wait_consumers(&other, count).await;
    }
    lab.finish(&container, &one).await;
}

async fn a_container_can_start_with_no_queues_and_end_with_none(lab: &Lab) {
    for layout in LAYOUTS {
        let (queues, calls) = ([lab.filled(3).await, lab.filled(3).await], Recorder::default());
        let builder = Container::builder(&lab.broker).queues([""; 0]).layout(layout);
        let container = builder.start(calls.taking(ms(1))).await.unwrap();
        queues.iter().for_each(|queue| container.add_queue(queue).unwrap());
        calls.wait_begun(6).await;
        container.remove_queue("unknown");
        for queue in &queues {
            container.remove_queue(queue);
            lab.wait_consumers(queue, 0).await;
            lab.memory().drained(queue).await;
        }
        assert!(container.health().is_consuming() && container.health().queues.is_empty());
        assert_eq!(Events::of(&container).failures(), [""; 0]);
        container.stop().await.unwrap();
    }
}

async fn a_removed_queue_finishes_its_handler_and_gets_the_rest_back(lab: &Lab) {
    for layout in LAYOUTS {
        let (queue, calls) = (lab.filled(5).await, Recorder::default());
        let builder = lab.container(&queue).layout(layout).prefetch(5);
        let container = builder.start(calls.taking(secs(10))).await.unwrap();
        calls.wait_begun(1).await;
        container.remove_queue(&queue);
        sleep(secs(60)).await;
        assert_eq!((calls.count(), calls.succeeded()), (1, 1), "{layout:?}");
        assert_eq!(numbers(&lab.read(&queue, 4).await), [1, 2, 3, 4]);
    }
}

async fn a_queue_removed_during_an_outage_is_not_consumed_after_it(lab: &Lab) {
    for layout in LAYOUTS {
        let (kept, removed) = (lab.filled(0).await, lab.filled(0).await);
        let builder = lab.container(&kept).queue(&removed).layout(layout);
        let container = builder.start(async || {}).await.unwrap();
        lab.go_down();
        sleep(secs(5)).await;
        container.remove_queue(&removed);
        lab.come_back();
        sleep(secs(60)).await;
        assert_eq!([&kept, &removed].map(|queue| consumer_tags(lab, queue).len()), [1, 0]);
        assert!(container.health().is_consuming());
    }
}

async fn a_missing_queue_can_be_added_and_is_awaited(lab: &Lab) {
    for layout in LAYOUTS {
        let (kept, late, calls) = (lab.filled(0).await, lab.name(), Recorder::default());
        let builder = lab.container(&kept).layout(layout).prefetch(5);
        let container = builder.start(calls.taking(ms(0))).await.unwrap();
        let before = consumer_tags(lab, &kept);
        container.add_queue(&late).unwrap();
        sleep(secs(60)).await;
        assert_eq!(container.health().queues[&late].state, HealthState::Recovering);
        lab.declare(Queue::durable(&late)).await;
        lab.fill(&late, [0]).await;
        calls.wait_succeeded(1).await;
        assert_eq!(consumer_tags(lab, &kept), before);
    }
}

async fn a_deleted_queue_disturbs_no_other(lab: &Lab) {
    for layout in LAYOUTS {
        let (kept, deleted) = (lab.filled(100).await, lab.filled(0).await);
        let calls = Recorder::default();
        let builder = lab.container(&kept).queue(&deleted).layout(layout).prefetch(5);
        let container = builder.start(calls.taking(ms(100))).await.unwrap();
        let before = consumer_tags(lab, &kept);
        lab.delete_queue(&deleted).await;
        calls.wait_succeeded(100).await;
        assert_eq!(container.health().queues[&kept].state, HealthState::Consuming);
        lab.declare(Queue::durable(&deleted)).await;
        lab.fill(&deleted, [100]).await;
        calls.wait_succeeded(101).await;
        calls.assert_each_once(101);
        assert_eq!(consumer_tags(lab, &kept), before);
    }
}

async fn a_new_range_moves_the_count_only_if_that_lies_outside(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = like_spring(lab, &queue).start(async || {}).await.unwrap();
    let ranges = [2..=5, 1..=1, 5..=5, 2..=5, 4..=5, 2..=3, 1..=3, 1..=1, 5..=10, 10..=10];
    for (range, expected) in ranges.into_iter().zip([2, 1, 5, 5, 5, 3, 3, 1, 5, 10]) {
        container.set_concurrency(range.clone()).unwrap();
        sleep(ms(100)).await;
        assert_eq!(consumer_tags(lab, &queue).len(), expected, "after {range:?}");
    }
}

async fn springs_rule_grows_on_a_short_burst_and_shrinks_after_it(lab: &Lab) {
    let (queue, calls) = (lab.filled(20).await, Recorder::default());
    let builder = like_spring(lab, &queue).concurrency(1..=3);
    let _container = builder.start(calls.taking(ms(10))).await.unwrap();
    calls.wait_succeeded(20).await;
    assert_eq!(consumer_tags(lab, &queue).len(), 2);
    sleep(secs(13)).await;
    assert_eq!(consumer_tags(lab, &queue).len(), 1);
}

async fn immediate_scale_down_retires_what_is_above_the_minimum(lab: &Lab) {
    let (queue, scaler) = (lab.filled(0).await, SpringScaler::default().immediate_scale_down());
    let builder = like_spring(lab, &queue).concurrency(2..=4).scaler(scaler);
    let container = builder.start(async || {}).await.unwrap();
    container.set_concurrency(1..=4).unwrap();
    sleep(ms(1100)).await;
    assert_eq!(consumer_tags(lab, &queue).len(), 1);
}
