//! The tests that an application would write, with no broker and no waiting.

use leveret::amqp::{Publication, Queue};
use leveret::backend::{BackendError, ErrorKind};
use leveret::testkit::mock::MockBackend;
use leveret::testkit::{Fate, MemoryBroker};
use leveret::{Broker, FailureKind, Json};
use leveret_examples::{Order, ship, start_shipping};

fn order(item: &str) -> Publication {
    Publication::to_queue("orders").json(&Order { id: 1, item: item.into() }).unwrap()
}

#[tokio::test(start_paused = true)]
async fn orders_are_acked_retried_or_parked() {
    let rabbit = MemoryBroker::new();
    rabbit.declare(Queue::quorum("orders"));
    let _container = start_shipping(&Broker::with_backend(rabbit.clone())).await.unwrap();

    let [carrot, clover, lettuce] =
        ["carrot", "clover", "lettuce"].map(|item| rabbit.publish(order(item)));

    assert_eq!((rabbit.fate(carrot).await, rabbit.retries(carrot)), (Fate::Acked, 0));
    assert_eq!((rabbit.fate(clover).await, rabbit.retries(clover)), (Fate::Acked, 1));
    assert!(matches!(rabbit.fate(lettuce).await, Fate::Parked { attempts: 3, .. }));
}

#[tokio::test(start_paused = true)]
async fn an_order_outlives_a_restart_of_the_broker() {
    let rabbit = MemoryBroker::new();
    rabbit.declare(Queue::quorum("orders"));
    let _container = start_shipping(&Broker::with_backend(rabbit.clone())).await.unwrap();

    let carrot = rabbit.publish(order("carrot"));
    rabbit.restart();

    assert_eq!(rabbit.fate(carrot).await, Fate::Acked);
}

#[tokio::test]
async fn a_handler_is_only_a_function() {
    let anvil = Json(Order { id: 1, item: "anvil".into() });
    let failure = ship(order("anvil").into(), anvil).await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Permanent);
}

#[tokio::test]
async fn mockall_scripts_a_refused_login() {
    let mut backend = MockBackend::new();
    backend.expect_name().return_const("mock");
    backend.expect_connect().once().returning(|_| Err(BackendError::new(ErrorKind::Login, "no")));

    let error = start_shipping(&Broker::with_backend(backend)).await.unwrap_err();

    assert_eq!(error.kind(), Some(ErrorKind::Login));
}
