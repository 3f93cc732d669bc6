//! Recovery from each kind of loss.

use leveret::amqp::{Binding, Exchange, Publication, Queue};
use leveret::testkit::{CallKind, MemoryBroker, Permission, Version};
use leveret::{Container, Event, HealthState, Layout};

use crate::harness::*;

on_every_broker!(
    handlers_that_outlive_their_connection_settle_nothing_on_the_next,
    cuts_under_load_lose_nothing,
    a_declared_queue_that_is_deleted_comes_back,
    a_queue_that_vanishes_is_reported_and_awaited,
    an_exclusive_queue_is_declared_again_on_the_new_connection,
);
in_memory!(
    each_fault_is_reported_and_mended_at_once,
    a_fault_at_any_step_of_recovery_is_mended_too,
    an_ack_lost_with_its_connection_means_one_more_delivery,
    restarts_under_load_leave_nothing_over,
    a_broker_that_comes_back_empty_gets_its_topology_again,
    a_long_outage_backs_off_and_never_gives_up,
    a_queue_that_is_denied_does_not_stop_the_others,
    the_ack_timeout_is_reported_and_the_consumer_comes_back,
);

async fn handlers_that_outlive_their_connection_settle_nothing_on_the_next(lab: &Lab) {
    let (queue, calls) = (lab.filled(10).await, Recorder::default());
    let latches = [Latch::default(), Latch::default()];
    let held = latches.clone();
    let handler = calls.handler(move |call| held[usize::from(call.redelivered)].opened());
    let container = lab.container(&queue).concurrency(10).start(handler).await.unwrap();
    let events = Events::of(&container);
    calls.wait_begun(10).await;
    lab.cut();
    eventually(async || !events.failures().is_empty() && container.status().buffered == 10).await;
    assert_eq!(calls.count(), 10, "a handler keeps its slot");
    latches[0].open();
    calls.wait_begun(20).await;
    // The old tags are those of the new deliveries, which would be gone had they been sent.
    lab.go_down();
    lab.wait_ready(&queue, 10).await;
    lab.come_back();
    latches[1].open();
    calls.wait_begun(30).await;
    lab.finish(&container, &queue).await;
    assert_eq!(calls.take_peak(), 10);
}

async fn cuts_under_load_lose_nothing(lab: &Lab) {
    for (describe, layout) in
        [(Queue::quorum as fn(_) -> _, Layout::Pooled), (Queue::durable, Layout::Simple)]
    {
        let (queue, calls) = (lab.queue(describe).await, Recorder::default());
        lab.fill(&queue, 0..1000).await;
        let builder = lab.container(&queue).concurrency(4).layout(layout);
        let container = builder.start(calls.taking(ms(1))).await.unwrap();
        for handled in [200, 400, 600] {
            calls.wait_succeeded(handled).await;
            lab.cut();
        }
        calls.wait_succeeded(1000).await;
        lab.wait_consumers(&queue, if layout == Layout::Pooled { 1 } else { 4 }).await;
        eventually(async || container.health().is_consuming()).await;
        assert_eq!(calls.take_peak(), 4);
    }
}

async fn a_declared_queue_that_is_deleted_comes_back(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let builder = lab.container(&queue).declare(Queue::durable(&queue));
    let builder = builder.declare(Binding::new("amq.direct", &queue, &queue));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    lab.delete_queue(&queue).await;
    events.wait(|event| matches!(event, Event::ConsumerStarted { recovered: true, .. })).await;
    assert!(events.failures()[0].contains("cancelled"), "{:?}", events.failures());
    lab.publish([Publication::to_exchange("amq.direct", &queue).body("0")]).await;
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
}

async fn a_queue_that_vanishes_is_reported_and_awaited(lab: &Lab) {
    let (queue, other, calls) = (lab.filled(0).await, lab.filled(0).await, Recorder::default());
    let container = lab.container(&queue).queue(&other).start(calls.taking(ms(0))).await.unwrap();
    lab.delete_queue(&queue).await;
    let says_why = |cause: String| cause.contains(&queue) && cause.contains("does not exist");
    eventually(async || container.health().overall.cause.is_some_and(says_why)).await;
    lab.fill(&other, [0]).await;
    calls.wait_succeeded(1).await;
    let health = container.health();
    assert_eq!(health.overall.state, HealthState::Recovering);
    assert_eq!(health.queues[&other].state, HealthState::Consuming);
    lab.declare(Queue::durable(&queue)).await;
    lab.fill(&queue, [1]).await;
    calls.wait_succeeded(2).await;
    eventually(async || container.health().is_consuming()).await;
    lab.finish(&container, &queue).await;
}

async fn an_exclusive_queue_is_declared_again_on_the_new_connection(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let builder = lab.container(&queue).declare(Queue::exclusive(&queue));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    lab.cut();
    events.wait(|event| matches!(event, Event::ConsumerStarted { recovered: true, .. })).await;
    lab.fill(&queue, [0]).await;
    calls.wait_succeeded(1).await;
    container.stop().await.unwrap();
}

async fn each_fault_is_reported_and_mended_at_once(lab: &Lab) {
    let (queue, calls, memory) = (lab.filled(0).await, Recorder::default(), lab.memory());
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    let faults: [&dyn Fn(); 4] = [
        &|| memory.close_channels(),
        &|| memory.cut_connections(),
        &|| memory.cancel_consumers(&queue),
        &|| memory.restart(),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        fault();
        lab.fill(&queue, [number]).await;
        sleep(ms(10)).await;
        assert_eq!((calls.succeeded(), events.failures().len()), (number + 1, number + 1));
        assert_eq!((memory.connections().len(), memory.channels().len()), (1, 1));
        sleep(secs(10)).await;
    }
}

async fn a_fault_at_any_step_of_recovery_is_mended_too(lab: &Lab) {
    use CallKind::*;
    let (queue, calls, memory) = (lab.filled(0).await, Recorder::default(), lab.memory());
    let builder = lab.container(&queue).declare(Exchange::topic("shop"));
    let _container = builder.start(calls.taking(ms(0))).await.unwrap();
    for fault in [MemoryBroker::fail_next, MemoryBroker::cut_at_next, MemoryBroker::ignore_next] {
        for call in [Connect, OpenChannel, Declare, InspectQueue, Prefetch, Subscribe, Close] {
            fault(memory, call, 2);
            lab.cut();
            lab.fill(&queue, [calls.succeeded()]).await;
            memory.drained(&queue).await;
            sleep(secs(60)).await;
            assert_eq!(memory.queue(&queue).consumers.len(), 1, "{call:?}");
        }
    }
}

async fn an_ack_lost_with_its_connection_means_one_more_delivery(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    lab.memory().cut_at_next(CallKind::Settle, 1);
    let _container = lab.container(&queue).start(calls.taking(ms(5))).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(Vec::from_iter(calls.all().iter().map(|call| call.redelivered)), [false, true]);
}

async fn restarts_under_load_leave_nothing_over(lab: &Lab) {
    let (queue, calls, memory) = (lab.filled(5000).await, Recorder::default(), lab.memory());
    let builder = lab.container(&queue).concurrency(4).layout(Layout::Simple).prefetch(20);
    let _container = builder.start(calls.taking(ms(5))).await.unwrap();
    for handled in [1000, 2000, 3000] {
        calls.wait_succeeded(handled).await;
        memory.stop();
        sleep(secs(8)).await;
        memory.start();
    }
    memory.drained(&queue).await;
    assert_eq!(calls.succeeded(), 5000);
    assert!(calls.count() <= 5000 + 3 * 8, "{} calls", calls.count());
    let windows = memory.queue(&queue).consumers.into_iter().map(|consumer| consumer.prefetch);
    assert_eq!(Vec::from_iter(windows), [20; 4]);
    assert_eq!((memory.connections().len(), memory.channels().len()), (1, 4));
}

async fn a_broker_that_comes_back_empty_gets_its_topology_again(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let builder = lab.container(&queue).declare(Binding::new("shop", "order.*", &queue));
    let builder = builder.declare(Exchange::topic("shop")).declare(Queue::quorum(&queue));
    let _container = builder.start(calls.failing(|call| call.number == 1)).await.unwrap();
    lab.memory().wipe();
    lab.wait_consumers(&queue, 1).await;
    lab.publish(["0", "1"].map(|n| Publication::to_exchange("shop", "order.new").body(n))).await;
    assert_eq!((numbers(&lab.parked(&queue, 1).await), calls.succeeded()), (vec![1], 1));
}

async fn a_long_outage_backs_off_and_never_gives_up(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    lab.go_down();
    sleep(secs(3600)).await;
    let tries = events.failures().len();
    assert!((3600..2 * 3600).contains(&tries), "{tries} tries");
    lab.come_back();
    lab.fill(&queue, [0]).await;
    sleep(ms(1100)).await;
    assert_eq!((calls.succeeded(), container.health().is_consuming()), (1, true));
}

async fn a_queue_that_is_denied_does_not_stop_the_others(lab: &Lab) {
    let (other, denied, calls) = (lab.filled(0).await, lab.filled(0).await, Recorder::default());
    let builder = lab.container(&other).queue(&denied);
    let container = builder.start(calls.taking(secs(2))).await.unwrap();
    lab.memory().deny(Permission::Consume, &denied);
    lab.memory().cancel_consumers(&denied);
    sleep(secs(10)).await;
    lab.fill(&other, 0..10).await;
    sleep(secs(60)).await;
    assert_eq!(container.health().queues[&denied].state, HealthState::Recovering);
    calls.assert_each_once(10);
    lab.memory().allow(Permission::Consume, &denied);
    eventually(async || container.health().is_consuming()).await;
}

async fn the_ack_timeout_is_reported_and_the_consumer_comes_back(_: &Lab) {
    for version in [Version::V4_2, Version::V4_3] {
        let (lab, calls) =
            (Lab::with_memory(MemoryBroker::with_version(version)), Recorder::default());
        lab.memory().set_ack_timeout(secs(60));
        let queue = lab.queue(Queue::quorum).await;
        lab.fill(&queue, 0..3).await;
        let is_slow = |call: &Call| call.number == 0 && !call.redelivered;
        let handler = calls.handler(move |call| sleep(secs(if is_slow(&call) { 180 } else { 1 })));
        let container: Container = lab.container(&queue).start(handler).await.unwrap();
        let events = Events::of(&container);
        lab.memory().drained(&queue).await;
        assert!(events.failures()[0].contains("timeout"), "{:?}", events.failures());
        assert_eq!((calls.succeeded(), lab.memory().violations()), (3, vec![]));
    }
}
