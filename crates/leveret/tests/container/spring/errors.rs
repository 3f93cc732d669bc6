//! The error handler, failures that no retry can mend, and the panic policy.

use std::io;
use std::process::Command;

use leveret::amqp::Queue;
use leveret::backend::Settlement;
use leveret::testkit::{Cause, Fate};
use leveret::{Ack, Error, Event, Failure, FailureKind, Json, Message};
use leveret::{OnFailure, OnPanic, Outcome, State};

use super::*;

on_every_broker!(
    springs_defaults_dead_letter_a_body_that_does_not_decode,
    the_error_handler_can_ack_reject_and_requeue,
    a_message_that_has_been_dead_lettered_before_is_parked_all_the_same,
    a_panic_can_stop_the_container,
);
in_memory!(
    springs_defaults_requeue_a_failure_at_once,
    the_error_handler_can_look_into_the_causes,
    the_error_handler_can_ack_in_manual_mode,
    a_bad_body_settles_no_earlier_message_in_manual_mode,
    an_error_handler_that_only_looks_or_panics_stops_nothing,
    a_fatal_failure_stops_the_container_and_returns_the_message,
    what_a_stop_leaves_is_requeued_although_failures_are_rejected,
    the_error_handler_can_end_a_dead_letter_cycle,
);

fn not_json(queue: &str) -> Publication {
    Publication::to_queue(queue).body("{")
}

async fn springs_defaults_requeue_a_failure_at_once(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let handler = calls.failing(|call| !call.redelivered);
    let _container = like_spring(lab, &queue).start(handler).await.unwrap();
    sleep(ms(10)).await;
    assert_eq!(lab.memory().settlements(), [Settlement::Requeue(1), Settlement::Ack(2)]);
    assert_eq!(lab.memory().queue_names(), [queue]);
}

async fn springs_defaults_dead_letter_a_body_that_does_not_decode(lab: &Lab) {
    for layout in [Layout::Simple, Layout::Direct] {
        for is_manual in [false, true] {
            let (queue, dead) = lab.dead_lettering().await;
            lab.publish([not_json(&queue)]).await;
            let builder = like_spring(lab, &queue).layout(layout);
            let container = match is_manual {
                true => builder.start(async |ack: Ack, _: Json<u8>| ack.ack()).await,
                false => builder.start(async |_: Json<u8>| {}).await,
            };
            assert_eq!(lab.read(&dead, 1).await[0].body, "{");
            lab.finish(&container.unwrap(), &queue).await;
        }
    }
}

async fn the_error_handler_can_ack_reject_and_requeue(lab: &Lab) {
    let ((queue, dead), calls) = (lab.dead_lettering().await, Recorder::default());
    lab.fill(&queue, 0..4).await;
    let builder = lab.container(&queue).on_error(|message, failure| match number(message.body()) {
        0 => Outcome::Ack,
        1 => Outcome::Reject,
        2 => Outcome::Requeue,
        _ => Outcome::Failed(failure.with_kind(FailureKind::Permanent)),
    });
    let container = builder.start(calls.failing(|call| !call.redelivered)).await.unwrap();
    let events = Events::of(&container);
    assert_eq!(numbers(&lab.read(&dead, 1).await), [1]);
    assert_eq!(numbers(&lab.parked(&queue, 1).await), [3]);
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
    assert_eq!([0, 1, 2, 3].map(|number| calls.of(number).len()), [1, 1, 2, 1]);
    assert_eq!(events.failures(), [""; 0], "the consumer is not restarted");
}

#[derive(Debug, thiserror::Error)]
#[error("wrapped")]
struct Wrapped(#[source] Box<dyn std::error::Error + Send + Sync>);

async fn the_error_handler_can_look_into_the_causes(lab: &Lab) {
    let queue = lab.filled(0).await;
    let id = lab.memory().publish(numbered(&queue, 0));
    let builder = like_spring(lab, &queue).on_error(|_, failure| {
        let is_io = std::iter::successors(failure.error().source(), |cause| (*cause).source())
            .any(<dyn std::error::Error>::is::<io::Error>);
        if is_io { Outcome::Reject } else { Outcome::Failed(failure) }
    });
    let handler = async || Err::<(), _>(Wrapped(Wrapped(io::Error::other("deep").into()).into()));
    let _container = builder.start(handler).await.unwrap();
    assert_eq!(lab.memory().fate(id).await, Fate::Dropped(Cause::Rejected));
}

async fn the_error_handler_can_ack_in_manual_mode(lab: &Lab) {
    let queue = lab.filled(1).await;
    let builder = like_spring(lab, &queue).on_error(|_, _| Outcome::Ack);
    let _container = builder.start(async |_: Ack| Err::<(), _>("obsolete")).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(lab.memory().settlements(), [Settlement::Ack(1)]);
}

async fn a_bad_body_settles_no_earlier_message_in_manual_mode(lab: &Lab) {
    let queue = lab.filled(0).await;
    let (held, bad) = (numbered(&queue, 0), not_json(&queue));
    let (held, bad) = (lab.memory().publish(held), lab.memory().publish(bad));
    let handler = async |ack: Ack, _: Json<u8>| {
        tokio::spawn(async {
            sleep(secs(10)).await;
            ack.ack();
        });
    };
    let _container = like_spring(lab, &queue).start(handler).await.unwrap();
    assert_eq!(lab.memory().fate(bad).await, Fate::Dropped(Cause::Rejected));
    assert_eq!(lab.memory().fate_now(held), None);
    assert_eq!(lab.memory().fate(held).await, Fate::Acked);
}

async fn an_error_handler_that_only_looks_or_panics_stops_nothing(lab: &Lab) {
    let classifiers: [fn(&Message, Failure) -> Outcome; 2] =
        [|_, failure| Outcome::Failed(failure), |_, _| panic!("in the error handler")];
    for classify in classifiers {
        let queue = lab.filled(0).await;
        lab.publish([not_json(&queue), numbered(&queue, 1)]).await;
        let builder = lab.container(&queue).on_error(classify);
        let container = builder.start(async |_: Json<u8>| {}).await.unwrap();
        assert!(reason(&lab.parked(&queue, 1).await[0]).contains("from JSON"));
        lab.memory().drained(&queue).await;
        assert_eq!((state(&container), container.status().succeeded), (HealthState::Consuming, 1));
    }
}

/// A queue whose dead letters wait 50 ms in another, and then come back.
async fn cycling(lab: &Lab) -> String {
    let (queue, waiting) = (lab.name(), lab.name());
    let leading = |from: &str, to: &str| {
        Queue::durable(from)
            .argument("x-dead-letter-exchange", "")
            .argument("x-dead-letter-routing-key", to)
    };
    lab.declare(leading(&queue, &waiting)).await;
    lab.declare(leading(&waiting, &queue).argument("x-message-ttl", 50)).await;
    queue
}

async fn a_message_that_has_been_dead_lettered_before_is_parked_all_the_same(lab: &Lab) {
    let queue = cycling(lab).await;
    lab.fill(&queue, [0]).await;
    let handler = async |message: Message| match message.header("x-death") {
        None => Outcome::Reject,
        Some(_) => Outcome::Failed(Failure::permanent("hopeless")),
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    assert_eq!(reason(&lab.parked(&queue, 1).await[0]), "hopeless");
    lab.finish(&container, &queue).await;
}

async fn the_error_handler_can_end_a_dead_letter_cycle(lab: &Lab) {
    let (queue, calls) = (cycling(lab).await, Recorder::default());
    lab.fill(&queue, [0]).await;
    let builder = like_spring(lab, &queue).on_error(|message, failure| {
        let is_hopeless = failure.kind() == FailureKind::Permanent;
        match message.header("x-death") {
            Some(_) if is_hopeless => Outcome::Ack,
            _ => Outcome::Failed(failure),
        }
    });
    let handler = calls.handler(async |_| Err::<(), _>(Failure::permanent("hopeless")));
    let container = builder.start(handler).await.unwrap();
    sleep(secs(10)).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.count(), 2);
}

async fn what_a_stop_leaves_is_requeued_although_failures_are_rejected(lab: &Lab) {
    let ((queue, dead), calls) = (lab.dead_lettering().await, Recorder::default());
    lab.fill(&queue, 0..5).await;
    let builder = lab.container(&queue).prefetch(5).on_failure(OnFailure::Reject);
    let container = builder.start(calls.taking(secs(1))).await.unwrap();
    calls.wait_begun(1).await;
    container.stop().await.unwrap();
    assert_eq!(numbers(&lab.read(&queue, 4).await), [1, 2, 3, 4]);
    assert_eq!(lab.memory().queue(&dead).ready, 0);
}

async fn a_fatal_failure_stops_the_container_and_returns_the_message(lab: &Lab) {
    for layout in LAYOUTS {
        let (queue, calls) = (lab.filled(3).await, Recorder::default());
        let builder = like_spring(lab, &queue).layout(layout);
        let builder = builder.on_error(|_, _| Outcome::Failed(Failure::fatal("no licence")));
        let container = builder.start(calls.failing(|call| call.number == 1)).await.unwrap();
        assert!(matches!(container.stopped().await, Err(Error::Fatal(why)) if why == "no licence"));
        assert!(container.health().overall.cause.unwrap().contains("no licence"));
        let mut left = numbers(&lab.read(&queue, 2).await);
        left.sort_unstable();
        assert_eq!((left, calls.numbers()), (vec![1, 2], vec![0, 1]));
    }
}

async fn panicking(State(go): State<Latch>) {
    go.opened().await;
    panic!("out of carrots");
}

async fn a_panic_can_stop_the_container(lab: &Lab) {
    let (queue, go) = (lab.filled(1).await, Latch::default());
    let builder = lab.container(&queue).on_panic(OnPanic::Stop).state(go.clone());
    let container = builder.start(panicking).await.unwrap();
    let events = Events::of(&container);
    go.open();
    assert!(container.stopped().await.unwrap_err().to_string().contains("out of carrots"));
    events.wait(|event| matches!(event, Event::AttemptFailed { will_retry: false, .. })).await;
    lab.wait_ready(&queue, 1).await;
}

/// Runs itself again as a child, which is the one that exits.
#[tokio::test(start_paused = true)]
async fn a_panic_can_end_the_process() {
    const CHILD: &str = "LEVERET_TEST_CHILD";
    if std::env::var_os(CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let child = child.arg("errors::a_panic_can_end_the_process").env(CHILD, "1");
        return assert_eq!(child.output().unwrap().status.code(), Some(99));
    }
    let (lab, go) = (Lab::in_memory(), Latch::default());
    go.open();
    let builder = lab.container(&lab.filled(1).await).on_panic(OnPanic::Exit).state(go);
    let _container = builder.start(panicking).await.unwrap();
    sleep(secs(60)).await;
}
