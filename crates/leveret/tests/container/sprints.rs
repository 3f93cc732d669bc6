//! Messages that succeed at once go through their slot together. On a paused clock all do.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use leveret::{Failure, Message, Outcome};

use crate::harness::*;

in_memory!(
    a_message_that_waits_holds_up_no_ack_and_no_other_slot,
    failures_among_quick_messages_keep_their_place,
    a_pause_stops_quick_messages_at_once,
    only_acked_messages_count_as_succeeded,
    slow_messages_after_quick_ones_fill_every_slot,
);

async fn a_message_that_waits_holds_up_no_ack_and_no_other_slot(lab: &Lab) {
    let (queue, calls) = (lab.filled(30).await, Recorder::default());
    let handler = calls.handler(async |call: Call| {
        if call.number == 10 {
            sleep(secs(60)).await;
        }
    });
    let container = lab.container(&queue).prefetch(30).start(handler).await.unwrap();
    sleep(secs(1)).await;
    let status = container.status();
    assert_eq!((status.succeeded, status.buffered), (10, 19));
    assert_eq!(lab.memory().queue(&queue).unacked, 20);
    container.set_concurrency(2).unwrap();
    sleep(secs(1)).await;
    assert_eq!(lab.memory().queue(&queue).unacked, 1);
}

async fn failures_among_quick_messages_keep_their_place(lab: &Lab) {
    let (queue, calls) = (lab.filled(200).await, Recorder::default());
    let handler = calls.handler(async |call: Call| match (call.number % 20, call.attempt) {
        (7, 1) => Err(Failure::from("not yet")),
        (19, _) => Err(Failure::permanent("never")),
        _ => Ok(()),
    });
    let container = lab.container(&queue).prefetch(100).start(handler).await.unwrap();
    let parked = lab.parked(&queue, 10).await;
    lab.finish(&container, &queue).await;
    assert_eq!(numbers(&parked), Vec::from_iter((19..200).step_by(20)));
    let expected = (0..200).flat_map(|n| vec![n; 1 + usize::from(n % 20 == 7)]);
    assert_eq!(calls.numbers(), Vec::from_iter(expected));
    assert_eq!((container.status().succeeded, container.status().failed), (190, 20));
}

async fn a_pause_stops_quick_messages_at_once(lab: &Lab) {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    let queue = lab.filled(0).await;
    let (sender, receiver) = tokio::sync::watch::channel(None::<leveret::Container>);
    let handler = move |message: Message| {
        HANDLED.fetch_add(1, SeqCst);
        if number(message.body()) == 10 {
            receiver.borrow().iter().for_each(leveret::Container::pause);
        }
        async {}
    };
    let container = lab.container(&queue).prefetch(30).start(handler).await.unwrap();
    sender.send_replace(Some(container));
    lab.fill(&queue, 0..30).await;
    lab.wait_ready(&queue, 19).await;
    assert_eq!(HANDLED.load(SeqCst), 11);
}

async fn only_acked_messages_count_as_succeeded(lab: &Lab) {
    let queue = lab.filled(100).await;
    let handler = async |message: Message| match number(message.body()) % 10 {
        0 => Outcome::Reject,
        _ => Outcome::Ack,
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    lab.wait_ready(&queue, 0).await;
    sleep(secs(1)).await;
    assert_eq!((container.status().succeeded, container.status().failed), (90, 0));
}

async fn slow_messages_after_quick_ones_fill_every_slot(lab: &Lab) {
    let (queue, calls) = (lab.filled(100).await, Recorder::default());
    let handler = calls.handler(async |call: Call| {
        if call.number >= 100 {
            sleep(secs(60)).await;
        }
    });
    let builder = lab.container(&queue).concurrency(16).prefetch(50);
    let _container = builder.start(handler).await.unwrap();
    calls.wait_succeeded(100).await;
    // Held back on the link, they arrive together.
    lab.delay(ms(10));
    lab.fill(&queue, 100..150).await;
    sleep(secs(1)).await;
    assert_eq!(calls.running(), 16);
}
