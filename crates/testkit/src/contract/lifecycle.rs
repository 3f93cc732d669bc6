//! Opening, closing and dropping.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::join_all;
use leveret_core::amqp::Queue;
use leveret_core::backend::{Channel, Connection, ErrorKind, Settlement, Subscribe, Tx};

use super::Fixture;
use super::fixture::{Reader, eventually, numbered, settle, subscribe, unique_name};

/// Polls `call` at most `polls` times, and drops it.
async fn abandon(polls: usize, call: impl Future) {
    let mut call = pin!(call);
    let mut left = polls;
    poll_fn(|cx| {
        left -= 1;
        if call.as_mut().poll(cx).is_ready() || left == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Opens a channel that has taken the two messages of `queue` and acked the first.
pub(super) async fn half_done(on: &dyn Connection, queue: &str) -> (Box<dyn Channel>, Reader) {
    let channel = on.open_channel().await.unwrap();
    let mut reader = subscribe(&*channel, queue, "consumer").await;
    reader.take(2).await;
    settle(&*channel, Settlement::Ack(1));
    (channel, reader)
}

/// Channels can be opened side by side, and closing them gives their ids back.
pub async fn channels_open_concurrently(fixture: &Fixture<'_>) {
    let limit = fixture.connection.channel_limit();
    let queue = fixture.queue(1).await;
    let channels = join_all((0..limit.min(30)).map(|_| fixture.channel())).await;
    assert!(channels.len() > 1);
    join_all(channels.iter().map(async |channel| {
        assert_eq!(channel.inspect_queue(&queue).await.unwrap().ready, 1);
        channel.close().await.unwrap();
    }))
    .await;
    assert_eq!(fixture.connection.channel_limit(), limit);
}

/// Any call may be dropped midway, even one that the broker refuses. The connection goes on, and
/// closing or dropping the channel leaves no consumer behind.
pub async fn a_dropped_call_harms_only_its_channel(fixture: &Fixture<'_>) {
    let (queue, target) = (fixture.queue(3).await, fixture.queue(0).await);
    let (request, batch) = (Subscribe::new(&queue, "consumer"), numbered(&target, 1..=20));
    for (polls, close) in [(1, true), (1, false), (2, true), (2, false), (3, true)] {
        abandon(polls, fixture.backend.connect(fixture.endpoint)).await;
        abandon(polls, fixture.connection.open_channel()).await;
        for call in 0..7 {
            let channel = fixture.channel().await;
            match call {
                0 => abandon(polls, channel.declare_queue(&Queue::durable(&queue))).await,
                1 => abandon(polls, channel.inspect_queue(&unique_name())).await,
                2 => abandon(polls, channel.subscribe(&request)).await,
                3 => abandon(polls, channel.publish(&batch)).await,
                4 => abandon(polls, channel.transact(Tx::Select)).await,
                5 => abandon(polls, channel.close()).await,
                _ => {
                    let _subscription = channel.subscribe(&request).await.unwrap();
                    abandon(polls, channel.cancel("consumer")).await;
                }
            }
            if close {
                let _ = channel.close().await;
            }
        }
    }
    let channel = fixture.channel().await;
    let counts = async || channel.inspect_queue(&queue).await.map(|q| (q.ready, q.consumers)).ok();
    eventually("ready messages and consumers", Some((3, 0)), counts).await;
}

/// Dropping a channel closes it behind its settlements, while its subscription is still held.
pub async fn dropping_a_channel_closes_it(fixture: &Fixture<'_>) {
    let queue = fixture.queue(2).await;
    let (channel, mut reader) = half_done(&*fixture.connection, &queue).await;
    drop(channel);
    reader.closed().await;
    fixture.expect_contents(&queue, &[2]).await;
}

/// Dropping a connection closes it, while its channels are still held.
pub async fn dropping_a_connection_closes_it(fixture: &Fixture<'_>) {
    let (connection, queue) = (fixture.connect().await, fixture.queue(2).await);
    let (channel, mut reader) = half_done(&*connection, &queue).await;
    drop(connection);
    reader.closed().await;
    assert!(!channel.is_open());
    fixture.expect_contents(&queue, &[2]).await;
}

/// The same holds on a thread that has no runtime.
pub async fn dropping_needs_no_runtime(fixture: &Fixture<'_>) {
    let (connection, queue) = (fixture.connect().await, fixture.queue(2).await);
    let held = half_done(&*connection, &queue).await;
    std::thread::spawn(|| drop((held, connection))).join().unwrap();
    fixture.expect_contents(&queue, &[2]).await;
}

/// Closing a connection ends all that it holds, for good.
pub async fn closing_a_connection_ends_its_channels(fixture: &Fixture<'_>) {
    let (connection, queue) = (fixture.connect().await, fixture.queue(2).await);
    let (channel, mut reader) = half_done(&*connection, &queue).await;
    connection.close().await.unwrap();
    assert!(!connection.is_open() && !channel.is_open());
    reader.closed().await;
    assert!(channel.settle(Settlement::Ack(2)).is_err());
    assert!(channel.inspect_queue(&queue).await.is_err());
    let refusal = connection.open_channel().await.err();
    assert_eq!(refusal.map(|error| error.kind()), Some(ErrorKind::Connection));
    fixture.expect_contents(&queue, &[2]).await;
}
