//! The loops that one would write without a container.
//!
//! They park in transactions on a connection of their own: as safe as confirms, and shorter.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::black_box;
use std::io::Read;

use amqprs::channel::{
    BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments,
};
use anyhow::{Context, Result, bail};
use flate2::bufread::GzDecoder;
use futures_util::future::{Either, try_join_all};
use futures_util::stream::{self, Stream, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Connection, ConnectionProperties};
use leveret_workload::{Feature, Job, Workload};

use crate::feeder;
use crate::payload::{self, Order};

const PREFETCH: u16 = 250;

pub(super) async fn lapin(job: &Job, messages_per_ack: u64) -> Result<()> {
    let workload = start(job);
    let connect = || Connection::connect(&job.url, ConnectionProperties::default());
    let connection = connect().await?;
    let mut parking = None;
    if job.feature == Feature::Parking {
        let connection = connect().await?;
        let channel = connection.create_channel().await?;
        channel.tx_select().await?;
        parking = Some((connection, channel));
    }

    on_each_channel(job, || async {
        let channel = connection.create_channel().await?;
        channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
        let mut streams = Vec::new();
        for queue in &job.queues {
            let (queue, options) = (queue.as_str().into(), BasicConsumeOptions::default());
            let subscribe = channel.basic_consume(queue, "".into(), options, FieldTable::default());
            streams.push(subscribe.await?);
        }

        let (mut deliveries, mut acks) = (merge(streams), Acks::new(job, messages_per_ack));
        while let Some(delivery) = deliveries.next().await.transpose()? {
            handle(job, workload, &delivery.data).await?;
            if let Some((_, out)) = parking.as_ref().filter(|_| payload::is_bad(&delivery.data)) {
                let (to, options) = (job.parking_queue.as_str(), BasicPublishOptions::default());
                let (body, properties) = (&delivery.data, delivery.properties.clone());
                out.basic_publish("".into(), to.into(), options, body, properties).await?;
            }
            if let Some(tag) = acks.finish(delivery.delivery_tag) {
                if let Some((_, out)) = &parking {
                    out.tx_commit().await?;
                }
                channel.basic_ack(tag, BasicAckOptions { multiple: messages_per_ack > 1 }).await?;
            }
        }
        Ok(())
    })
    .await
}

pub(super) async fn amqprs(job: &Job, messages_per_ack: u64) -> Result<()> {
    let workload = start(job);
    let connection = feeder::connect(&job.url).await?;
    let mut parking = None;
    if job.feature == Feature::Parking {
        let connection = feeder::connect(&job.url).await?;
        let channel = connection.open_channel(None).await?;
        channel.tx_select().await?;
        parking = Some((connection, channel));
    }

    on_each_channel(job, || async {
        let channel = connection.open_channel(None).await?;
        channel.basic_qos(BasicQosArguments::new(0, PREFETCH, false)).await?;
        let mut streams = Vec::new();
        for queue in &job.queues {
            let subscribe = channel.basic_consume_rx(BasicConsumeArguments::new(queue, ""));
            let (_, mut messages) = subscribe.await?;
            streams.push(stream::poll_fn(move |cx| messages.poll_recv(cx)));
        }

        let (mut deliveries, mut acks) = (merge(streams), Acks::new(job, messages_per_ack));
        while let Some(message) = deliveries.next().await {
            let (deliver, body) = message.deliver.zip(message.content).context("it is empty")?;
            handle(job, workload, &body).await?;
            if let Some((_, out)) = parking.as_ref().filter(|_| payload::is_bad(&body)) {
                let route = BasicPublishArguments::new("", &job.parking_queue);
                out.basic_publish(message.basic_properties.unwrap_or_default(), body, route)
                    .await?;
            }
            if let Some(tag) = acks.finish(deliver.delivery_tag()) {
                if let Some((_, out)) = &parking {
                    out.tx_commit().await?;
                }
                channel.basic_ack(BasicAckArguments::new(tag, messages_per_ack > 1)).await?;
            }
        }
        Ok(())
    })
    .await
}

fn start(job: &Job) -> &'static Workload {
    let (workload, channels) = (Workload::start(job), channels(job));
    workload.report_ticks(move || channels);
    workload
}

fn channels(job: &Job) -> usize {
    if job.feature == Feature::Simple { job.max.into() } else { 1 }
}

async fn on_each_channel<F>(job: &Job, consume: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    try_join_all((0..channels(job)).map(|_| consume())).await?;
    bail!("the subscriptions ended")
}

/// Merging has a cost, which a loop over one queue should not pay.
fn merge<S: Stream + Unpin>(streams: Vec<S>) -> impl Stream<Item = S::Item> + Unpin {
    match <[S; 1]>::try_from(streams) {
        Ok([only]) => Either::Left(only),
        Err(streams) => Either::Right(stream::select_all(streams)),
    }
}

async fn handle(job: &Job, workload: &Workload, body: &[u8]) -> Result<()> {
    match job.feature {
        Feature::Json => {
            black_box(serde_json::from_slice::<Order>(body)?);
            workload.handle(&[]).await;
        }
        Feature::Gzip => {
            let mut unpacked = Vec::new();
            GzDecoder::new(body).read_to_end(&mut unpacked)?;
            workload.handle(&unpacked).await;
        }
        _ => workload.handle(body).await,
    }
    Ok(())
}

/// Says when a cumulative ack is due. Merged queues finish out of the order of their tags.
struct Acks {
    messages_per_ack: u64,
    last: u64,
    acked: u64,
    /// All tags up to this one are finished.
    finished: u64,
    early: BinaryHeap<Reverse<u64>>,
}

impl Acks {
    fn new(job: &Job, messages_per_ack: u64) -> Self {
        let early = BinaryHeap::new();
        Self { messages_per_ack, last: job.messages, acked: 0, finished: 0, early }
    }

    fn finish(&mut self, tag: u64) -> Option<u64> {
        self.early.push(Reverse(tag));
        while self.early.peek() == Some(&Reverse(self.finished + 1)) {
            self.early.pop();
            self.finished += 1;
        }
        let due = (self.acked + self.messages_per_ack).min(self.last).max(self.acked + 1);
        (self.finished >= due).then(|| {
            self.acked = self.finished;
            self.acked
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_covers_only_what_is_finished_and_the_last_is_not_held() {
        let early = BinaryHeap::new();
        let mut acks = Acks { messages_per_ack: 2, last: 4, acked: 0, finished: 0, early };
        assert_eq!([2, 3, 1, 4].map(|tag| acks.finish(tag)), [None, None, Some(3), Some(4)]);
    }
}
