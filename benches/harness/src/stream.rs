//! Streams: filling one, and the two Rust contenders that read it. Both store their offset.

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use leveret::stream::{Native, Start};
use leveret::{Broker, Message};
use leveret_workload::{Job, Workload};
use rabbitmq_stream_client::Environment;
use rabbitmq_stream_client::types::{self, OffsetSpecification};
use tokio::sync::mpsc;

use crate::scenario::Scenario;

const BATCH: u64 = 5000;
const MESSAGES_PER_STORE: u64 = 10_000;

fn port(job: &Job) -> Result<u16> {
    job.stream_port.context("the job is not on a stream")
}

async fn environment(job: &Job) -> Result<Environment> {
    Ok(Environment::builder().host("127.0.0.1").port(port(job)?).build().await?)
}

/// A name under which no offset is stored yet.
fn fresh_name() -> String {
    format!("bench-{}", fastrand::u64(..))
}

/// Makes and fills the stream, unless an earlier run has: reading takes nothing out of it.
pub(crate) async fn fill(scenario: &Scenario, job: &Job) -> Result<()> {
    let environment = environment(job).await?;
    if environment.producer().build(&job.queue).await.is_ok() {
        return Ok(());
    }
    environment.stream_creator().create(&job.queue).await?;
    let producer = environment.producer().batch_size(1000).build(&job.queue).await?;
    let message = types::Message::builder().body(vec![0; scenario.shape.bytes]).build();
    let (confirm, mut confirms) = mpsc::unbounded_channel();
    for sent in (0..job.messages).step_by(BATCH as usize) {
        let (count, confirm) = (BATCH.min(job.messages - sent) as usize, confirm.clone());
        let report = move |status: Result<rabbitmq_stream_client::ConfirmationStatus, _>| {
            confirm.send(status.is_ok_and(|status| status.confirmed())).ok();
            std::future::ready(())
        };
        producer.batch_send(vec![message.clone(); count], report).await?;
        for _ in 0..count {
            ensure!(confirms.recv().await == Some(true), "the broker refused a message");
        }
    }
    Ok(producer.close().await?)
}

pub(crate) async fn container(job: &Job) -> Result<()> {
    let workload = Workload::start(job);
    let streams = Broker::new(&job.url)?.streams().protocol(Native::new().port(port(job)?));
    let container = (streams.name(fresh_name()).start_at(Start::First).read(&job.queue))
        .start(move |message: Message| async move { workload.handle(message.body()).await })
        .await?;
    workload.report_ticks(|| 1);
    Ok(container.stopped().await?)
}

pub(crate) async fn by_hand(job: &Job) -> Result<()> {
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
