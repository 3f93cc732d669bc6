//! Acks that are held for company, and the hook that hears of them.

use leveret::backend::Settlement::{self, Ack, AckUpTo, Requeue};
use leveret::testkit::CallKind;
use leveret::{Batch, Layout, Message};

use super::*;

on_every_broker!(
    held_acks_are_sent_at_a_stop,
    the_hook_hears_each_ack,
    the_hook_hears_of_an_ack_that_lost_its_connection,
);
in_memory!(
    one_ack_covers_each_full_batch,
    prefetch_makes_room_and_the_rest_is_acked_on_time,
    held_acks_go_out_before_a_failure,
    the_hook_hears_one_ack_for_a_consumer_batch,
    a_failed_ack_replaces_the_consumer,
);

/// Each settlement, and whether it was sent.
type Heard = Notes<(Settlement, bool)>;

fn telling(heard: &Heard, builder: ContainerBuilder) -> ContainerBuilder {
    let heard = heard.clone();
    builder.on_settle(move |settlement, result| heard.push((settlement, result.is_ok())))
}

async fn one_ack_covers_each_full_batch(lab: &Lab) {
    let queue = lab.filled(5).await;
    let builder = like_spring(lab, &queue).ack_batch(2, secs(1));
    let _container = builder.start(|| sleep(ms(10))).await.unwrap();
    sleep(ms(500)).await;
    assert_eq!(lab.memory().settlements(), [AckUpTo(2), AckUpTo(4)]);
    sleep(ms(600)).await;
    assert_eq!(lab.memory().settlements()[2..], [Ack(5)]);
}

async fn prefetch_makes_room_and_the_rest_is_acked_on_time(lab: &Lab) {
    let queue = lab.filled(16).await;
    let builder = lab.container(&queue).layout(Layout::Direct).prefetch(2).ack_batch(10, secs(20));
    let _container = builder.start(async || {}).await.unwrap();
    sleep(secs(19)).await;
    assert_eq!(lab.memory().queue(&queue).consumers[0].prefetch, 10);
    assert_eq!(lab.memory().settlements(), [AckUpTo(10)]);
    sleep(secs(2)).await;
    assert_eq!(lab.memory().settlements(), [AckUpTo(10), AckUpTo(16)]);
}

async fn held_acks_go_out_before_a_failure(lab: &Lab) {
    let (queue, calls) = (lab.filled(4).await, Recorder::default());
    let builder = like_spring(lab, &queue).layout(Layout::Direct).ack_batch(10, secs(20));
    let handler = calls.failing(|call| call.number == 3 && !call.redelivered);
    let _container = builder.start(handler).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(lab.memory().settlements(), [AckUpTo(3), Requeue(4)]);
}

async fn held_acks_are_sent_at_a_stop(lab: &Lab) {
    for layout in LAYOUTS {
        let (queue, calls) = (lab.filled(3).await, Recorder::default());
        let builder = lab.container(&queue).layout(layout).ack_batch(10, secs(600));
        let container = builder.start(calls.taking(ms(0))).await.unwrap();
        calls.wait_succeeded(3).await;
        lab.finish(&container, &queue).await;
    }
}

async fn the_hook_hears_each_ack(lab: &Lab) {
    let (queue, heard) = (lab.filled(5).await, Heard::new());
    let builder = telling(&heard, like_spring(lab, &queue)).ack_batch(1, secs(1));
    let container = builder.start(async || {}).await.unwrap();
    assert_eq!(heard.wait(5).await, [1, 2, 3, 4, 5].map(|tag| (Ack(tag), true)));
    lab.finish(&container, &queue).await;
}

async fn the_hook_hears_one_ack_for_a_consumer_batch(lab: &Lab) {
    let (queue, heard) = (lab.filled(5).await, Heard::new());
    let builder = telling(&heard, like_spring(lab, &queue)).batch(5, secs(1));
    let container = builder.start(async |_: Batch<Message>| {}).await.unwrap();
    lab.memory().drained(&queue).await;
    lab.finish(&container, &queue).await;
    assert_eq!(heard.all(), [(AckUpTo(5), true)]);
}

async fn the_hook_hears_of_an_ack_that_lost_its_connection(lab: &Lab) {
    let (queue, heard) = (lab.filled(1).await, Heard::new());
    let (calls, latch) = (Recorder::default(), Latch::default());
    let builder = telling(&heard, lab.container(&queue));
    let container = builder.start(calls.behind(&latch)).await.unwrap();
    let events = Events::of(&container);
    calls.wait_begun(1).await;
    lab.cut();
    eventually(async || !events.failures().is_empty()).await;
    latch.open();
    assert_eq!(heard.wait(2).await, [(Ack(1), false), (Ack(1), true)]);
    lab.finish(&container, &queue).await;
}

async fn a_failed_ack_replaces_the_consumer(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let builder = lab.container(&queue).layout(Layout::Direct);
    let _container = builder.start(calls.taking(ms(0))).await.unwrap();
    let before = consumer_tags(lab, &queue);
    lab.memory().fail_next(CallKind::Settle, 1);
    lab.fill(&queue, [0]).await;
    lab.memory().drained(&queue).await;
    assert_eq!(calls.numbers(), [0, 0]);
    assert_ne!(consumer_tags(lab, &queue), before);
}
