//! Looking at parked messages, replaying them and purging them.

use std::collections::BTreeSet;

use leveret::amqp::{Binding, Publication, Queue, Value};
use leveret::parked::{ParkedMessage, Query};
use leveret::testkit::{CallKind, Permission};
use leveret::{Error, Failure, Message, Retry};
use tokio::sync::{Notify, mpsc};

use crate::harness::*;

on_every_broker!(
    a_replayed_message_is_as_its_producer_made_it,
    a_replay_that_is_killed_halfway_can_be_repeated,
    looking_and_filtering_keep_the_order_of_the_rest,
    a_queue_that_may_drop_messages_is_read_only_by_force,
);
in_memory!(
    a_message_that_fails_again_is_replayed_once,
    a_refused_replay_leaves_the_messages_parked,
    a_replay_keeps_to_its_rate_and_stops_when_told,
    only_the_queues_own_messages_leave_a_shared_parking_queue,
    reasons_that_differ_in_numbers_are_one_group,
    a_missing_queue_is_named,
    a_user_who_cannot_tell_the_delivery_limit_does_not_read,
);

/// A new queue, whose parking queue holds the messages from 0 to below `count`.
async fn with_parked(lab: &Lab, count: usize) -> (String, String) {
    let queue = lab.filled(0).await;
    let parking = format!("{queue}.parked");
    lab.declare(
        Queue::quorum(&parking)
            .argument("x-delivery-limit", i32::MAX)
            .argument("x-overflow", "reject-publish"),
    )
    .await;
    lab.publish((0..count).map(|number| copy(&parking, &queue, number))).await;
    lab.wait_ready(&parking, count).await;
    (queue, parking)
}

fn copy(parking: &str, queue: &str, number: usize) -> Publication {
    numbered(parking, number)
        .header("x-leveret-queue", queue)
        .header("x-exception-message", "no luck")
}

fn number_of(parked: &ParkedMessage) -> usize {
    number(parked.message().body())
}

async fn seen(parked: Query<'_>) -> Vec<usize> {
    let mut seen = Vec::new();
    parked.for_each(|message| seen.push(number_of(message))).await.unwrap();
    seen
}

async fn a_replayed_message_is_as_its_producer_made_it(lab: &Lab) {
    let (queue, other) = (lab.filled(0).await, lab.filled(0).await);
    for bound in [&queue, &other] {
        lab.declare(Binding::new("amq.direct", &queue, bound)).await;
    }
    let mut original =
        Publication::to_exchange("amq.direct", &queue).body(&b"0\xff"[..]).header("tenant", 7_i16);
    original.properties.persistent = false;
    original.properties.expiration = Some("600000".into());
    original.properties.message_id = Some("first".into());
    lab.publish([original.clone()]).await;
    let failing = lab.container(&queue).retry(Retry::attempts(2).backoff(ms(1)));
    let container = failing.start(Recorder::default().failing(|_| true)).await.unwrap();
    lab.parked(&queue, 1).await;
    lab.finish(&container, &queue).await;
    lab.wait_ready(&format!("{queue}.parked"), 1).await;

    let mut notes = Vec::new();
    let note = |m: &ParkedMessage| notes.push((m.reason(), m.attempts(), m.parked_at().is_some()));
    lab.broker.parked(&queue).for_each(note).await.unwrap();
    assert_eq!(notes, [("no luck".into(), Some(2), true)]);
    assert_eq!(lab.broker.parked(&queue).replay().await.unwrap().selected, 1);

    let (sender, mut handled) = mpsc::unbounded_channel();
    let handler = move |message: Message| std::future::ready(sender.send(message));
    let container = lab.container(&queue).start(handler).await.unwrap();
    let message = handled.recv().await.unwrap();
    let expected = original
        .header("x-leveret-queue", &*queue)
        .header("x-original-exchange", "amq.direct")
        .header("x-original-routingKey", &*queue);
    assert_eq!((message.attempt(), message.to_publication()), (1, expected));
    lab.finish(&container, &queue).await;
    lab.parked(&queue, 0).await;
    lab.wait_ready(&other, 1).await;
}

async fn a_replay_that_is_killed_halfway_can_be_repeated(lab: &Lab) {
    const COUNT: usize = 2000;
    let (queue, parking) = with_parked(lab, COUNT).await;
    let halfway = Notify::new();
    let replay = lab.broker.parked(&queue).rate(4000.0).on_progress(|progress| {
        if progress.selected == 1000 {
            lab.cut();
            halfway.notify_one();
        }
    });
    tokio::select! {
        biased;
        () = halfway.notified() => {}
        ended = replay.replay() => assert!(ended.is_err(), "{ended:?}"),
    }
    eventually(async || lab.inspect(&parking).await.unwrap().ready >= 1000).await;

    let left = lab.inspect(&parking).await.unwrap().ready as usize;
    let again = lab.broker_at(lab.url()).build().unwrap().parked(&queue).replay().await.unwrap();
    assert_eq!(again.selected as usize, left);
    let back = BTreeSet::from_iter(numbers(&lab.read(&queue, 1000 + left).await));
    assert_eq!(back, (0..COUNT).collect());
    lab.wait_ready(&parking, 0).await;
}

async fn looking_and_filtering_keep_the_order_of_the_rest(lab: &Lab) {
    // More than two pages.
    const COUNT: usize = 4200;
    let (queue, _) = with_parked(lab, COUNT).await;
    let parked = || lab.broker.parked(&queue);
    for _ in 0..2 {
        assert_eq!(seen(parked().limit(3)).await, [0, 1, 2]);
    }
    assert_eq!(parked().dry_run(true).replay().await.unwrap().selected, COUNT as u64);
    let rare = |message: &ParkedMessage| number_of(message) % 1000 == 7;
    assert_eq!(parked().filter(rare).limit(4).replay().await.unwrap().selected, 4);
    assert_eq!(parked().limit(2).purge().await.unwrap().selected, 2);

    let replayed = [7, 1007, 2007, 3007];
    assert_eq!(numbers(&lab.read(&queue, 4).await), replayed);
    let rest = (2..COUNT).filter(|number| !replayed.contains(number));
    assert!(seen(parked()).await.into_iter().eq(rest), "the order has changed");
}

async fn a_queue_that_may_drop_messages_is_read_only_by_force(lab: &Lab) {
    let (queue, parking) = (lab.filled(0).await, lab.queue(Queue::quorum).await);
    lab.publish([copy(&parking, &queue, 0)]).await;
    lab.wait_ready(&parking, 1).await;
    let parked = || lab.broker.parked(&queue).parking_queue(&parking);
    let error = parked().reasons().await.unwrap_err();
    assert!(error.to_string().contains("delivery limit"), "{error}");
    assert_eq!(seen(parked().risk_delivery_limit(true)).await, [0]);
}

async fn a_user_who_cannot_tell_the_delivery_limit_does_not_read(lab: &Lab) {
    let (queue, parking) = with_parked(lab, 1).await;
    lab.memory().deny(Permission::Declare, &parking);
    let error = lab.broker.parked(&queue).reasons().await.unwrap_err();
    assert!(error.to_string().contains("cannot tell"), "{error}");
}

async fn a_message_that_fails_again_is_replayed_once(lab: &Lab) {
    let (queue, _) = with_parked(lab, 50).await;
    let calls = Recorder::default();
    let handler = calls.handler(async |_| Err::<(), _>(Failure::permanent("still no luck")));
    let container = lab.container(&queue).start(handler).await.unwrap();
    assert_eq!(lab.broker.parked(&queue).rate(0.5).replay().await.unwrap().selected, 50);
    assert_eq!(numbers(&lab.parked(&queue, 50).await), Vec::from_iter(0..50));
    assert_eq!(calls.count(), 50);
    lab.finish(&container, &queue).await;
}

async fn a_refused_replay_leaves_the_messages_parked(lab: &Lab) {
    let (queue, _) = with_parked(lab, 5).await;
    lab.memory().nack_next(1);
    lab.broker.parked(&queue).replay().await.unwrap_err();
    lab.memory().fail_next(CallKind::Publish, 1);
    lab.broker.parked(&queue).replay().await.unwrap_err();
    let deleting = |_: &ParkedMessage| {
        lab.memory().delete_queue(&queue);
        true
    };
    lab.broker.parked(&queue).filter(deleting).limit(1).replay().await.unwrap_err();
    assert_eq!(numbers(&lab.parked(&queue, 5).await), [0, 1, 2, 3, 4]);
}

async fn a_replay_keeps_to_its_rate_and_stops_when_told(lab: &Lab) {
    let (queue, _) = with_parked(lab, 100).await;
    let replay = lab.broker.parked(&queue).rate(10.0).until(sleep(ms(2950)));
    let progress = replay.replay().await.unwrap();
    assert_eq!((progress.selected, progress.total, progress.interrupted), (30, 100, true));
    assert_eq!(numbers(&lab.read(&queue, 30).await), Vec::from_iter(0..30));
    assert_eq!(numbers(&lab.parked(&queue, 70).await), Vec::from_iter(30..100));
}

async fn only_the_queues_own_messages_leave_a_shared_parking_queue(lab: &Lab) {
    let (queue, shared) = (lab.filled(0).await, lab.filled(1).await);
    lab.publish([copy(&shared, "another", 1), copy(&shared, &queue, 2)]).await;
    lab.broker.parked(&queue).parking_queue(&shared).replay().await.unwrap();
    assert_eq!(numbers(&lab.read(&queue, 1).await), [2]);
    assert_eq!(numbers(&lab.read(&shared, 2).await), [0, 1]);
}

async fn reasons_that_differ_in_numbers_are_one_group(lab: &Lab) {
    let (queue, parking) = with_parked(lab, 1).await;
    let failed = |number: usize| {
        copy(&parking, &queue, number)
            .header("x-exception-message", format!("404 for order {number}"))
            .header("x-leveret-parked-at", Value::Timestamp(number as u64))
    };
    lab.publish([9, 10, 8].map(failed)).await;
    let reasons = lab.broker.parked(&queue).reasons().await.unwrap();
    let groups = Vec::from_iter(
        reasons.groups().into_iter().map(|g| (&*g.text, g.count, g.first.zip(g.last))),
    );
    let at = |seconds| std::time::UNIX_EPOCH + secs(seconds);
    assert_eq!(groups, [("404 for order #", 3, Some((at(8), at(10)))), ("no luck", 1, None)]);
}

async fn a_missing_queue_is_named(lab: &Lab) {
    let (queue, parking) = with_parked(lab, 1).await;
    let error = lab.broker.parked(&parking).reasons().await.unwrap_err();
    assert!(matches!(error, Error::NoParkingQueue(_)), "{error}");
    lab.delete_queue(&queue).await;
    let error = lab.broker.parked(&queue).replay().await.unwrap_err();
    assert!(matches!(error, Error::MissingQueue(name) if name == queue));
}
