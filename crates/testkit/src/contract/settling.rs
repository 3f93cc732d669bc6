//! Tags, prefetch and settlements.

use leveret_core::amqp::Queue;
use leveret_core::backend::{Channel, ErrorKind, Settlement};

use super::Fixture;
use super::fixture::{
    assert_refused, eventually, number, numbered, numbers, set_prefetch, settle, subscribe,
};

/// Each channel numbers its deliveries from 1, across its subscriptions.
pub async fn tags_count_from_one_per_channel(fixture: &Fixture<'_>) {
    for _ in 0..2 {
        let channel = fixture.channel().await;
        let mut tags = Vec::new();
        for consumer in ["first", "second"] {
            let mut reader = subscribe(&*channel, &fixture.queue(2).await, consumer).await;
            tags.extend(reader.take(2).await.iter().map(|delivery| delivery.tag()));
        }
        assert_eq!(tags, [1, 2, 3, 4]);
        channel.close().await.unwrap();
    }
}

/// Each subscription has a window of its own, of the size that was set when it began.
pub async fn prefetch_is_per_subscription_and_fixed(fixture: &Fixture<'_>) {
    let (classic, quorum) = (fixture.queue(9).await, fixture.declare(Queue::quorum, 9).await);
    let channel = fixture.channel().await;
    set_prefetch(&*channel, 2).await;
    let mut narrow = subscribe(&*channel, &classic, "narrow").await;
    assert_eq!(numbers(&narrow.take(2).await), [1, 2]);
    set_prefetch(&*channel, 3).await;
    let mut wide = subscribe(&*channel, &quorum, "wide").await;
    assert_eq!(numbers(&wide.take(3).await), [1, 2, 3]);

    settle(&*channel, Settlement::Ack(2));
    assert_eq!(numbers(&narrow.take(1).await), [3]);
    narrow.expect_quiet().await;
    wide.expect_quiet().await;
}

/// A cumulative ack covers the unsettled tags below it, of every subscription, and none above.
pub async fn a_cumulative_ack_covers_the_channel(fixture: &Fixture<'_>) {
    let (first, second) = (fixture.queue(3).await, fixture.queue(3).await);
    let (channel, mut reader) = fixture.consume(&first).await;
    reader.take(3).await;
    subscribe(&*channel, &second, "second").await.take(3).await;
    settle(&*channel, Settlement::Ack(2));
    settle(&*channel, Settlement::AckUpTo(5));
    channel.close().await.unwrap();
    fixture.expect_contents(&second, &[3]).await;
    fixture.expect_contents(&first, &[]).await;
}

/// A tag that was never delivered, or is settled already, ends its channel with 406 and no more.
pub async fn a_wrong_tag_ends_only_its_channel(fixture: &Fixture<'_>) {
    use Settlement::{Ack, AckUpTo, HandBack, Reject, Requeue};
    for wrong in [Ack(9), AckUpTo(9), Ack(2), AckUpTo(2), HandBack(2), Requeue(2), Reject(2)] {
        let queue = fixture.queue(2).await;
        let (channel, mut reader) = fixture.consume(&queue).await;
        reader.take(2).await;
        settle(&*channel, Ack(2));
        settle(&*channel, wrong);
        let words = ["406", "unknown delivery tag"];
        assert_refused::<()>(Err(reader.closed().await), ErrorKind::PreconditionFailed, &words);
        assert!(!channel.is_open() && fixture.connection.is_open());
        assert!(channel.settle(Ack(1)).is_err());
        fixture.expect_ready(&queue, 1).await;
    }
}

/// Settlements and a close that race with the broker's 406 leave the connection alone.
pub async fn work_behind_a_wrong_tag_is_harmless(fixture: &Fixture<'_>) {
    for _ in 0..20 {
        let channel = fixture.channel().await;
        settle(&*channel, Settlement::Ack(1));
        assert!(channel.close().await.is_err(), "the settlement did not arrive intact");

        let channel = fixture.channel().await;
        let refused = async || (0..50).any(|_| channel.settle(Settlement::Ack(1)).is_err());
        eventually("a settlement is refused", true, refused).await;
    }
}

/// A requeued message of a classic queue comes again before those behind it, flagged as such.
pub async fn a_requeued_message_keeps_its_place(fixture: &Fixture<'_>) {
    let queue = fixture.queue(4).await;
    let channel = fixture.channel().await;
    set_prefetch(&*channel, 3).await;
    let mut reader = subscribe(&*channel, &queue, "consumer").await;
    assert!(reader.take(3).await.iter().all(|delivery| !delivery.redelivered()));
    channel.cancel("consumer").await.unwrap();
    settle(&*channel, Settlement::Requeue(3));
    settle(&*channel, Settlement::HandBack(1));
    settle(&*channel, Settlement::Reject(2));
    fixture.expect_ready(&queue, 3).await;

    let again = subscribe(&*channel, &queue, "again").await.take(3).await;
    assert_eq!(numbers(&again), [1, 3, 4]);
    let marks: Vec<_> = again.iter().map(|again| (again.tag(), again.redelivered())).collect();
    assert_eq!(marks, [(4, true), (5, true), (6, false)]);
}

/// Takes `count` messages, has `finish` ack all but the last, closes, and expects that one back.
async fn check_close(
    fixture: &Fixture<'_>,
    queue: fn(String) -> Queue,
    count: u16,
    finish: impl AsyncFnOnce(&dyn Channel),
) {
    let queue = fixture.declare(queue, count.into()).await;
    let channel = fixture.channel().await;
    set_prefetch(&*channel, count).await;
    let mut reader = subscribe(&*channel, &queue, "consumer").await;
    reader.take(count.into()).await;
    finish(&*channel).await;
    channel.close().await.unwrap();

    let (_channel, mut reader) = fixture.consume(&queue).await;
    let again = reader.next().await;
    assert_eq!((number(&*again), again.redelivered()), (count.into(), true));
    reader.expect_quiet().await;
}

/// A close goes behind more acks than a client's queue holds, and the rest is requeued.
pub async fn close_flushes_acks_and_requeues_the_rest(fixture: &Fixture<'_>) {
    check_close(fixture, Queue::durable, 10_000, async |channel| {
        (1..10_000).for_each(|tag| settle(channel, Settlement::Ack(tag)));
    })
    .await;
}

/// RabbitMQ holds settlements back while a quorum queue has about 32 of them to apply, and a close
/// discards those. One cumulative ack stays under that limit, also after a cancel.
pub async fn close_flushes_a_cumulative_ack_to_a_quorum_queue(fixture: &Fixture<'_>) {
    check_close(fixture, Queue::quorum, 3000, async |channel| {
        channel.cancel("consumer").await.unwrap();
        settle(channel, Settlement::AckUpTo(2999));
    })
    .await;
}

/// Cancelling a consumer sends a quorum queue all the settlements that were held back for it.
pub async fn cancel_flushes_single_acks_to_a_quorum_queue(fixture: &Fixture<'_>) {
    check_close(fixture, Queue::quorum, 3000, async |channel| {
        (1..3000).for_each(|tag| settle(channel, Settlement::Ack(tag)));
        channel.cancel("consumer").await.unwrap();
    })
    .await;
}

/// A settlement needs neither a runtime nor an idle channel.
pub async fn settle_works_from_any_thread_during_a_call(fixture: &Fixture<'_>) {
    let (source, target) = (fixture.queue(2).await, fixture.queue(0).await);
    let (channel, mut reader) = fixture.consume(&source).await;
    reader.take(2).await;
    let batch = numbered(&target, 1..=100);
    let (published, ()) = futures_util::join!(channel.publish(&batch), async {
        std::thread::scope(|scope| drop(scope.spawn(|| settle(&*channel, Settlement::Ack(1)))));
    });
    published.unwrap();
    channel.close().await.unwrap();
    fixture.expect_contents(&source, &[2]).await;
}

/// A closed channel refuses a settlement, though a newer one may have its id and that tag.
pub async fn a_late_settlement_never_reaches_a_newer_channel(fixture: &Fixture<'_>) {
    let queue = fixture.queue(1).await;
    let (old, mut reader) = fixture.consume(&queue).await;
    reader.next().await;
    old.close().await.unwrap();
    let (new, mut reader) = fixture.consume(&queue).await;
    assert_eq!(reader.next().await.tag(), 1);

    assert!(old.settle(Settlement::Ack(1)).is_err());
    assert!(old.cancel("consumer").await.is_err());
    drop(old);
    settle(&*new, Settlement::Requeue(1));
    assert_eq!(reader.next().await.tag(), 2);
}
