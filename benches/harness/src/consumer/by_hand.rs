//! The loops that one would write without a container.

use amqprs::channel::{BasicAckArguments, BasicConsumeArguments, BasicQosArguments};
use anyhow::{Context, Result, bail};
use futures_util::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Connection, ConnectionProperties};
use leveret_workload::{Job, Workload};

const PREFETCH: u16 = 250;

pub(super) async fn lapin(job: &Job, messages_per_ack: u64) -> Result<()> {
    let workload = start(job);
    let connection = Connection::connect(&job.url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
    let (queue, options) = (job.queue.as_str().into(), BasicConsumeOptions::default());
    let mut deliveries =
        channel.basic_consume(queue, "".into(), options, FieldTable::default()).await?;

    while let Some(delivery) = deliveries.next().await.transpose()? {
        workload.handle(&delivery.data).await;
        if delivery.delivery_tag.is_multiple_of(messages_per_ack) {
            let options = BasicAckOptions { multiple: messages_per_ack > 1 };
            channel.basic_ack(delivery.delivery_tag, options).await?;
        }
    }
    bail!("the subscription ended")
}

pub(super) async fn amqprs(job: &Job, messages_per_ack: u64) -> Result<()> {
    let workload = start(job);
    let (_connection, channel) = crate::feeder::open(&job.url).await?;
    channel.basic_qos(BasicQosArguments::new(0, PREFETCH, false)).await?;
    let (_, mut deliveries) =
        channel.basic_consume_rx(BasicConsumeArguments::new(&job.queue, "")).await?;

    while let Some(message) = deliveries.recv().await {
        let (deliver, body) = message.deliver.zip(message.content).context("an empty delivery")?;
        workload.handle(&body).await;
        let tag = deliver.delivery_tag();
        if tag.is_multiple_of(messages_per_ack) {
            channel.basic_ack(BasicAckArguments::new(tag, messages_per_ack > 1)).await?;
        }
    }
    bail!("the subscription ended")
}

fn start(job: &Job) -> &'static Workload {
    let workload = Workload::start(job);
    workload.report_ticks(|| 1);
    workload
}
