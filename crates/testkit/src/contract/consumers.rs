//! How subscriptions begin, share a queue and end.

use futures_util::future::join_all;
use leveret_core::amqp::Queue;
use leveret_core::backend::{End, ErrorKind, Settlement, Subscribe};

use super::Fixture;
use super::fixture::{
    assert_refused, numbered, numbers, set_prefetch, settle, start, subscribe, unique_name,
};

/// After our cancel, a subscription yields all that was sent to it, which can still be settled.
pub async fn our_cancel_follows_every_delivery(fixture: &Fixture<'_>) {
    let queue = fixture.queue(500).await;
    let (channel, mut reader) = fixture.consume(&queue).await;
    reader.next().await;
    channel.cancel("consumer").await.unwrap();
    let (rest, end) = reader.rest().await;
    assert!(matches!(end, End::Cancelled), "{end:?}");

    let received = 1 + u32::try_from(rest.len()).unwrap();
    assert_eq!(numbers(&rest), Vec::from_iter(2..=received));
    let info = channel.inspect_queue(&queue).await.unwrap();
    assert_eq!((info.ready + received, info.consumers), (500, 0));
    settle(&*channel, Settlement::AckUpTo(received.into()));
    channel.close().await.unwrap();
}

/// Deleting a queue cancels its consumer after its deliveries. The channel goes on, and it is
/// harmless to settle those, to cancel the tag, and to use it again.
pub async fn a_broker_cancel_leaves_the_channel_open(fixture: &Fixture<'_>) {
    for kind in [Queue::durable, Queue::quorum] {
        let queue = fixture.declare(kind, 3).await;
        let (channel, mut reader) = fixture.consume(&queue).await;
        fixture.expect_ready(&queue, 0).await;
        fixture.channel().await.delete_queue(&queue).await.unwrap();
        let (deliveries, end) = reader.rest().await;
        assert!(matches!(end, End::CancelledByBroker), "{end:?}");
        assert_eq!(numbers(&deliveries), [1, 2, 3]);

        settle(&*channel, Settlement::AckUpTo(3));
        channel.cancel("consumer").await.unwrap();
        assert!(matches!(reader.rest().await.1, End::CancelledByBroker));
        let mut again = subscribe(&*channel, &fixture.queue(1).await, "consumer").await;
        drop(reader);
        assert_eq!(again.next().await.tag(), 4);
        again.expect_quiet().await;
    }
}

/// Our own close ends each subscription as closed, not as cancelled.
pub async fn close_ends_subscriptions(fixture: &Fixture<'_>) {
    let (channel, mut reader) = fixture.consume(&fixture.queue(2).await).await;
    channel.close().await.unwrap();
    assert_eq!(reader.closed().await.kind(), ErrorKind::Channel);
    assert!(!channel.is_open() && fixture.connection.is_open());
}

/// Subscribing again and then cancelling the old tag changes the prefetch. Nothing is skipped or
/// redelivered, and tags give the queue's order.
pub async fn a_second_subscription_takes_over_in_order(fixture: &Fixture<'_>) {
    for kind in [Queue::durable, Queue::quorum] {
        let queue = fixture.declare(kind, 9).await;
        let channel = fixture.channel().await;
        set_prefetch(&*channel, 2).await;
        let mut old = subscribe(&*channel, &queue, "old").await;
        set_prefetch(&*channel, 7).await;
        let mut new = subscribe(&*channel, &queue, "new").await;
        channel.cancel("old").await.unwrap();

        let mut deliveries = old.rest().await.0;
        deliveries.extend(new.take(7).await);
        deliveries.sort_by_key(|delivery| delivery.tag());
        assert_eq!(numbers(&deliveries), Vec::from_iter(1..=9));
        assert!(deliveries.iter().all(|delivery| !delivery.redelivered()));
    }
}

/// Subscribing to a missing queue ends the channel with 404, for its other subscriptions too.
pub async fn a_refused_subscription_ends_the_others(fixture: &Fixture<'_>) {
    let (channel, mut reader) = fixture.consume(&fixture.queue(0).await).await;
    let missing = Subscribe::new(unique_name(), "missing");
    let words = ["404", &missing.queue];
    assert_refused(start(&*channel, &missing).await, ErrorKind::NotFound, &words);
    assert_refused::<()>(Err(reader.closed().await), ErrorKind::NotFound, &words);
}

/// RabbitMQ sends the deliveries that were under way behind its close of a channel. The connection
/// goes on.
pub async fn deliveries_behind_a_refusal_are_harmless(fixture: &Fixture<'_>) {
    let queue = fixture.queue(1000).await;
    join_all((0..40).map(async |_| {
        let channel = fixture.channel().await;
        set_prefetch(&*channel, 25).await;
        let mut reader = subscribe(&*channel, &queue, "consumer").await;
        // Each of these makes room for another delivery.
        for delivery in reader.take(20).await {
            settle(&*channel, Settlement::Requeue(delivery.tag()));
        }
        settle(&*channel, Settlement::Ack(u64::MAX));
        assert_eq!(reader.closed().await.kind(), ErrorKind::PreconditionFailed);
    }))
    .await;
    fixture.expect_ready(&queue, 1000).await;
}

/// An exclusive consumer and any other refuse each other with 403, whichever came first.
pub async fn an_exclusive_consumer_is_alone(fixture: &Fixture<'_>) {
    for first_is_exclusive in [true, false] {
        let mut request = Subscribe::new(fixture.queue(0).await, "consumer");
        request.exclusive = first_is_exclusive;
        let holder = fixture.channel().await;
        let _held = start(&*holder, &request).await.unwrap();

        request.exclusive = !first_is_exclusive;
        let refusal = start(&*fixture.channel().await, &request).await;
        assert_refused(refusal, ErrorKind::AccessRefused, &["403", "exclusive"]);
        holder.cancel("consumer").await.unwrap();
        start(&*fixture.channel().await, &request).await.unwrap();
    }
}

/// A single active consumer gets everything. When its channel closes, the next one does.
pub async fn a_standby_consumer_waits_its_turn(fixture: &Fixture<'_>) {
    for kind in [Queue::durable, Queue::quorum] {
        let single = |name| kind(name).argument("x-single-active-consumer", true);
        let queue = fixture.declare(single, 0).await;
        let (first, mut active) = fixture.consume(&queue).await;
        let (second, mut standby) = fixture.consume(&queue).await;
        second.publish(&numbered(&queue, 1..=3)).await.unwrap();
        assert_eq!(numbers(&active.take(3).await), [1, 2, 3]);
        standby.expect_quiet().await;

        settle(&*first, Settlement::Ack(1));
        first.close().await.unwrap();
        assert_eq!(numbers(&standby.take(2).await), [2, 3]);
    }
}
