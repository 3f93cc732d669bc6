//! Health: the state of each queue, with its cause and age.

use leveret::HealthState::{Consuming, Paused, Recovering, Stopped};
use leveret::amqp::Queue;
use leveret::{Container, Failure, HealthState};

use crate::harness::*;

on_every_broker!(each_queue_has_a_state_of_its_own, the_stream_follows_a_life);
in_memory!(a_fatal_failure_is_the_cause_of_the_stop);

async fn each_queue_has_a_state_of_its_own(lab: &Lab) {
    let (steady, fickle) = (lab.filled(0).await, lab.filled(0).await);
    let container = lab.container(&steady).queue(&fickle).start(async || ()).await.unwrap();
    let before = container.health();
    assert!(before.is_consuming() && before.overall.cause.is_none());

    lab.delete_queue(&fickle).await;
    eventually(async || container.health().overall.state == Recovering).await;
    let during = container.health();
    assert_eq!(during.queues[&steady], before.queues[&steady]);
    assert!(during.queues[&fickle].cause.as_ref().unwrap().contains(&fickle));
    assert_eq!(during.overall.cause, during.queues[&fickle].cause);

    sleep(ms(200)).await;
    let since = container.health().queues[&fickle].since;
    assert_eq!(since, during.queues[&fickle].since, "another try is not another state");

    lab.declare(Queue::durable(&fickle)).await;
    eventually(async || container.health().is_consuming()).await;
    assert_eq!(container.health().overall.cause, None);
    container.stop().await.unwrap();
}

async fn the_stream_follows_a_life(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = lab.container(&queue).start(async || ()).await.unwrap();
    let mut stream = container.watch_health();
    let mut reach = async |state: HealthState| {
        let health = stream.wait_for(|health| health.overall.state == state).await.unwrap().clone();
        assert_eq!(health.queues[&queue].state, state);
        assert_eq!(health.overall.cause.is_some(), state == Recovering);
    };
    lab.go_down();
    reach(Recovering).await;
    lab.come_back();
    reach(Consuming).await;
    container.pause();
    reach(Paused).await;
    container.resume();
    reach(Consuming).await;
    container.stop().await.unwrap();
    reach(Stopped).await;
}

async fn a_fatal_failure_is_the_cause_of_the_stop(lab: &Lab) {
    let queue = lab.filled(0).await;
    let handler = async || Err::<(), _>(Failure::fatal("the disk is gone"));
    let container: Container = lab.container(&queue).start(handler).await.unwrap();
    lab.fill(&queue, [0]).await;
    container.stopped().await.unwrap_err();
    let condition = &container.health().queues[&queue];
    assert_eq!(condition.state, Stopped);
    assert!(condition.cause.as_ref().unwrap().contains("the disk is gone"));
    lab.wait_ready(&queue, 1).await;
}
