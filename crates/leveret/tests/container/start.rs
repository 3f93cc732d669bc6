//! Starting, and each way in which that fails.

use leveret::amqp::{Binding, Exchange, Publication, Queue};
use leveret::backend::ErrorKind;
use leveret::scaler::SpringScaler;
use leveret::testkit::{CallKind, Permission};
use leveret::{Ack, AckMode, Client, ContainerBuilder, Error, Layout, OnFailure, Retry, State};
use leveret::{Container, Event};

use crate::harness::*;

on_every_broker!(
    returns_once_it_is_consuming_what_it_declared,
    a_missing_queue_fails_it_before_any_message_is_touched,
    an_unreachable_broker_fails_it_with_the_cause,
    waits_for_a_broker_that_comes_up_late,
    a_declaration_that_differs_fails_it,
);
in_memory!(
    a_silent_broker_fails_it_at_the_start_timeout,
    a_denied_parking_queue_fails_it_with_the_remedies,
    a_denied_queue_fails_it_at_once,
    a_bad_setting_is_named_before_connecting,
    the_handler_must_fit_the_settings,
    a_start_that_is_dropped_leaves_nothing_behind,
);

async fn failure(builder: ContainerBuilder) -> Error {
    builder.start(async || {}).await.unwrap_err()
}

async fn returns_once_it_is_consuming_what_it_declared(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let builder = lab.container(&queue).declare(Binding::new("amq.topic", &queue, &queue));
    let container =
        builder.declare(Queue::quorum(&queue)).start(calls.taking(ms(0))).await.unwrap();
    assert!(container.health().is_consuming());
    let events = Events::of(&container);
    lab.publish([Publication::to_exchange("amq.topic", &queue).body("0")]).await;
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
    events.wait(|event| matches!(event, Event::Stopped)).await;
    use Event::*;
    let mut seen = events.all();
    seen.retain(|event| !matches!(event, PrefetchChanged { .. }));
    assert!(
        matches!(
            seen[..],
            [
                ..,
                ConsumerStarted { recovered: false, .. },
                Started,
                ConsumerStopped { .. },
                Stopped
            ]
        ),
        "{seen:?}"
    );
}

async fn a_missing_queue_fails_it_before_any_message_is_touched(lab: &Lab) {
    for layout in [Layout::Pooled, Layout::Simple, Layout::Direct] {
        let (queue, missing, calls) = (lab.filled(5).await, lab.name(), Recorder::default());
        let builder = lab.container(&queue).queue(&missing).layout(layout).concurrency(2);
        let error = builder.start(calls.taking(ms(0))).await.unwrap_err();
        assert!(matches!(&error, Error::MissingQueue(name) if *name == missing), "{error}");
        assert_eq!(calls.count(), 0, "{layout:?}");
        assert_eq!(lab.inspect(&format!("{missing}.parked")).await, None);
        eventually(async || lab.connections() == 0).await;
    }
}

async fn an_unreachable_broker_fails_it_with_the_cause(lab: &Lab) {
    lab.go_down();
    let began = Instant::now();
    let error = failure(lab.container("any").start_timeout(secs(1))).await;
    assert!(began.elapsed() >= secs(1));
    assert_eq!(error.kind(), Some(ErrorKind::Connection), "{error}");
    assert!(error.to_string().starts_with("cannot connect to "), "{error}");
}

async fn waits_for_a_broker_that_comes_up_late(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    lab.go_down();
    let (container, ()) = tokio::join!(lab.container(&queue).start(calls.taking(ms(0))), async {
        sleep(ms(100)).await;
        lab.come_back();
    });
    calls.wait_succeeded(1).await;
    lab.finish(&container.unwrap(), &queue).await;
}

async fn a_silent_broker_fails_it_at_the_start_timeout(lab: &Lab) {
    for call in [CallKind::Connect, CallKind::OpenChannel, CallKind::Declare, CallKind::Subscribe] {
        let (queue, began) = (lab.filled(0).await, Instant::now());
        lab.memory().ignore_next(call, 1000);
        let error = failure(lab.container(&queue)).await;
        assert_eq!(error.kind(), Some(ErrorKind::TimedOut), "{call:?}: {error}");
        assert!((secs(60)..secs(62)).contains(&began.elapsed()), "{call:?}: {:?}", began.elapsed());
    }
}

async fn a_declaration_that_differs_fails_it(lab: &Lab) {
    let error = failure(lab.container("any").declare(Exchange::fanout("amq.topic"))).await;
    assert!(error.to_string().contains("exchange \"amq.topic\""), "{error}");
    let queue = lab.filled(0).await;
    let error = failure(lab.container(&queue).declare(Queue::quorum(&queue))).await;
    assert_eq!(error.kind(), Some(ErrorKind::PreconditionFailed), "{error}");
}

async fn a_denied_parking_queue_fails_it_with_the_remedies(lab: &Lab) {
    let (queue, named) = (lab.filled(0).await, lab.filled(0).await);
    lab.memory().deny(Permission::Declare, &format!("{queue}.parked"));
    lab.memory().deny(Permission::Declare, &named);
    let error = failure(lab.container(&queue)).await;
    assert!(matches!(error, Error::Parking { .. }), "{error}");
    for remedy in ["grant", "OnFailure::ParkIn", "OnFailure::Reject"] {
        assert!(error.to_string().contains(remedy), "{error}");
    }
    for remedy in [OnFailure::ParkIn(named), OnFailure::Reject] {
        let container = lab.container(&queue).on_failure(remedy).start(async || {}).await;
        lab.finish(&container.unwrap(), &queue).await;
    }
}

async fn a_denied_queue_fails_it_at_once(lab: &Lab) {
    let (queue, began) = (lab.filled(0).await, Instant::now());
    lab.memory().deny(Permission::Consume, &queue);
    let error = failure(lab.container(&queue)).await;
    assert_eq!((error.kind(), began.elapsed().as_secs()), (Some(ErrorKind::AccessRefused), 0));
    assert!(error.to_string().contains(&queue), "{error}");
}

async fn a_bad_setting_is_named_before_connecting(lab: &Lab) {
    let base = || lab.container("orders");
    let (low, high) = (1, 4);
    for (name, builder) in [
        ("queues", Container::builder(&lab.broker)),
        ("queues", lab.container("")),
        ("queues", lab.container(&"q".repeat(256))),
        ("on_failure", lab.container(&"q".repeat(255))),
        ("on_failure", base().on_failure(OnFailure::ParkIn("orders".into()))),
        ("on_failure", base().queue("other").on_failure(OnFailure::ParkIn("other".into()))),
        ("concurrency", base().concurrency(0)),
        ("concurrency", base().concurrency(high..=low)),
        ("concurrency", base().concurrency(70_000)),
        ("concurrency", base().concurrency(low..=high).layout(Layout::Direct)),
        ("prefetch", base().prefetch(0)),
        ("byte_budget", base().byte_budget(0)),
        ("retry.attempts", base().retry(Retry::attempts(0))),
        ("rate_limit", base().rate_limit(0)),
        ("rate_limit", base().rate_limit(f64::NAN)),
        ("handler_timeout", base().handler_timeout(ms(0))),
        ("start_timeout", base().start_timeout(ms(0))),
        ("ack_mode", base().ack_mode(AckMode::Manual)),
        ("scaler", base().scaler(SpringScaler::default()).layout(Layout::Pooled)),
        ("order_by", base().order_by_routing_key().layout(Layout::Simple)),
        ("declare", base().declare(Queue::durable("nul\0"))),
    ] {
        let error = failure(builder).await.to_string();
        assert!(error.starts_with(&format!("invalid setting `{name}`")), "{name}: {error}");
    }
    assert_eq!(lab.memory().wire_log(), []);
}

async fn the_handler_must_fit_the_settings(lab: &Lab) {
    let base = || lab.container("orders");
    let unwanted = base().ack_mode(AckMode::Auto).start(async |_: Ack| {}).await;
    assert!(matches!(unwanted, Err(Error::Setting { name: "ack_mode", .. })));
    let twice = base().start(async |_: Ack, _: Ack| {}).await;
    assert!(matches!(twice, Err(Error::Setting { name: "ack_mode", .. })));
    let error = base().state(1_u8).start(async |_: State<Client>| {}).await.unwrap_err();
    assert!(error.to_string().contains("Client>`"), "{error}");
}

async fn a_start_that_is_dropped_leaves_nothing_behind(lab: &Lab) {
    let queue = lab.filled(5).await;
    lab.delay(ms(10));
    for patience in (5..150).step_by(5) {
        let start = lab.container(&queue).start(|| sleep(secs(1)));
        if let Ok(started) = tokio::time::timeout(ms(patience), start).await {
            started.unwrap().stop().await.unwrap();
        }
        sleep(secs(5)).await;
        assert_eq!(lab.connections(), 0, "after {patience} ms");
    }
}
