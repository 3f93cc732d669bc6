//! Fills a stream.

use anyhow::{Result, ensure};
use leveret_contenders::stream::environment;
use leveret_workload::Job;
use rabbitmq_stream_client::types;
use tokio::sync::mpsc;

use crate::scenario::Scenario;

const BATCH: u64 = 5000;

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
