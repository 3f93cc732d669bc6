//! `BlockingQueueConsumer` by itself.

use leveret::backend::ErrorKind;
use leveret::{Ack, BlockingQueueConsumer, Error, Message};

use crate::harness::*;

on_every_broker!(
    gives_messages_in_order_then_times_out,
    holds_the_prefetch_of_each_queue_and_returns_it_on_close,
    a_dropped_handle_returns_its_message,
    a_dropped_consumer_lets_go_although_a_handle_is_kept,
    a_lost_connection_fails_every_later_call,
    a_deleted_queue_fails_one_call_and_the_others_go_on,
    refuses_a_missing_queue_and_a_prefetch_of_zero,
);
in_memory!(queues_take_turns, a_dropped_call_takes_no_message);

async fn start(lab: &Lab, queues: &[&String], prefetch: u16) -> BlockingQueueConsumer {
    BlockingQueueConsumer::start(&lab.broker, queues, prefetch).await.unwrap()
}

async fn next(consumer: &mut BlockingQueueConsumer) -> (Message, Ack) {
    consumer.next_message(secs(60)).await.unwrap().expect("a message")
}

async fn gives_messages_in_order_then_times_out(lab: &Lab) {
    let queue = lab.filled(100).await;
    let mut consumer = start(lab, &[&queue], 10).await;
    for expected in 0..100 {
        let (message, ack) = next(&mut consumer).await;
        assert_eq!((number(message.body()), message.queue()), (expected, &*queue));
        ack.ack();
    }
    let began = Instant::now();
    assert!(consumer.next_message(ms(20)).await.unwrap().is_none());
    assert!(began.elapsed() >= ms(20));
    consumer.close().await.unwrap();
    lab.wait_ready(&queue, 0).await;
    eventually(async || lab.connections() == 0).await;
}

async fn holds_the_prefetch_of_each_queue_and_returns_it_on_close(lab: &Lab) {
    let (first, second) = (lab.filled(20).await, lab.filled(20).await);
    let consumer = start(lab, &[&first, &second], 5).await;
    lab.wait_ready(&first, 15).await;
    lab.wait_ready(&second, 15).await;
    consumer.close().await.unwrap();
    assert_eq!(numbers(&lab.read(&first, 20).await), Vec::from_iter(0..20));
}

async fn queues_take_turns(lab: &Lab) {
    let (first, second) = (lab.filled(5).await, lab.filled(5).await);
    let mut consumer = start(lab, &[&first, &second], 5).await;
    sleep(ms(1)).await;
    for expected in [&first, &second].repeat(5) {
        let (message, ack) = next(&mut consumer).await;
        assert_eq!(message.queue(), expected);
        ack.ack();
    }
}

async fn a_dropped_call_takes_no_message(lab: &Lab) {
    let queue = lab.filled(0).await;
    let mut consumer = start(lab, &[&queue], 5).await;
    tokio::select! {
        biased;
        () = async { sleep(ms(5)).await; lab.fill(&queue, [7]).await } => {}
        taken = consumer.next_message(secs(1)) => panic!("{taken:?}"),
    }
    let (message, _ack) = next(&mut consumer).await;
    assert_eq!((number(message.body()), message.redelivered()), (7, false));
}

async fn a_dropped_handle_returns_its_message(lab: &Lab) {
    let queue = lab.filled(1).await;
    let mut consumer = start(lab, &[&queue], 1).await;
    drop(next(&mut consumer).await);
    assert!(next(&mut consumer).await.0.redelivered());
}

async fn a_dropped_consumer_lets_go_although_a_handle_is_kept(lab: &Lab) {
    let queue = lab.filled(3).await;
    let mut consumer = start(lab, &[&queue], 3).await;
    let (_, kept) = next(&mut consumer).await;
    drop(consumer);
    lab.wait_consumers(&queue, 0).await;
    lab.wait_ready(&queue, 3).await;
    assert!(kept.is_void());
}

async fn a_lost_connection_fails_every_later_call(lab: &Lab) {
    let queue = lab.filled(3).await;
    let mut consumer = start(lab, &[&queue], 3).await;
    let (_, ack) = next(&mut consumer).await;
    lab.cut();
    eventually(async || ack.is_void()).await;
    ack.ack();
    for _ in 0..3 {
        let error = consumer.next_message(secs(60)).await.unwrap_err();
        assert_eq!(error.kind(), Some(ErrorKind::Connection), "{error}");
    }
    consumer.close().await.unwrap_err();
    lab.wait_ready(&queue, 3).await;
}

async fn a_deleted_queue_fails_one_call_and_the_others_go_on(lab: &Lab) {
    let (doomed, other) = (lab.filled(0).await, lab.filled(0).await);
    let mut consumer = start(lab, &[&doomed, &other], 1).await;
    lab.delete_queue(&doomed).await;
    let error = consumer.next_message(secs(60)).await.unwrap_err().to_string();
    assert!(error.contains(&doomed) && error.contains("cancelled"), "{error}");
    lab.fill(&other, [1]).await;
    assert_eq!(next(&mut consumer).await.0.queue(), other);
}

async fn refuses_a_missing_queue_and_a_prefetch_of_zero(lab: &Lab) {
    let (queue, missing) = (lab.filled(2).await, lab.name());
    let error = BlockingQueueConsumer::start(&lab.broker, [&queue, &missing], 5).await.unwrap_err();
    assert!(matches!(&error, Error::MissingQueue(name) if *name == missing), "{error}");
    lab.wait_ready(&queue, 2).await;
    let error = BlockingQueueConsumer::start(&lab.broker, [&queue], 0).await.unwrap_err();
    assert!(matches!(error, Error::Setting { name: "prefetch", .. }), "{error}");
}
