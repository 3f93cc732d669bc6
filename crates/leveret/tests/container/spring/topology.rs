//! What a container declares, at its start and after things vanish.

use leveret::amqp::{Binding, Exchange, Queue};
use leveret::{Error, Message};

use super::*;

on_every_broker!(
    an_auto_delete_queue_is_declared_again_at_each_start,
    a_broker_named_queue_is_bound_under_its_new_name_after_a_reconnect,
    a_quorum_queue_and_its_binding_come_back,
);
in_memory!(
    without_declarations_springs_defaults_declare_nothing,
    a_broker_named_queue_outlasts_its_channel,
    the_exchange_comes_back_whatever_the_order_of_declarations,
);

async fn an_auto_delete_queue_is_declared_again_at_each_start(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    for round in 0..2 {
        let builder = like_spring(lab, &queue).declare(Queue::durable(&queue).auto_delete());
        let container = builder.start(calls.taking(ms(0))).await.unwrap();
        lab.fill(&queue, [round]).await;
        calls.wait_succeeded(round + 1).await;
        container.stop().await.unwrap();
        eventually(async || lab.inspect(&queue).await.is_none()).await;
    }
}

async fn without_declarations_springs_defaults_declare_nothing(lab: &Lab) {
    let queue = lab.queue(|name| Queue::durable(name).auto_delete()).await;
    like_spring(lab, &queue).start(async || {}).await.unwrap().stop().await.unwrap();
    let again = like_spring(lab, &queue).start(async || {}).await;
    assert!(matches!(again, Err(Error::MissingQueue(_))));
    assert!(!operations(lab).iter().any(|o| matches!(o, Operation::DeclareQueue(_))));
}

/// Binds `queue` to a built-in exchange, and gives a message that takes that route.
fn routed(lab: &Lab, queue: Queue) -> (ContainerBuilder, Publication) {
    let (key, builder) = (lab.name(), lab.container(&queue.name));
    let builder = builder.declare(Binding::new("amq.direct", &key, &queue.name)).declare(queue);
    (builder, Publication::to_exchange("amq.direct", key))
}

async fn a_broker_named_queue_is_bound_under_its_new_name_after_a_reconnect(lab: &Lab) {
    let ((builder, message), calls) =
        (routed(lab, Queue::broker_named("news")), Recorder::default());
    let builder = builder.layout(Layout::Simple).concurrency(2);
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    let first = container.queue_name("news");
    assert!(first.starts_with("amq.gen-"), "{first}");
    lab.publish([message.clone().body("0")]).await;
    calls.wait_succeeded(1).await;
    lab.cut();
    let is_back = || container.queue_name("news") != first && container.health().is_consuming();
    eventually(async || is_back()).await;
    lab.publish([message.body("1")]).await;
    calls.wait_succeeded(2).await;
    assert_eq!(calls.of(1)[0].queue, "news");
    container.stop().await.unwrap();
}

async fn a_broker_named_queue_outlasts_its_channel(lab: &Lab) {
    let (builder, message) = routed(lab, Queue::broker_named("news"));
    let container = builder.start(|_: Message| sleep(secs(1))).await.unwrap();
    let name = container.queue_name("news");
    lab.publish([message]).await;
    lab.memory().close_channels();
    lab.memory().drained(&name).await;
    assert_eq!(lab.memory().queue_names(), [container.queue_name("news")]);
}

async fn a_quorum_queue_and_its_binding_come_back(lab: &Lab) {
    let (queue, calls) = (lab.name(), Recorder::default());
    let (builder, message) = routed(lab, Queue::quorum(&queue));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    lab.delete_queue(&queue).await;
    events.wait(|e| matches!(e, leveret::Event::ConsumerStarted { recovered: true, .. })).await;
    lab.publish([message]).await;
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
}

async fn the_exchange_comes_back_whatever_the_order_of_declarations(lab: &Lab) {
    let calls = Recorder::default();
    let builder = lab
        .container("orders")
        .layout(Layout::Direct)
        .concurrency(3)
        .declare(Binding::new("shop", "order.*", "orders"))
        .declare(Queue::durable("orders"))
        .declare(Exchange::topic("shop"));
    let _container = builder.start(calls.taking(ms(0))).await.unwrap();
    lab.memory().wipe();
    lab.wait_consumers("orders", 3).await;
    lab.publish([Publication::to_exchange("shop", "order.paid")]).await;
    calls.wait_succeeded(1).await;
}
