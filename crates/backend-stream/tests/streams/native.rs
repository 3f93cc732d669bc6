//! What only the native protocol has.

use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::amqp::Queue;
use leveret::backend::{Endpoint, Tls};
use leveret::stream::protocol::Protocol;
use leveret::stream::{Start, Streams};
use leveret::{Container, Message};
use leveret_stream::{Native, NativeMessage};
use rabbitmq_stream_client::{Client, ClientOptions};
use rabbitmq_stream_protocol::codec::Encoder;

use crate::site::{Seen, Site, number, recovering, stream_address};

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
async fn a_sub_entry_batch_is_named_as_the_cause_and_can_be_read_over_amqp() {
    let site = Site::native();
    site.write(0..1).await;
    let (container, seen) = site.watch(site.unnamed()).await;
    seen.are(0..1).await;
    write_sub_entry_batch(&site.stream, &["1", "2"]);
    recovering(&container, "sub-entry batching").await;
    container.stop().await.unwrap();

    let (container, seen) = site.watch(site.broker.streams().start_at(Start::First)).await;
    seen.are(0..3).await;
    container.stop().await.unwrap();
}

#[tokio::test]
async fn a_broker_that_is_reached_by_tls_gets_no_password_in_the_clear() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut endpoint: Endpoint = "amqp://127.0.0.1".parse().unwrap();
    endpoint.tls = Some(Tls::default());
    let native = Native::new().port(listener.local_addr().unwrap().port());
    let error = native.partitions(&endpoint, "orders").await.unwrap_err();
    assert!(error.to_string().contains("`Native::tls`"), "{error}");
}

/// Speaks the protocol by hand, since the client cannot write such a batch either.
fn write_sub_entry_batch(stream: &str, bodies: &[&str]) {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let bytes = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let mut socket = TcpStream::connect(stream_address()).unwrap();
    let mut exchange = |key: u8, fields: &[&[u8]], answers: usize| {
        socket.write_all(&bytes(&[&[0, key, 0, 1], &*fields.concat()].concat())).unwrap();
        for _ in 0..answers {
            let mut length = [0; 4];
            socket.read_exact(&mut length).unwrap();
            socket.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize]).unwrap();
        }
    };
    let (peer_properties, handshake, authenticate, tune, open) = (17, 18, 19, 20, 21);
    let (declare_publisher, publish, zero) = (1, 2, &[0; 4][..]);
    exchange(peer_properties, &[zero, zero], 1);
    exchange(handshake, &[zero], 1);
    exchange(authenticate, &[zero, &text("PLAIN"), &bytes(b"\0guest\0guest")], 2);
    exchange(tune, &[zero, zero], 0);
    exchange(open, &[zero, &text("/")], 1);
    exchange(declare_publisher, &[zero, &[0], &text(""), &text(stream)], 1);

    let mut entries = Vec::new();
    for body in bodies {
        let mut message = Vec::new();
        NativeMessage::builder().body(*body).build().encode(&mut message).unwrap();
        entries.extend(bytes(&message));
    }
    let (publisher, count, id, uncompressed_batch) = ([0], 1u32.to_be_bytes(), [0; 8], [0x80]);
    let (records, size) =
        ((bodies.len() as u16).to_be_bytes(), (entries.len() as u32).to_be_bytes());
    let batch =
        [&publisher[..], &count, &id, &uncompressed_batch, &records, &size, &bytes(&entries)];
    exchange(publish, &batch, 1);
}
