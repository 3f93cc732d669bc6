//! leveret, with nothing set but its concurrency and the job's feature.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use leveret::amqp::Publication;
use leveret::backend::{Backend, Endpoint, Tls};
use leveret::transform::Decompress;
use leveret::{
    Ack, AckMode, Batch, Container, ContainerBuilder, Failure, Json, Layout, Message, OnFailure,
    Outbox, Reply,
};
use leveret_core::Broker;
use leveret_workload::body::{self, Order};
use leveret_workload::{Feature, Job, Workload};

/// The job's RabbitMQ. It passes the facade by, which in this workspace links every client.
pub fn broker(backend: impl Backend, job: &Job) -> Result<Broker> {
    let mut endpoint: Endpoint = job.url.parse()?;
    if job.ca_file.is_some() {
        endpoint.tls = Some(Tls::load(job.ca_file.clone(), None)?);
    }
    Ok(Broker::new(Arc::new(backend), vec![endpoint])?)
}

/// Consumes the job's queues.
pub async fn consume(job: &Job, broker: &Broker) -> Result<()> {
    let workload = Workload::start(job);
    let queues_each = if job.feature == Feature::Containers { 1 } else { job.queues.len() };
    let containers = try_join_all(job.queues.chunks(queues_each).map(|queues| {
        start(job, configure(job, Container::builder(broker).queues(queues.to_vec())), workload)
    }))
    .await?;
    let watched = containers[0].clone();
    workload.report_ticks(move || watched.status().concurrency);
    Ok(containers[0].stopped().await?)
}

fn configure(job: &Job, mut builder: ContainerBuilder) -> ContainerBuilder {
    let (min, max) = job.consumers();
    builder = builder.concurrency(usize::from(min)..=usize::from(max));
    // With a parking queue for each of many queues, a run would time the broker's declaring them.
    if job.queues.len() > 1 {
        builder = builder.on_failure(OnFailure::ParkIn(job.parking_queue.clone()));
    }
    match job.feature {
        Feature::Batch => {
            builder.batch(job.tuning.batch_size.unwrap_or(100), Duration::from_millis(100))
        }
        Feature::Transacted => builder.transacted(true),
        Feature::Direct => builder.layout(Layout::Direct),
        Feature::Simple => builder.layout(Layout::Simple),
        Feature::Gzip => builder.post_process(Decompress::default()),
        Feature::NoAck => builder.ack_mode(AckMode::None),
        Feature::Ordered(keys) => {
            builder.order_by(move |message| body::serial(message.body()) % keys)
        }
        _ => builder,
    }
}

/// Starts with the handler that the feature needs.
async fn start(
    job: &Job,
    builder: ContainerBuilder,
    workload: &'static Workload,
) -> leveret::Result<Container> {
    match job.feature {
        Feature::Batch => {
            let handler = move |batch: Batch<Message>| async move {
                for message in batch {
                    workload.handle(message.body()).await;
                }
            };
            builder.start(handler).await
        }
        Feature::Transacted => {
            let output = Publication::to_queue(&job.output_queue);
            let handler = move |message: Message, outbox: Outbox| {
                outbox.publish(output.clone().body(message.body().to_vec()));
                async move { workload.handle(message.body()).await }
            };
            builder.start(handler).await
        }
        Feature::Reply => {
            let handler = move |message: Message| async move {
                workload.handle(message.body()).await;
                Reply::new(message.body().to_vec())
            };
            builder.start(handler).await
        }
        Feature::Json => {
            let handler = move |Json(order): Json<Order>| {
                black_box(order);
                workload.handle(&[])
            };
            builder.start(handler).await
        }
        Feature::ManualAck => {
            let handler = move |message: Message, ack: Ack| async move {
                workload.handle(message.body()).await;
                ack.ack();
            };
            builder.start(handler).await
        }
        Feature::Parking => {
            let handler = move |message: Message| async move {
                workload.handle(message.body()).await;
                if body::is_bad(message.body()) { Err(Failure::permanent("bad")) } else { Ok(()) }
            };
            builder.start(handler).await
        }
        Feature::Retrying => {
            let handler = move |message: Message| async move {
                if body::is_bad(message.body()) && message.attempt() == 1 {
                    return Err("not yet");
                }
                workload.handle(message.body()).await;
                Ok(())
            };
            builder.start(handler).await
        }
        _ => {
            let handler =
                move |message: Message| async move { workload.handle(message.body()).await };
            builder.start(handler).await
        }
    }
}
