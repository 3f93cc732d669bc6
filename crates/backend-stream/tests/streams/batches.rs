//! Sub-entry batches, and bytes that are no message.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::read::GzEncoder;
use leveret::Container;
use leveret::stream::Start;
use rabbitmq_stream_protocol::codec::Encoder;
use rabbitmq_stream_protocol::message::Message;

use crate::site::{Seen, Site, recovering, stream_address};

const PLAIN: u8 = 0;
const GZIP: u8 = 1;
const LZ4: u8 = 3;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn plain_and_gzip_batches_are_read_and_another_compression_is_named() {
    let site = Site::native();
    site.write(0..1).await;
    write(&site.stream, &batch(PLAIN, &["1", "2"]));
    write(&site.stream, &batch(GZIP, &["3", "4", "5"]));
    write(&site.stream, &batch(LZ4, &["6", "7"]));
    site.write(8..9).await;

    let (container, seen) = site.watch(site.unnamed().start_at(Start::Offset(2))).await;
    recovering(
        &container,
        "LZ4; have the producer use gzip or no compression, and to pass it over, start at offset 8",
    )
    .await;
    seen.are(2..6).await;
    container.stop().await.unwrap();

    let (container, seen) = site.watch(site.unnamed().start_at(Start::Offset(8))).await;
    seen.are(8..9).await;
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_reader_may_begin_just_after_a_batch_that_it_could_not_read() {
    let site = Site::native();
    site.write(0..1).await;
    write(&site.stream, &batch(LZ4, &["1", "2"]));
    let (container, seen) = site.watch(site.unnamed().start_at(Start::Next)).await;
    site.cut();
    site.write(3..4).await;
    seen.are(3..4).await;
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn what_cannot_be_decoded_is_parked_whole() {
    let site = Site::native();
    site.write(0..1).await;
    write(&site.stream, &sized(b"no AMQP at all"));
    site.write(1..2).await;
    let (container, seen) = site.watch(site.named()).await;
    seen.are(0..2).await;

    let parked = Seen::new();
    let parking = Container::builder(&site.broker).queue(format!("{}.parked", site.stream));
    let parking = parked.record(parking, |copy| (copy.body().to_vec(), copy.offset())).await;
    assert_eq!(parked.count(1).await, [(b"no AMQP at all".to_vec(), Some(1))]);
    parking.stop().await.unwrap();
    container.stop().await.unwrap();
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn batch(compression: u8, bodies: &[&str]) -> Vec<u8> {
    let mut entries = Vec::new();
    for body in bodies {
        let mut message = Vec::new();
        Message::builder().body(*body).build().encode(&mut message).unwrap();
        entries.extend(sized(&message));
    }
    let (count, size) = ((bodies.len() as u16).to_be_bytes(), (entries.len() as u32).to_be_bytes());
    if compression == GZIP {
        let plain = std::mem::take(&mut entries);
        GzEncoder::new(&*plain, Compression::fast()).read_to_end(&mut entries).unwrap();
    }
    [&[0x80 | compression << 4][..], &count, &size, &sized(&entries)].concat()
}

/// Speaks the protocol by hand, since RabbitMQ's client for Rust cannot write such an entry.
fn write(stream: &str, entry: &[u8]) {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut socket = TcpStream::connect(stream_address()).unwrap();
    let mut exchange = |key: u8, fields: &[&[u8]], answers: usize| {
        socket.write_all(&sized(&[&[0, key, 0, 1], &*fields.concat()].concat())).unwrap();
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
    exchange(authenticate, &[zero, &text("PLAIN"), &sized(b"\0guest\0guest")], 2);
    exchange(tune, &[zero, zero], 0);
    exchange(open, &[zero, &text("/")], 1);
    exchange(declare_publisher, &[zero, &[0], &text(""), &text(stream)], 1);
    let (publisher, count, id) = ([0], 1u32.to_be_bytes(), [0; 8]);
    exchange(publish, &[&publisher, &count, &id, entry], 1);
}
