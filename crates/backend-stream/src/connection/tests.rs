use std::time::Duration;

use leveret_core::backend::ErrorKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use super::frame::{self, Frame, key};
use super::*;

const HEARTBEAT: Duration = Duration::from_secs(10);

fn link() -> (Link, Inbox, DuplexStream) {
    let (socket, broker) = duplex(1 << 16);
    let (link, inbox) = Link::start(socket, None, HEARTBEAT);
    (link, inbox, broker)
}

async fn send(broker: &mut DuplexStream, frame: Frame) {
    broker.write_all(&frame.finish().unwrap()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn it_beats_and_gives_up_on_a_peer_that_does_not() {
    let (link, mut inbox, mut broker) = link();
    for _ in 0..10 {
        assert_eq!(frame::read(&mut broker, HEARTBEAT).await.unwrap().0, key::HEARTBEAT);
        send(&mut broker, Frame::new(key::HEARTBEAT)).await;
    }
    assert_eq!(inbox.notices.recv().await, None);
    assert_eq!(link.cause().kind(), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn the_brokers_reason_for_closing_reaches_a_caller() {
    let (link, _inbox, mut broker) = link();
    let close = Frame::new(key::CLOSE).u32(1).u16(15).text("node is shutting down");
    let (asked, ()) = tokio::join!(link.probe("events"), send(&mut broker, close));
    assert!(asked.unwrap_err().to_string().ends_with("node is shutting down (code 15)"));
}

#[tokio::test(start_paused = true)]
async fn dropping_it_frees_the_socket() {
    let (link, _inbox, mut broker) = link();
    drop(link);
    assert_eq!(broker.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_inbox_stops_reading_until_it_is_closed() {
    let (_link, inbox, mut broker) = link();
    let chunk = Frame::new(key::DELIVER).raw(&vec![0; 8 << 20]).finish().unwrap();
    let mut flood = Box::pin(async {
        for _ in 0..8 {
            broker.write_all(&chunk).await.unwrap();
        }
    });
    assert!(timeout(HEARTBEAT, &mut flood).await.is_err());
    inbox.space.close();
    flood.await;
    assert_eq!(inbox.chunks.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn any_answer_ends_a_call() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (link, _inbox, mut broker) = link();
        let key = [key::ANSWER, random.u16(..0x20)][random.usize(..2)];
        let fields: Vec<_> =
            (0..random.usize(..40)).map(|_| [0, 0, 1, 255][random.usize(..4)]).collect();
        let answer = async move { send(&mut broker, Frame::new(key).u32(0).raw(&fields)).await };
        let call = async {
            match seed % 3 {
                0 => link.probe("events").await,
                1 => link.partitions("events").await.map(drop),
                _ => link.oldest("events").await.map(drop),
            }
        };
        let (ended, ()) = tokio::join!(biased; timeout(HEARTBEAT, call), answer);
        assert!(ended.is_ok(), "seed {seed}");
    }
}
