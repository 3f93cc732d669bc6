//! The three ack modes, and what reaches the broker.

use leveret::amqp::Queue;
use leveret::testkit::Fate;
use leveret::{Ack, AckMode, Message, Retry};
use tokio::sync::mpsc;

use crate::harness::*;

on_every_broker!(
    auto_mode_handles_a_backlog_in_order,
    a_slow_message_does_not_hold_the_window,
    manual_mode_settles_as_the_handler_says,
    a_dropped_handle_is_a_failed_attempt,
    a_handle_can_be_settled_after_its_handler_has_returned,
    an_error_after_the_ack_settles_nothing_again,
    mode_none_acks_first_and_never_retries,
);
in_memory!(
    nothing_is_acked_before_its_handler_returns,
    quick_acks_share_frames,
    an_escaped_handle_that_is_dropped_is_retried,
    a_stop_waits_for_an_escaped_handle,
    a_forgotten_handle_does_not_hold_its_key_for_ever,
    every_mode_holds_no_more_than_its_prefetch,
);

async fn auto_mode_handles_a_backlog_in_order(lab: &Lab) {
    let (queue, calls) = (lab.filled(500).await, Recorder::default());
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(500).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.numbers(), Vec::from_iter(0..500));
    assert_eq!((container.status().succeeded, container.status().failed), (500, 0));
}

async fn nothing_is_acked_before_its_handler_returns(lab: &Lab) {
    let (queue, calls, latch) = (lab.filled(0).await, Recorder::default(), Latch::default());
    let id = lab.memory().publish(numbered(&queue, 0));
    let _container = lab.container(&queue).start(calls.behind(&latch)).await.unwrap();
    sleep(secs(60)).await;
    assert_eq!((calls.running(), lab.memory().fate_now(id)), (1, None));
    latch.open();
    sleep(ms(2)).await;
    assert_eq!(lab.memory().fate_now(id), Some(Fate::Acked));
}

async fn quick_acks_share_frames(lab: &Lab) {
    let (queue, calls) = (lab.filled(10_000).await, Recorder::default());
    let _container = lab.container(&queue).prefetch(250).start(calls.taking(ms(0))).await.unwrap();
    lab.memory().drained(&queue).await;
    let frames = lab.memory().settlements();
    assert!(frames.len() < 10_000 / 32, "{} frames", frames.len());
}

async fn a_slow_message_does_not_hold_the_window(lab: &Lab) {
    let (queue, calls) = (lab.filled(200).await, Recorder::default());
    let handler = calls.handler(|call| sleep(if call.number == 0 { secs(1000) } else { ms(0) }));
    let builder = lab.container(&queue).concurrency(2).prefetch(8).shutdown_timeout(ms(500));
    let container = builder.start(handler).await.unwrap();
    calls.wait_succeeded(199).await;
    assert_eq!(calls.running(), 1);
    container.stop().await.unwrap_err();
    assert_eq!(number(&lab.read(&queue, 1).await[0].body), 0, "no cumulative ack covered it");
}

async fn manual_mode_settles_as_the_handler_says(lab: &Lab) {
    let (queue, dead) = lab.dead_lettering().await;
    lab.fill(&queue, 0..3).await;
    let calls = Recorder::default();
    let recorder = calls.clone();
    let handler = move |message: Message, ack: Ack| {
        match recorder.begin(&message).call() {
            Call { number: 1, redelivered: false, .. } => ack.requeue(),
            Call { number: 2, .. } => ack.reject(),
            _ => ack.ack(),
        }
        async {}
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    calls.wait_begun(4).await;
    lab.finish(&container, &queue).await;
    assert_eq!([0, 1, 2].map(|number| calls.of(number).len()), [1, 2, 1]);
    assert_eq!(number(&lab.read(&dead, 1).await[0].body), 2);
}

async fn a_dropped_handle_is_a_failed_attempt(lab: &Lab) {
    let queue = lab.filled(1).await;
    let builder = lab.container(&queue).retry(Retry::default().backoff(ms(1)));
    let container = builder.start(async |_: Ack| {}).await.unwrap();
    let copy = &lab.parked(&queue, 1).await[0];
    assert_eq!(copy.headers["x-leveret-attempts"].as_i64(), Some(3));
    assert!(copy.headers["x-exception-message"].as_str().unwrap().contains("dropped unsettled"));
    lab.finish(&container, &queue).await;
}

/// Starts a handler that only passes each message and its handle on to the test.
async fn start_escaping(
    builder: leveret::ContainerBuilder,
) -> (leveret::Container, mpsc::UnboundedReceiver<(Message, Ack)>) {
    let (sender, escaped) = mpsc::unbounded_channel();
    let handler = move |message: Message, ack: Ack| {
        sender.send((message, ack)).unwrap();
        async {}
    };
    (builder.start(handler).await.unwrap(), escaped)
}

async fn a_handle_can_be_settled_after_its_handler_has_returned(lab: &Lab) {
    let queue = lab.filled(20).await;
    let (container, mut escaped) = start_escaping(lab.container(&queue)).await;
    eventually(async || escaped.len() == 20).await;
    let handles = Vec::from_iter(std::iter::from_fn(|| escaped.try_recv().ok()));
    let settle = move || handles.into_iter().rev().for_each(|(_, ack)| ack.ack());
    std::thread::spawn(settle).join().unwrap();
    lab.finish(&container, &queue).await;
    assert!(escaped.is_empty());
}

async fn an_escaped_handle_that_is_dropped_is_retried(lab: &Lab) {
    let queue = lab.filled(1).await;
    let (container, mut escaped) = start_escaping(lab.container(&queue)).await;
    drop(escaped.recv().await);
    let (message, ack) = escaped.recv().await.unwrap();
    assert_eq!((message.attempt(), message.redelivered()), (2, false));
    ack.ack();
    lab.finish(&container, &queue).await;
}

async fn a_stop_waits_for_an_escaped_handle(lab: &Lab) {
    let queue = lab.filled(1).await;
    let (container, mut escaped) = start_escaping(lab.container(&queue)).await;
    let (_, ack) = escaped.recv().await.unwrap();
    tokio::join!(lab.finish(&container, &queue), async {
        sleep(secs(5)).await;
        ack.ack();
    });
}

async fn a_forgotten_handle_does_not_hold_its_key_for_ever(lab: &Lab) {
    let queue = lab.filled(2).await;
    let (_container, mut escaped) = start_escaping(lab.container(&queue).order_by(|_| 0)).await;
    let (_, forgotten) = escaped.recv().await.unwrap();
    // The delivery timeout frees the key, and the broker's ack timeout then frees the message.
    for expected in [(1, false), (0, true)] {
        let (message, ack) = escaped.recv().await.unwrap();
        assert_eq!((number(message.body()), forgotten.is_void()), expected);
        ack.ack();
    }
    lab.memory().drained(&queue).await;
}

async fn an_error_after_the_ack_settles_nothing_again(lab: &Lab) {
    let queue = lab.filled(3).await;
    let handler = async |ack: Ack| {
        ack.ack();
        Err::<(), _>("too late")
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    let events = Events::of(&container);
    eventually(async || container.status().failed == 3).await;
    lab.finish(&container, &queue).await;
    assert_eq!(container.status().failed, 3);
    assert_eq!(events.failures(), [""; 0]);
    lab.parked(&queue, 0).await;
}

async fn mode_none_acks_first_and_never_retries(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let builder = lab.container(&queue).ack_mode(AckMode::None);
    let container = builder.start(calls.failing(|call| call.number == 3)).await.unwrap();
    calls.wait_succeeded(9).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(10);
}

async fn every_mode_holds_no_more_than_its_prefetch(lab: &Lab) {
    for mode in [AckMode::Auto, AckMode::Manual, AckMode::None] {
        let queue = lab.queue(Queue::durable).await;
        lab.memory().publish_many(numbered(&queue, 0), 10_000);
        let builder = lab.container(&queue).ack_mode(mode).prefetch(10);
        let container = match mode {
            AckMode::Manual => {
                builder
                    .start(|ack: Ack| async {
                        sleep(secs(60)).await;
                        ack.ack()
                    })
                    .await
            }
            _ => builder.start(|| sleep(secs(60))).await,
        };
        sleep(secs(30)).await;
        let acked = usize::from(mode == AckMode::None);
        assert_eq!(lab.memory().queue(&queue).ready, 10_000 - 10 - acked, "{mode:?}");
        assert_eq!(container.unwrap().status().buffered, 9 + acked, "{mode:?}");
    }
}
