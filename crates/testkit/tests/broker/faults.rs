use futures_util::FutureExt;
use leveret_core::amqp::{Binding, Exchange, Value};
use leveret_core::backend::Settlement::{Ack, AckUpTo};
use leveret_testkit::{CallKind, Cause, Fate, Operation, Permission};
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_cut_ends_one_connection_and_requeues() {
    let rabbit = broker(Queue::durable("q"));
    fill(&rabbit, "abc");
    let (first, mut lost) = Client::consuming(&rabbit, 2).await;
    let (second, mut kept) = Client::consuming(&rabbit, 9).await;
    rabbit.cut_connection(rabbit.connections()[0].id);
    assert!(!first.connection.is_open() && second.is_open());
    assert_fails(first.settle(Ack(1)), ErrorKind::Connection, "cut");
    assert_fails(lost.closed().await, ErrorKind::Connection, "cut");
    assert_eq!(kept.arrived(), "cab");
}

#[tokio::test(start_paused = true)]
async fn closed_channels_leave_their_connections() {
    let rabbit = broker(Queue::durable("q"));
    let id = rabbit.publish(message("a"));
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    let _standby = Client::consuming(&rabbit, 1).await;
    rabbit.close_channels();
    assert_fails(reader.closed().await, ErrorKind::Channel, "closed");
    assert!(client.connection.is_open() && rabbit.channels().is_empty());
    assert_eq!((waiting(&rabbit, "q").as_str(), rabbit.deliveries(id)), ("a", 1));
}

#[tokio::test(start_paused = true)]
async fn a_broker_cancel_leaves_deliveries_to_settle() {
    let rabbit = broker(Queue::durable("q"));
    let ids = fill(&rabbit, "ab");
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    rabbit.cancel_consumers("q");
    assert!(matches!(reader.end().await, End::CancelledByBroker));
    client.settle(Ack(1)).unwrap();
    assert_eq!((rabbit.fate(ids[0]).await, waiting(&rabbit, "q")), (Fate::Acked, "b".into()));
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_only_what_is_durable() {
    let rabbit = broker(Queue::durable("q"));
    let mut temporary = Queue::durable("temporary");
    temporary.durable = false;
    rabbit.declare(temporary);
    rabbit.declare(Queue::quorum("quorum"));
    let mut transient = message("t").header("CC", vec![Value::from("quorum")]);
    transient.properties.persistent = false;
    let id = rabbit.publish(transient);
    fill(&rabbit, "abc");
    let (_client, mut reader) = Client::consuming(&rabbit, 2).await;
    rabbit.stop();
    assert_fails(reader.closed().await, ErrorKind::Connection, "320 CONNECTION_FORCED");
    assert_fails(connect(&rabbit).await, ErrorKind::Connection, "stopped");
    rabbit.start();
    assert_eq!(rabbit.queue_names(), ["q", "quorum"]);
    assert_eq!(rabbit.fate_in(id, "q").await, Fate::Dropped(Cause::Restart));
    assert_eq!([waiting(&rabbit, "q"), waiting(&rabbit, "quorum")], ["abc", "t"]);
    let (_client, mut reader) = Client::consuming(&rabbit, 2).await;
    let flags: Vec<_> = reader.next().await.unwrap().iter().map(|d| d.redelivered()).collect();
    assert_eq!(flags, [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_wipe_forgets_everything() {
    let rabbit = broker(Queue::quorum("q"));
    rabbit.declare(Exchange::topic("events"));
    let id = rabbit.publish(message("a"));
    let _consumer = Client::consuming(&rabbit, 1).await;
    rabbit.wipe();
    assert_eq!(rabbit.fate(id).await, Fate::Dropped(Cause::QueueDeleted));
    let bound = Client::of(&rabbit).await.bind(&Binding::new("events", "#", "q")).await;
    assert_fails(bound, ErrorKind::NotFound, "no exchange 'events'");
}

#[tokio::test(start_paused = true)]
async fn logins_can_be_refused() {
    let rabbit = MemoryBroker::new();
    rabbit.refuse_logins();
    assert_fails(connect(&rabbit).await, ErrorKind::Login, "ACCESS_REFUSED");
    rabbit.allow_logins();
    rabbit.add_user("guest", "other");
    assert_fails(connect(&rabbit).await, ErrorKind::Login, "ACCESS_REFUSED");
    rabbit.add_user("guest", "guest");
    assert!(connect(&rabbit).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn rights_are_denied_by_name() {
    let rabbit = broker(Queue::durable("q"));
    let client = async || Client::of(&rabbit).await;
    let refused = ErrorKind::AccessRefused;
    for permission in [Permission::Declare, Permission::Publish, Permission::Consume] {
        rabbit.deny(permission, "q");
    }
    let text = "configure access to queue 'q' in vhost '/' refused for user 'guest'";
    assert_fails(client().await.declare_queue(&Queue::durable("q")).await, refused, text);
    assert_fails(client().await.publish(&[message("a")]).await, refused, "write access");
    assert_fails(client().await.subscribe(&Subscribe::new("q", "t")).await, refused, "read access");
    client().await.declare_queue(&Queue::durable("other")).await.unwrap();
    rabbit.allow(Permission::Publish, "q");
    client().await.publish(&[message("a")]).await.unwrap();
    assert_eq!(client().await.inspect_queue("q").await.unwrap().ready, 1);
}

#[tokio::test(start_paused = true)]
async fn an_alarm_stalls_only_connections_that_publish() {
    let rabbit = broker(Queue::durable("q"));
    let ids = fill(&rabbit, "ab");
    let (both, _reader) = Client::consuming(&rabbit, 1).await;
    let (consumer, _reader) = Client::consuming(&rabbit, 1).await;
    rabbit.withhold_confirms();
    assert!(timeout(MINUTE, both.publish(&[message("c")])).await.is_err());
    both.settle(Ack(1)).unwrap();
    consumer.settle(Ack(1)).unwrap();
    assert_eq!([rabbit.fate_now(ids[0]), rabbit.fate_now(ids[1])], [None, Some(Fate::Acked)]);
    assert_eq!(rabbit.connections().iter().map(|c| c.blocked).collect::<Vec<_>>(), [true, false]);
    rabbit.release_confirms();
    assert_eq!(rabbit.fate_now(ids[0]), Some(Fate::Acked));
    assert_eq!(rabbit.queue("q").unacked, 1, "the abandoned publish has arrived");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_call_ends_with_its_channel() {
    let rabbit = broker(Queue::durable("q"));
    let client = Client::of(&rabbit).await;
    rabbit.withhold_confirms();
    let batch = [message("a")];
    let (published, ()) = tokio::join!(client.publish(&batch), async { rabbit.close_channels() });
    assert_fails(published, ErrorKind::Channel, "closed");
    rabbit.release_confirms();
    assert_eq!(waiting(&rabbit, "q"), "");
}

#[tokio::test(start_paused = true)]
async fn the_next_calls_of_a_kind_fail() {
    let rabbit = broker(Queue::durable("q"));
    rabbit.fail_next(CallKind::Connect, 2);
    assert!(connect(&rabbit).await.is_err() && connect(&rabbit).await.is_err());
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    rabbit.nack_next(1);
    assert_fails(client.publish(&[message("a")]).await, ErrorKind::Nacked, "nacked");
    client.publish(&[message("b")]).await.unwrap();
    rabbit.cut_at_next(CallKind::Settle, 1);
    client.settle(Ack(1)).unwrap();
    assert_fails(reader.closed().await, ErrorKind::Connection, "cut");
    assert_eq!(waiting(&rabbit, "q"), "b");

    let client = Client::of(&rabbit).await;
    rabbit.ignore_next(CallKind::Close, 1);
    assert!(timeout(MINUTE, client.close()).await.is_err());
    let channel = client.connection.open_channel().await.unwrap();
    rabbit.fail_next(CallKind::InspectQueue, 1);
    assert_fails(channel.inspect_queue("q").await, ErrorKind::Channel, "closed");
    drop(client.channel);
    assert!(client.connection.is_open() && rabbit.channels().is_empty());
}

#[tokio::test(start_paused = true)]
async fn misuse_is_recorded() {
    let rabbit = broker(Queue::durable("q"));
    fill(&rabbit, "ab");
    rabbit.set_channel_max(1);
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    assert_eq!(client.connection.channel_limit(), 1);
    rabbit.ignore_next(CallKind::Cancel, 1);
    assert!(client.cancel("tag").now_or_never().is_none());
    client.inspect_queue("q").await.unwrap();
    client.settle(AckUpTo(0)).unwrap();
    client.settle(Ack(2)).unwrap();
    let _only = client.connection.open_channel().await.unwrap();
    assert_fails(client.connection.open_channel().await, ErrorKind::Connection, "530");
    let violations = rabbit.violations();
    let expected = ["has not returned", "tag 0", "unknown delivery tag 2", "channel_max (1)"];
    assert_eq!(violations.len(), expected.len(), "{violations:?}");
    assert!(violations.iter().zip(expected).all(|(v, e)| v.contains(e)), "{violations:?}");
}

#[tokio::test(start_paused = true)]
async fn the_wire_log_keeps_the_order() {
    let rabbit = broker(Queue::durable("q"));
    fill(&rabbit, "a");
    let (client, _reader) = Client::consuming(&rabbit, 7).await;
    let consumer = rabbit.queue("q").consumers.remove(0);
    assert_eq!((consumer.prefetch, consumer.unacked), (7, 1));
    client.cancel("tag").await.unwrap();
    client.settle(Ack(1)).unwrap();
    drop(client);
    let expected = [
        Operation::Open,
        Operation::Prefetch { count: 7.try_into().unwrap(), global: false },
        Operation::Subscribe(Subscribe::new("q", "tag")),
        Operation::Cancel("tag".into()),
        Operation::Settle(Ack(1)),
        Operation::Close,
    ];
    assert_eq!(rabbit.wire_log().into_iter().map(|l| l.operation).collect::<Vec<_>>(), expected);
    assert_eq!(rabbit.settlements(), [Ack(1)]);
}
