use leveret_core::amqp::Value;
use leveret_core::backend::Settlement::{Ack, AckUpTo};
use leveret_testkit::{Cause, Fate};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::*;

fn expiring(body: &str, millis: u32) -> Publication {
    let mut message = message(body);
    message.properties.expiration = Some(millis.to_string());
    message
}

#[tokio::test(start_paused = true)]
async fn a_call_takes_a_round_trip_and_a_frame_half() {
    let rabbit = broker(Queue::durable("q"));
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    rabbit.set_latency(20 * MS);
    let start = Instant::now();
    client.inspect_queue("q").await.unwrap();
    assert_eq!(start.elapsed(), 20 * MS);
    let id = rabbit.publish(message("a"));
    reader.next().await.unwrap();
    assert_eq!(start.elapsed(), 30 * MS);
    client.settle(Ack(1)).unwrap();
    rabbit.fate(id).await;
    assert_eq!(start.elapsed(), 40 * MS);
}

#[tokio::test(start_paused = true)]
async fn one_window_passes_per_round_trip() {
    for round_trip in [MS, 50 * MS] {
        let rabbit = broker(Queue::durable("q"));
        let (client, mut reader) = Client::consuming(&rabbit, 10).await;
        rabbit.set_latency(round_trip);
        rabbit.publish_many(message("a"), 1010);
        let mut window = reader.next().await.unwrap();
        let start = Instant::now();
        while window[9].tag() < 1010 {
            client.settle(AckUpTo(window[9].tag())).unwrap();
            window = reader.next().await.unwrap();
        }
        assert_eq!(start.elapsed(), 100 * round_trip);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_loses_what_is_in_flight() {
    let rabbit = broker(Queue::durable("q"));
    fill(&rabbit, "a");
    let (client, _reader) = Client::consuming(&rabbit, 1).await;
    rabbit.set_latency(20 * MS);
    let batch = [message("b")];
    let (confirm, ()) = tokio::join!(client.publish(&batch), async {
        sleep(15 * MS).await;
        client.settle(Ack(1)).unwrap();
        rabbit.cut_connections();
    });
    assert_fails(confirm, ErrorKind::Connection, "cut");
    sleep(MINUTE).await;
    assert_eq!(waiting(&rabbit, "q"), "ab", "the ack and the confirm are lost, the publish is not");
}

#[tokio::test(start_paused = true)]
async fn nothing_overtakes_when_latency_falls() {
    let rabbit = broker(Queue::durable("q"));
    let id = rabbit.publish(message("a"));
    let (client, _reader) = Client::consuming(&rabbit, 1).await;
    rabbit.set_latency(20 * MS);
    client.settle(Ack(1)).unwrap();
    rabbit.set_latency(Duration::ZERO);
    client.close().await.unwrap();
    assert_eq!(rabbit.fate_now(id), Some(Fate::Acked));
}

#[tokio::test(start_paused = true)]
async fn a_message_expires_only_at_the_head() {
    let rabbit = broker(dying_into(Queue::durable("q"), "dead").argument("x-message-ttl", 500));
    rabbit.declare(Queue::durable("dead"));
    let start = Instant::now();
    rabbit.publish(expiring("a", 9000));
    let short = rabbit.publish(expiring("b", 10));
    let fate = Fate::DeadLettered { queue: "dead".into(), cause: Cause::Expired };
    assert_eq!((rabbit.fate(short).await, start.elapsed()), (fate, 500 * MS));
    let letter = rabbit.messages("dead").remove(1);
    let Value::Array(deaths) = &letter.headers["x-death"] else { panic!("{letter:?}") };
    let [Value::Table(death)] = deaths.as_slice() else { panic!("{letter:?}") };
    assert_eq!(letter.properties.expiration, None);
    assert_eq!(death["original-expiration"], "10".into());
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_needs_a_free_consumer() {
    let rabbit = broker(Queue::durable("q").argument("x-message-ttl", 0));
    let (_client, mut reader) = Client::consuming(&rabbit, 1).await;
    let ids = fill(&rabbit, "ab");
    assert_eq!(reader.arrived(), "a");
    assert_eq!(rabbit.fate_now(ids[1]), Some(Fate::Dropped(Cause::Expired)));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_without_a_rejection_drops_the_message() {
    let rabbit = broker(dying_into(Queue::durable("q"), "back").argument("x-message-ttl", 10));
    rabbit.declare(dying_into(Queue::durable("back"), "q").argument("x-message-ttl", 10));
    fill(&rabbit, "a");
    sleep(15 * MS).await;
    assert_eq!(waiting(&rabbit, "back"), "a");
    sleep(10 * MS).await;
    assert_eq!(waiting(&rabbit, "q") + &waiting(&rabbit, "back"), "");
}

#[tokio::test(start_paused = true)]
async fn an_unused_queue_expires() {
    let rabbit = broker(Queue::durable("q").argument("x-expires", 1000));
    let consumer = Client::consuming(&rabbit, 1).await;
    sleep(MINUTE).await;
    drop(consumer);
    let start = Instant::now();
    rabbit.wait_until(|rabbit| !rabbit.has_queue("q")).await;
    assert_eq!(start.elapsed(), 1000 * MS);
}

#[tokio::test(start_paused = true)]
async fn the_ack_timeout_runs_from_the_oldest_unsettled_delivery() {
    let rabbit = broker(Queue::durable("q"));
    fill(&rabbit, "ab");
    let start = Instant::now();
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    sleep(29 * MINUTE).await;
    client.settle(Ack(1)).unwrap();
    let text = "delivery acknowledgement on channel 1 timed out. Timeout value used: 1800000 ms";
    assert_fails(reader.closed().await, ErrorKind::PreconditionFailed, text);
    assert_eq!((start.elapsed(), waiting(&rabbit, "q")), (59 * MINUTE, "b".into()));
}

#[tokio::test(start_paused = true)]
async fn no_task_runs_while_nothing_is_due() {
    let tasks = async || {
        sleep(MS).await;
        Handle::current().metrics().num_alive_tasks()
    };
    let rabbit = broker(Queue::durable("q"));
    let consumer = Client::consuming(&rabbit, 1).await;
    assert_eq!(tasks().await, 0);
    fill(&rabbit, "a");
    assert_eq!(tasks().await, 1, "the ack timeout");
    drop(consumer);
    assert_eq!(tasks().await, 0);
}
