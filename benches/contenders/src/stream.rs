//! The two contenders that read a stream. Both store their offset.

use std::process;

use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use leveret::stream::{Native, Start};
use leveret_core::{Broker, Message};
use leveret_workload::{Job, Workload};
use rabbitmq_stream_client::Environment;
use rabbitmq_stream_client::types::OffsetSpecification;

const MESSAGES_PER_STORE: u64 = 10_000;

fn port(job: &Job) -> Result<u16> {
    job.stream_port.context("the job is not on a stream")
}

/// Connects with RabbitMQ's own client.
pub async fn environment(job: &Job) -> Result<Environment> {
    Ok(Environment::builder().host("127.0.0.1").port(port(job)?).build().await?)
}

/// A name under which no offset is stored yet.
fn fresh_name() -> String {
    format!("bench-{}", process::id())
}

/// Reads with leveret.
pub async fn container(job: &Job, broker: &Broker) -> Result<()> {
    let workload = Workload::start(job);
    let streams = broker.streams().protocol(Native::new().port(port(job)?));
    let container = (streams.name(fresh_name()).start_at(Start::First).read(&job.queue))
        .start(move |message: Message| async move { workload.handle(message.body()).await })
        .await?;
    workload.report_ticks(|| 1);
    Ok(container.stopped().await?)
}

/// Reads in a loop, on RabbitMQ's own client.
pub async fn by_hand(job: &Job) -> Result<()> {
    let workload = Workload::start(job);
    workload.report_ticks(|| 1);
    let consumer = environment(job).await?.consumer().name(&fresh_name());
    let mut consumer = consumer.offset(OffsetSpecification::First).build(&job.queue).await?;
    let mut handled = 0;
    while let Some(delivery) = consumer.next().await.transpose()? {
        workload.handle(delivery.message().data().unwrap_or_default()).await;
        handled += 1;
        if handled % MESSAGES_PER_STORE == 0 {
            consumer.store_offset(delivery.offset()).await?;
        }
    }
    bail!("the subscription ended")
}
