//! Where reading starts, and where it resumes.

use std::time::{Duration, SystemTime};

use leveret::amqp::{Publication, Queue, Value};
use leveret::stream::Start;
use leveret::{Container, Failure, HealthState, Message, Outcome, Retry};
use tokio::time::sleep;

use crate::site::{Seen, Site, number};

crate::on_each! { [memory, native, lapin, amqprs]:
    starts_where_it_is_told,
    a_named_consumer_resumes_after_a_stop,
    the_offset_never_passes_an_unfinished_message,
    a_failing_message_is_retried_then_parked,
    a_requeued_message_comes_again,
    a_pause_loses_and_repeats_nothing,
    reading_resumes_after_a_cut,
    from_now_on_keeps_its_place_through_a_cut,
    a_stream_that_is_made_again_is_read_from_its_beginning,
    a_message_keeps_what_its_producer_set,
}

async fn starts_where_it_is_told(site: Site) {
    site.write(0..5).await;
    // AMQP 0-9-1 gives a time in whole seconds.
    sleep(Duration::from_millis(1100)).await;
    let between = SystemTime::now();
    site.write(5..6).await;
    site.write(6..7).await;
    let starts =
        [(Start::First, 0), (Start::Offset(3), 3), (Start::Time(between), 5), (Start::Last, 6)];
    let mut readers = Vec::new();
    for (start, first) in starts.into_iter().chain([(Start::Next, 7), (Start::Offset(8), 8)]) {
        readers.push((site.watch(site.unnamed().start_at(start)).await, first));
    }
    site.write(7..8).await;
    site.write(8..9).await;
    for ((container, seen), first) in readers {
        seen.are(first..9).await;
        container.stop().await.unwrap();
    }
}

/// The first round is long enough for automatic prefetch to resubscribe.
async fn a_named_consumer_resumes_after_a_stop(site: Site) {
    for numbers in [0..5000, 5000..5010, 5010..5011] {
        site.write(numbers.clone()).await;
        let (container, seen) = site.watch(site.named()).await;
        seen.are(numbers).await;
        container.stop().await.unwrap();
    }
}

async fn the_offset_never_passes_an_unfinished_message(site: Site) {
    site.write(0..100).await;
    let done = Seen::<u64>::new();
    let streams = site.named().store_every(1, Duration::from_millis(1));
    let builder = streams.read(&site.stream).concurrency(4).state(done.clone());
    let container = builder
        .shutdown_timeout(Duration::from_secs(3))
        .start(|leveret::State(done): leveret::State<Seen<u64>>, message: Message| async move {
            if number(&message) == 40 {
                std::future::pending::<()>().await;
            }
            done.push(number(&message));
        })
        .await
        .unwrap();
    done.count(99).await;
    container.stop().await.unwrap_err();

    let (container, seen) = site.watch(site.named()).await;
    seen.are(40..100).await;
    container.stop().await.unwrap();
}

async fn a_failing_message_is_retried_then_parked(site: Site) {
    site.write(0..3).await;
    let attempts = Seen::new();
    let retry = Retry::attempts(2).backoff(Duration::from_millis(1));
    let handler = {
        let attempts = attempts.clone();
        move |message: Message| {
            attempts.push(number(&message));
            async move { if number(&message) == 1 { Err(Failure::from("no")) } else { Ok(()) } }
        }
    };
    let container = site.named().read(&site.stream).retry(retry).start(handler).await.unwrap();
    assert_eq!(attempts.count(4).await, [0, 1, 1, 2]);

    let parked = Seen::new();
    let parking = Container::builder(&site.broker).queue(format!("{}.parked", site.stream));
    let parking = parked.record(parking, |copy| (number(copy), copy.offset())).await;
    assert_eq!(parked.count(1).await, [(1, Some(1))]);
    parking.stop().await.unwrap();
    container.stop().await.unwrap();
}

async fn a_requeued_message_comes_again(site: Site) {
    site.write(0..2).await;
    let seen = Seen::new();
    let handler = {
        let seen = seen.clone();
        move |message: Message| {
            seen.push(number(&message));
            async move { if message.redelivered() { Outcome::Ack } else { Outcome::Requeue } }
        }
    };
    let container = site.named().read(&site.stream).prefetch(1).start(handler).await.unwrap();
    assert_eq!(seen.count(4).await, [0, 0, 1, 1]);
    container.stop().await.unwrap();
}

async fn a_pause_loses_and_repeats_nothing(site: Site) {
    site.write(0..2000).await;
    let (container, seen) = site.watch(site.unnamed()).await;
    seen.count(1).await;
    container.pause();
    let mut health = container.watch_health();
    health.wait_for(|health| health.overall.state == HealthState::Paused).await.unwrap();
    site.write(2000..2010).await;
    container.resume();
    seen.are(0..2010).await;
    container.stop().await.unwrap();
}

async fn reading_resumes_after_a_cut(site: Site) {
    site.write(0..0).await;
    let (container, seen) = site.watch(site.unnamed().start_at(Start::Next)).await;
    // Once before it has an offset to go by, and once after.
    for numbers in [0..50, 50..100] {
        site.cut();
        site.write(numbers.clone()).await;
        seen.are_at_first(0..numbers.end).await;
    }
    let seen = seen.count(100).await;
    assert_eq!(seen.iter().filter(|number| **number == 0).count(), 1, "it began again");
    container.stop().await.unwrap();
}

/// By time it would go back to the start of the second, over AMQP 0-9-1.
async fn from_now_on_keeps_its_place_through_a_cut(site: Site) {
    site.write(0..5).await;
    let (container, seen) = site.watch(site.unnamed().start_at(Start::Next)).await;
    site.cut();
    site.write(5..10).await;
    seen.are_at_first(5..10).await;
    container.stop().await.unwrap();
}

async fn a_stream_that_is_made_again_is_read_from_its_beginning(mut site: Site) {
    site.write(0..50).await;
    let (container, seen) = site.watch(site.named()).await;
    seen.are(0..50).await;
    site.remake(50..53).await;
    seen.are(0..53).await;
    container.stop().await.unwrap();

    site.write(53..54).await;
    let (container, seen) = site.watch(site.named()).await;
    seen.are(53..54).await;
    container.stop().await.unwrap();
}

async fn a_message_keeps_what_its_producer_set(site: Site) {
    site.broker.declare(Queue::stream(&site.stream)).await.unwrap();
    let mut sent = Publication::to_queue(&site.stream).json("carrot").unwrap();
    sent = sent.header("weight", 0.25).header("count", 7i64).header("x-tenant", "acme");
    sent = sent.header("fresh", true).header("picked", Value::Timestamp(1_700_000_000));
    sent.properties.message_id = Some("m1".into());
    sent.properties.correlation_id = Some("c1".into());
    sent.properties.reply_to = Some("my replies".into());
    sent.properties.timestamp = Some(1_700_000_001);
    sent.properties.kind = Some("vegetable".into());
    sent.properties.app_id = Some("garden".into());
    site.broker.publish(sent.clone()).await.unwrap();

    let seen = Seen::new();
    let container = seen.record(site.unnamed().read(&site.stream), Message::to_publication).await;
    assert_eq!(seen.count(1).await, [sent.header("x-stream-offset", 0i64)]);
    container.stop().await.unwrap();
}
