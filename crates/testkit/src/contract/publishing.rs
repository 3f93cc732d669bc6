//! Routing, confirms and transactions.

use leveret_core::amqp::{Binding, Exchange, Publication, Queue};
use leveret_core::backend::{ErrorKind, Settlement, Tx};

use super::Fixture;
use super::fixture::{assert_refused, numbered, settle, unique_name};

/// Publishes one numbered message per key, to a queue per pattern that expects the numbers given.
async fn check_routes(fixture: &Fixture<'_>, kind: &str, keys: &[&str], routes: &[(&str, &[u32])]) {
    let channel = fixture.channel().await;
    let mut exchange = Exchange::new(unique_name(), kind);
    exchange.durable = false;
    channel.declare_exchange(&exchange).await.unwrap();
    let mut queues = Vec::new();
    for (pattern, expected) in routes {
        let queue = fixture.queue(0).await;
        let binding = Binding::new(&exchange.name, *pattern, &queue);
        // Binding twice must not deliver twice.
        channel.bind(&binding).await.unwrap();
        channel.bind(&binding).await.unwrap();
        queues.push((queue, *expected));
    }
    for (key, number) in keys.iter().zip(1..) {
        let mut message = Publication::to_exchange(&exchange.name, *key).body(format!("{number}"));
        message.mandatory = false;
        channel.publish(&[message]).await.unwrap();
    }
    for (queue, expected) in queues {
        let (_channel, mut reader) = fixture.consume(&queue).await;
        for &number in expected {
            let delivery = reader.next().await;
            assert_eq!(delivery.body(), number.to_string().as_bytes());
            assert_eq!(delivery.exchange(), exchange.name);
            assert_eq!(delivery.routing_key(), keys[number as usize - 1]);
        }
        reader.expect_quiet().await;
    }
}

/// A direct exchange routes on equal keys, to every queue that is bound with one.
pub async fn a_direct_exchange_routes_on_equal_keys(fixture: &Fixture<'_>) {
    let routes: &[(_, &[_])] = &[("a", &[1]), ("a", &[1]), ("b", &[2]), ("*", &[])];
    check_routes(fixture, "direct", &["a", "b", "c"], routes).await;
}

/// In a topic pattern, `*` is one word and `#` is any number of them.
pub async fn a_topic_exchange_routes_on_patterns(fixture: &Fixture<'_>) {
    let routes: &[(_, &[_])] =
        &[("a.*", &[2]), ("a.#", &[1, 2, 3]), ("#.c", &[3, 4]), ("#", &[1, 2, 3, 4, 5])];
    check_routes(fixture, "topic", &["a", "a.b", "a.b.c", "c", ""], routes).await;
}

/// A fanout exchange ignores keys.
pub async fn a_fanout_exchange_routes_to_all(fixture: &Fixture<'_>) {
    check_routes(fixture, "fanout", &["a", "b"], &[("", &[1, 2]), ("a", &[1, 2])]).await;
}

/// When `publish` returns, the whole batch is in the queue, in order.
pub async fn a_batch_is_confirmed_in_order(fixture: &Fixture<'_>) {
    let queue = fixture.queue(0).await;
    let channel = fixture.channel().await;
    channel.publish(&[]).await.unwrap();
    channel.publish(&numbered(&queue, 1..=1000)).await.unwrap();
    assert_eq!(channel.inspect_queue(&queue).await.unwrap().ready, 1000);
    fixture.expect_contents(&queue, &Vec::from_iter(1..=1000)).await;
}

/// A returned message fails its own batch, whose other messages arrive, and no later one.
pub async fn an_unroutable_publish_leaves_the_channel_usable(fixture: &Fixture<'_>) {
    let (queue, nowhere) = (fixture.queue(0).await, unique_name());
    let channel = fixture.channel().await;
    let mut batch = numbered(&queue, 1..=2);
    batch.splice(1..1, numbered(&nowhere, 8..=9));
    assert_refused(channel.publish(&batch).await, ErrorKind::Unroutable, &[]);

    let mut batch = [numbered(&queue, [3]), numbered(&nowhere, [9])].concat();
    batch[1].mandatory = false;
    channel.publish(&batch).await.unwrap();
    fixture.expect_contents(&queue, &[1, 2, 3]).await;
}

/// A full queue that rejects publishes nacks them.
pub async fn a_nacked_publish_leaves_the_channel_usable(fixture: &Fixture<'_>) {
    let bounded = |name| {
        Queue::durable(name).argument("x-max-length", 2).argument("x-overflow", "reject-publish")
    };
    let (full, other) = (fixture.declare(bounded, 1).await, fixture.queue(0).await);
    let channel = fixture.channel().await;
    assert_refused(channel.publish(&numbered(&full, 2..=4)).await, ErrorKind::Nacked, &[]);
    channel.publish(&numbered(&other, [1])).await.unwrap();
    fixture.expect_contents(&full, &[1, 2]).await;
}

/// Publishing to an exchange that does not exist ends the channel with 404.
pub async fn a_missing_exchange_ends_the_channel(fixture: &Fixture<'_>) {
    let (channel, exchange) = (fixture.channel().await, unique_name());
    let batch = vec![Publication::to_exchange(&exchange, "key"); 500];
    assert_refused(channel.publish(&batch).await, ErrorKind::NotFound, &["404", &exchange]);
    assert!(!channel.is_open());
}

/// Publishes and settlements take effect on commit.
pub async fn a_commit_applies_publishes_and_settlements(fixture: &Fixture<'_>) {
    let (source, target) = (fixture.queue(3).await, fixture.queue(0).await);
    let (channel, mut reader) = fixture.consume(&source).await;
    channel.transact(Tx::Select).await.unwrap();
    reader.take(3).await;
    settle(&*channel, Settlement::Ack(1));
    channel.publish(&numbered(&target, [7])).await.unwrap();
    assert_eq!(channel.inspect_queue(&target).await.unwrap().ready, 0);
    settle(&*channel, Settlement::Reject(2));
    channel.transact(Tx::Commit).await.unwrap();

    // What follows the last commit is lost with the channel.
    settle(&*channel, Settlement::Ack(3));
    channel.publish(&numbered(&target, [8])).await.unwrap();
    channel.close().await.unwrap();
    fixture.expect_contents(&source, &[3]).await;
    fixture.expect_contents(&target, &[7]).await;
}

/// A channel that confirms cannot turn transactional.
pub async fn confirms_exclude_transactions(fixture: &Fixture<'_>) {
    let (channel, queue) = (fixture.channel().await, fixture.queue(0).await);
    channel.publish(&numbered(&queue, [1])).await.unwrap();
    assert_refused(channel.transact(Tx::Select).await, ErrorKind::PreconditionFailed, &["406"]);
}
