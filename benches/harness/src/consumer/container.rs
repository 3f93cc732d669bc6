//! leveret, with nothing set but its concurrency and the job's feature.

use std::hint::black_box;
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use futures_util::future::try_join_all;
use leveret::amqp::{Publication, Queue};
use leveret::testkit::MemoryBroker;
use leveret::transform::Decompress;
use leveret::{
    Ack, AckMode, Batch, Broker, Client, Container, ContainerBuilder, Failure, Json, Layout,
    Message, OnFailure, Outbox, Reply,
};
use leveret_workload::{Feature, Job, Workload};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::payload::{self, Order};

pub(super) async fn on_rabbitmq(job: &Job, client: Client) -> Result<()> {
    consume(job, &Broker::builder(&job.url).backend(client).build()?).await
}

/// The figures include the in-memory broker's own work and its backlog.
pub(super) async fn in_memory(job: &Job) -> Result<()> {
    let rabbit = MemoryBroker::new();
    rabbit.set_history(false);
    rabbit.declare(Queue::durable(&job.queue));
    let message =
        |serial| Publication::to_queue(&job.queue).body(payload::numbered(Duration::ZERO, serial));
    match job.feature {
        Feature::Ordered(_) => (0..job.messages).for_each(|at| _ = rabbit.publish(message(at))),
        _ => rabbit.publish_many(message(0), job.messages as usize),
    }
    consume(job, &Broker::with_backend(rabbit)).await
}

async fn consume(job: &Job, broker: &Broker) -> Result<()> {
    if job.feature == Feature::Observed {
        observe()?;
    }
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

/// Records as a service would, and throws the output away.
fn observe() -> Result<()> {
    tracing_subscriber::fmt().with_writer(io::sink).init();
    let metrics = PrometheusBuilder::new().install_recorder()?;
    thread::spawn(move || {
        loop {
            thread::sleep(Duration::from_secs(1));
            black_box(metrics.render());
        }
    });
    Ok(())
}

fn configure(job: &Job, mut builder: ContainerBuilder) -> ContainerBuilder {
    let (min, max) = job.consumers();
    builder = builder.concurrency(usize::from(min)..=usize::from(max));
    // With a parking queue for each of many queues, a run would time the broker's declaring them.
    if job.queues.len() > 1 {
        builder = builder.on_failure(OnFailure::ParkIn(job.parking_queue.clone()));
    }
    match job.feature {
        Feature::Transacted => builder.transacted(true),
        Feature::Direct => builder.layout(Layout::Direct),
        Feature::Simple => builder.layout(Layout::Simple),
        Feature::Gzip => builder.post_process(Decompress::default()),
        Feature::NoAck => builder.ack_mode(AckMode::None),
        Feature::Ordered(keys) => {
            builder.order_by(move |message| payload::serial(message.body()) % keys)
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
                if payload::is_bad(message.body()) {
                    Err(Failure::permanent("bad"))
                } else {
                    Ok(())
                }
            };
            builder.start(handler).await
        }
        Feature::Retrying => {
            let handler = move |message: Message| async move {
                if payload::is_bad(message.body()) && message.attempt() == 1 {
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
