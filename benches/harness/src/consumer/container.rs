//! leveret, with nothing set but its concurrency.

use std::time::Duration;

use anyhow::Result;
use leveret::amqp::{Publication, Queue};
use leveret::testkit::MemoryBroker;
use leveret::{Broker, Client, Container, Message};
use leveret_workload::{Job, Task, Workload};

pub(super) async fn on_rabbitmq(job: &Job, client: Client) -> Result<()> {
    consume(job, &Broker::builder(&job.url).backend(client).build()?).await
}

/// The figures include the in-memory broker's own work and its backlog.
pub(super) async fn in_memory(job: &Job) -> Result<()> {
    let rabbit = MemoryBroker::new();
    rabbit.set_history(false);
    rabbit.declare(Queue::durable(&job.queue));
    let body = Task { cost: Duration::ZERO, due: None }.encode();
    rabbit.publish_many(Publication::to_queue(&job.queue).body(body), job.messages as usize);
    consume(job, &Broker::with_backend(rabbit)).await
}

async fn consume(job: &Job, broker: &Broker) -> Result<()> {
    let workload = Workload::start(job);
    let (min, max) = job.consumers();
    let container = Container::builder(broker)
        .queue(&job.queue)
        .concurrency(usize::from(min)..=usize::from(max))
        .start(move |message: Message| async move { workload.handle(message.body()).await })
        .await?;
    let watched = container.clone();
    workload.report_ticks(move || watched.status().concurrency);
    Ok(container.stopped().await?)
}
