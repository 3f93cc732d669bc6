//! Settings that contradict each other.

use leveret::amqp::Queue;
use leveret::handler::TransactionManager;
use leveret::scaler::SpringScaler;
use leveret::{Ack, AckMode, Batch, Consume, Error, Message, Outbox, Recovery, Severity};
use leveret::{Result, Shutdown, Transaction};

use super::transaction_manager::Database;
use super::*;

in_memory!(
    a_contradiction_is_refused_with_both_names,
    a_handler_that_contradicts_a_setting_is_refused_with_both_names,
    a_mismatch_policy_needs_no_declarations,
    a_group_of_settings_keeps_an_earlier_timeout,
    only_a_container_declares_a_broker_named_queue,
);

#[track_caller]
fn assert_names(lab: &Lab, started: Result<Container>, names: [&str; 2]) {
    let error = started.expect_err(names[0]);
    assert!(matches!(error, Error::Setting { .. }), "{error}");
    for name in names {
        assert!(error.to_string().contains(&format!("`{name}")), "no {name} in: {error}");
    }
    assert_eq!(operations(lab), []);
}

async fn a_contradiction_is_refused_with_both_names(lab: &Lab) {
    let base = || lab.container("orders");
    let unacked = || base().ack_mode(AckMode::None);
    let keyed = || base().order_by_routing_key();
    let delays = || Retry::default().delays(vec![secs(1)]);
    let exclusive = |layout| base().layout(layout).consume(Consume::default().exclusive(true));
    let rounds = || base().scaler(SpringScaler::default());
    for (builder, names) in [
        (unacked().transacted(true), ["ack_mode", "transacted"]),
        (unacked().transaction_manager(Database::new()), ["ack_mode", "transaction_manager"]),
        (unacked().retry(delays()), ["ack_mode", "retry.delays"]),
        (keyed().retry(delays()), ["order_by", "retry.delays"]),
        (keyed().retry(Retry::default().stateful(true)), ["order_by", "retry.stateful"]),
        (keyed().layout(Layout::Direct), ["order_by", "layout"]),
        (exclusive(Layout::Simple).concurrency(1..=2), ["concurrency", "consume.exclusive"]),
        (exclusive(Layout::Direct).concurrency(2), ["concurrency", "consume.exclusive"]),
        (base().layout(Layout::Direct).concurrency(1..=2), ["concurrency", "layout"]),
        (rounds().layout(Layout::Direct), ["scaler", "layout"]),
        (base().declare(Queue::exclusive("orders")).retry(delays()), ["declare", "retry.delays"]),
        (base().batch(10, secs(1)), ["batch", "Batch"]),
    ] {
        assert_names(lab, builder.start(async || {}).await, names);
    }
}

async fn a_handler_that_contradicts_a_setting_is_refused_with_both_names(lab: &Lab) {
    let base = || lab.container("orders");
    let managed = || base().transaction_manager(Database::new());
    let manual_batch = base().start(async |_: Batch<Message>, _: Ack| {}).await;
    assert_names(lab, manual_batch, ["batch", "ack_mode"]);
    let both = base().start(async |_: Batch<Message>, _: Message| {}).await;
    assert_names(lab, both, ["batch", "Batch"]);
    assert_names(lab, base().start(async |_: Outbox, _: Ack| {}).await, ["ack_mode", "Outbox"]);
    let manual = managed().start(async |_: Ack| {}).await;
    assert_names(lab, manual, ["ack_mode", "transaction_manager"]);
    let manual_items = base().start(async |_: Batch<(Message, Ack)>| {}).await;
    assert_names(lab, manual_items, ["batch", "ack_mode"]);
    type Tx = Transaction<<Database as TransactionManager>::Transaction>;
    let twice = managed().start(async |_: Tx, _: Tx| {}).await;
    assert_names(lab, twice, ["transaction_manager", "Transaction"]);
    let for_each_item = managed().start(async |_: Batch<(Message, Tx)>| {}).await;
    assert_names(lab, for_each_item, ["transaction_manager", "Batch"]);
    for builder in [base(), managed()] {
        let unmanaged = builder.start(async |_: Transaction<u8>| {}).await;
        assert_names(lab, unmanaged, ["transaction_manager", "Transaction<u8>"]);
    }
}

async fn a_mismatch_policy_needs_no_declarations(lab: &Lab) {
    let builder = lab.container(&lab.filled(0).await);
    let builder = builder.recovery(Recovery::default().mismatch(Severity::Fatal));
    assert!(builder.start(async || {}).await.unwrap().health().is_consuming());
}

async fn a_group_of_settings_keeps_an_earlier_timeout(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let builder = lab.container(&queue).shutdown_timeout(secs(1)).shutdown(Shutdown::default());
    let container = builder.start(calls.taking(secs(10))).await.unwrap();
    calls.wait_begun(1).await;
    assert!(matches!(container.stop().await, Err(Error::StopTimedOut { .. })));

    let builder = lab.container(&queue).start_timeout(secs(0)).recovery(Recovery::default());
    assert!(matches!(builder.start(async || {}).await, Err(Error::Setting { .. })));
}

async fn only_a_container_declares_a_broker_named_queue(lab: &Lab) {
    let declared = lab.broker.declare(Queue::broker_named("news")).await;
    assert!(matches!(declared, Err(Error::Setting { name: "declare", .. })), "{declared:?}");
}
