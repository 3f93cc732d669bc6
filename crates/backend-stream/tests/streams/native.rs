//! What only the native protocol has.

use leveret::amqp::Queue;
use leveret::stream::{Start, Streams};
use leveret::{Container, Message};
use leveret_stream::Native;
use rabbitmq_stream_client::{Client, ClientOptions};

use crate::site::{Seen, Site, number, stream_address};

fn through(site: &Site, native: Native) -> Streams {
    site.broker.streams().protocol(native.port(stream_address().port())).start_at(Start::First)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_converter_replaces_the_message_and_its_panic_parks_it() {
    let site = Site::native();
    site.write(0..3).await;
    let native = Native::new().converter(|native, message| {
        assert_ne!(native.data(), Some(&b"1"[..]), "this panic is part of the test");
        message.body = [b"7", &*message.body].concat().into();
    });
    let (container, seen) = site.watch(through(&site, native)).await;
    assert_eq!(seen.count(2).await, [70, 72]);
    let parked = Seen::new();
    let parking = Container::builder(&site.broker).queue(format!("{}.parked", site.stream));
    let parking = parked.record(parking, number).await;
    parked.are(1..2).await;
    parking.stop().await.unwrap();
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_filter_skips_the_chunks_without_its_values() {
    let site = Site::native();
    site.write(0..0).await;
    for (number, region) in [("0", "emea"), ("1", "apac"), ("2", "emea")] {
        let message = leveret::amqp::Publication::to_queue(&site.stream).body(number);
        site.broker.publish(message.header("x-stream-filter-value", region)).await.unwrap();
    }
    let seen = Seen::new();
    let builder = through(&site, Native::new().filter(["emea"])).read(&site.stream);
    let container = seen.record(builder, Message::offset).await;
    assert_eq!(seen.count(2).await, [Some(0), Some(2)]);
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_super_stream_of_the_brokers_making_is_found_and_may_be_declared_again() {
    let site = Site::native();
    let options = ClientOptions::builder().host("127.0.0.1").port(stream_address().port());
    let client = Client::connect(options.build()).await.unwrap();
    let partitions = ["0", "1"].map(|key| format!("{}-{key}", site.stream)).to_vec();
    let keys = vec!["0".into(), "1".into()];
    let locator = [("queue-leader-locator".into(), "balanced".into())].into();
    let made = client.create_super_stream(&site.stream, partitions.clone(), keys, locator);
    assert!(made.await.unwrap().is_ok());
    client.close().await.unwrap();

    let layout = leveret::stream::SuperStream::new(&site.stream, 2);
    let layout = layout.argument("x-queue-leader-locator", "balanced");
    site.broker.declare_super_stream(&layout).await.unwrap();
    let seen = Seen::new();
    let builder = site.named().read_super_stream(&site.stream).await.unwrap();
    let container = seen.record(builder, |message| message.queue().to_owned()).await;
    for (count, key) in [(1, "brave"), (2, "hello")] {
        site.broker.publish(layout.publication(key)).await.unwrap();
        assert_eq!(seen.count(count).await, partitions[..count]);
    }
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_queue_is_not_taken_for_a_stream() {
    for site in [Site::native(), Site::lapin()] {
        site.broker.declare(Queue::durable(&site.stream)).await.unwrap();
        let error = site.unnamed().read(&site.stream).start(|| async {}).await.unwrap_err();
        assert!(error.to_string().contains("stream"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn chunks_that_suddenly_grow_are_all_read() {
    let site = Site::native();
    site.broker.declare(Queue::stream(&site.stream)).await.unwrap();
    let sizes = [vec![1; 30], vec![6 << 20; 8], vec![1; 30]].concat();
    for size in &sizes {
        let message = leveret::amqp::Publication::to_queue(&site.stream).body(vec![0; *size]);
        site.broker.publish(message).await.unwrap();
    }
    let seen = Seen::new();
    let builder = site.named().read(&site.stream);
    let container = seen.record(builder, |message| message.body().len()).await;
    assert_eq!(seen.count(sizes.len()).await, sizes);
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_float_that_a_queue_cannot_take_is_parked_as_text() {
    let site = Site::native();
    site.write(0..1).await;
    let native = Native::new().converter(|_, message| {
        message.headers.insert("ratio".into(), f64::NAN.into());
    });
    let handler = async || Err::<(), _>(leveret::Failure::permanent("no luck"));
    let container = through(&site, native).read(&site.stream).start(handler).await.unwrap();
    let parked = Seen::new();
    let parking = Container::builder(&site.broker).queue(format!("{}.parked", site.stream));
    let parking = parked.record(parking, |copy| copy.header("ratio")).await;
    assert_eq!(parked.count(1).await, [Some("NaN".into())]);
    parking.stop().await.unwrap();
    container.stop().await.unwrap();
}
