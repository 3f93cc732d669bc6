//! Declaring, inspecting and deleting.

use leveret_core::amqp::{Binding, Exchange, Queue, QueueInfo};
use leveret_core::backend::ErrorKind::{Locked, NotFound, PreconditionFailed};
use leveret_core::backend::{Result, Subscribe};

use super::Fixture;
use super::fixture::{assert_refused, start, subscribe, unique_name};

/// Declaring again and inspecting both count ready messages and consumers.
pub async fn a_queue_reports_its_counts(fixture: &Fixture<'_>) {
    let name = fixture.queue(3).await;
    let channel = fixture.channel().await;
    let info = channel.declare_queue(&Queue::durable(&name)).await.unwrap();
    assert_eq!(info, QueueInfo::new(name.clone(), 3, 0));

    let mut reader = subscribe(&*channel, &name, "consumer").await;
    reader.take(3).await;
    let info = channel.inspect_queue(&name).await.unwrap();
    assert_eq!(info, QueueInfo::new(name, 0, 1));
}

/// The broker makes up a different name for each queue that has none.
pub async fn the_broker_names_a_nameless_queue(fixture: &Fixture<'_>) {
    let channel = fixture.channel().await;
    let first = channel.declare_queue(&Queue::exclusive("")).await.unwrap().name;
    let second = channel.declare_queue(&Queue::exclusive("")).await.unwrap().name;
    assert!(!first.is_empty() && first != second);
    assert_eq!(channel.inspect_queue(&first).await.unwrap().name, first);
}

/// A missing queue or exchange ends the channel with 404. Deleting a missing queue succeeds.
pub async fn a_missing_name_ends_the_channel(fixture: &Fixture<'_>) {
    let (missing, channel) = (unique_name(), fixture.channel().await);
    channel.delete_queue(&missing).await.unwrap();
    assert_refused(channel.inspect_queue(&missing).await, NotFound, &["404", &missing]);
    assert!(!channel.is_open() && fixture.connection.is_open());
    let queue = fixture.queue(0).await;
    assert!(channel.inspect_queue(&queue).await.is_err());

    let refusal = fixture.channel().await.bind(&Binding::new(&missing, "key", queue)).await;
    assert_refused(refusal, NotFound, &["404", &missing]);
}

/// A declaration that differs from what exists ends the channel with 406, and names what differs.
pub async fn a_different_declaration_is_refused(fixture: &Fixture<'_>) {
    let name = fixture.queue(0).await;
    for (queue, argument) in [
        (Queue::durable(&name).auto_delete(), "'auto_delete'"),
        (Queue::durable(&name).argument("x-message-ttl", 1000), "'x-message-ttl'"),
        (Queue::quorum(&name), "'x-queue-type'"),
    ] {
        let refusal = fixture.channel().await.declare_queue(&queue).await;
        assert_refused(refusal, PreconditionFailed, &["406", "inequivalent arg", argument]);
    }

    let channel = fixture.channel().await;
    let mut exchange = Exchange::direct(unique_name());
    exchange.durable = false;
    channel.declare_exchange(&exchange).await.unwrap();
    channel.declare_exchange(&exchange).await.unwrap();
    exchange.kind = "topic".into();
    let refusal = channel.declare_exchange(&exchange).await;
    assert_refused(refusal, PreconditionFailed, &["406", "inequivalent arg 'type'"]);
}

/// An exclusive queue refuses other connections with 405, and ends with its own.
pub async fn an_exclusive_queue_belongs_to_its_connection(fixture: &Fixture<'_>) {
    let (owner, queue) = (fixture.connect().await, Queue::exclusive(fixture.name()));
    let channel = owner.open_channel().await.unwrap();
    channel.declare_queue(&queue).await.unwrap();
    channel.close().await.unwrap();
    owner.open_channel().await.unwrap().inspect_queue(&queue.name).await.unwrap();

    let words = ["405", &queue.name];
    assert_refused(fixture.channel().await.declare_queue(&queue).await, Locked, &words);
    assert_refused(fixture.channel().await.inspect_queue(&queue.name).await, Locked, &words);
    let request = Subscribe::new(&queue.name, "consumer");
    assert_refused(start(&*fixture.channel().await, &request).await, Locked, &words);
    owner.close().await.unwrap();
    fixture.expect_gone(&queue.name).await;
}

/// An auto-delete queue ends when its last consumer is cancelled or closed, and not before.
pub async fn an_auto_delete_queue_ends_with_its_last_consumer(fixture: &Fixture<'_>) {
    for by_closing in [false, true] {
        let queue = fixture.declare(|name| Queue::durable(name).auto_delete(), 1).await;
        let (channel, _first) = fixture.consume(&queue).await;
        let _second = subscribe(&*channel, &queue, "second").await;
        channel.cancel("consumer").await.unwrap();
        assert_eq!(channel.inspect_queue(&queue).await.unwrap().consumers, 1);
        if by_closing { channel.close().await } else { channel.cancel("second").await }.unwrap();
        fixture.expect_gone(&queue).await;
    }
}

/// The declaration by which the core learns whether someone else's queue is temporary.
async fn probe(fixture: &Fixture<'_>, name: &str) -> Result<QueueInfo> {
    fixture.channel().await.declare_queue(&Queue::durable(name).argument("x-max-length", -1)).await
}

/// Declaring a queue with a negative length never creates one.
pub async fn an_invalid_declaration_creates_nothing(fixture: &Fixture<'_>) {
    let name = fixture.name();
    let words = ["406", "invalid arg 'x-max-length'"];
    assert_refused(probe(fixture, &name).await, PreconditionFailed, &words);
    assert_refused(fixture.channel().await.inspect_queue(&name).await, NotFound, &[]);
}

/// On an existing queue, that declaration is refused for the first thing that differs:
/// exclusivity, durability, auto-deletion, and only then an argument.
pub async fn an_invalid_declaration_reveals_a_temporary_queue(fixture: &Fixture<'_>) {
    let durable = || Queue::durable(fixture.name());
    let transient = || {
        let mut queue = durable();
        queue.durable = false;
        queue
    };
    for (queue, kind, words) in [
        (durable(), PreconditionFailed, "inequivalent arg 'x-"),
        (durable().argument("x-max-length", 5), PreconditionFailed, "inequivalent arg 'x-"),
        (Queue::quorum(fixture.name()), PreconditionFailed, "inequivalent arg 'x-"),
        (durable().auto_delete(), PreconditionFailed, "inequivalent arg 'auto_delete'"),
        (transient(), PreconditionFailed, "inequivalent arg 'durable'"),
        (transient().auto_delete(), PreconditionFailed, "inequivalent arg 'durable'"),
        (Queue::exclusive(fixture.name()), Locked, "405"),
    ] {
        let owner = fixture.connect().await;
        match owner.open_channel().await.unwrap().declare_queue(&queue).await {
            // RabbitMQ 4.3 no longer allows a transient queue that is not exclusive.
            Err(error) if error.to_string().contains("transient_nonexcl_queues") => continue,
            declared => drop(declared.unwrap()),
        }
        assert_refused(probe(fixture, &queue.name).await, kind, &[words]);
        owner.close().await.unwrap();
    }
}
