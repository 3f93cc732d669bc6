//! Benchmark contender: drains a queue with a shove consumer group.
//!
//! Run as `shove-peer JOB`. The crate `leveret-workload` describes the protocol.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, future, io};

use amq_protocol_uri::AMQPUri;
use leveret_workload::{Job, Workload};
use shove::rabbitmq::{
    ConsumerGroupRegistry, ManagementConfig, RabbitMqAutoscalerBackend, RabbitMqClient,
    RabbitMqConfig, RabbitMqConsumerGroup, RabbitMqConsumerGroupConfig,
};
use shove::{
    AutoscalerConfig, MessageHandler, MessageMetadata, Outcome, QueueTopology, RawBytesCodec,
    Topic, TopologyBuilder,
};
use tokio::sync::Mutex;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// shove wants a static topology, but the queue's name comes with the job.
static TOPOLOGY: OnceLock<QueueTopology> = OnceLock::new();

struct Jobs;

impl Topic for Jobs {
    type Message = Vec<u8>;
    type Codec = RawBytesCodec;

    fn topology() -> &'static QueueTopology {
        TOPOLOGY.get().expect("set before the group is built")
    }
}

struct Handler;

impl MessageHandler<Jobs> for Handler {
    type Context = &'static Workload;

    async fn handle(&self, body: Vec<u8>, _: MessageMetadata, workload: &Self::Context) -> Outcome {
        workload.handle(&body).await;
        Outcome::Ack
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let result = match args.as_slice() {
        [json] => bench(json).await,
        _ => Err("usage: shove-peer JOB".into()),
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn bench(json: &str) -> Result<()> {
    let job: Job = serde_json::from_str(json)?;
    log_to_stderr();
    TOPOLOGY.get_or_init(|| TopologyBuilder::new(&job.queue).build());

    let workload = Workload::start(&job);
    let client = RabbitMqClient::connect(&RabbitMqConfig::new(&job.url)).await?;
    let registry = Arc::new(Mutex::new(start_group(&job, &client, workload).await?));
    let (min, max) = job.consumers();
    if min < max {
        let mut autoscaler = RabbitMqAutoscalerBackend::autoscaler(
            &management(&job)?,
            registry.clone(),
            autoscaler_config(&job),
        )?;
        let shutdown = client.shutdown_token();
        tokio::spawn(async move { autoscaler.run(shutdown).await });
    }
    workload.report_ticks(move || slots(&registry.blocking_lock()));
    future::pending().await
}

/// Builds the group by hand. `Broker::consumer_group` runs the same code, but it
/// hides the consumer count and redeclares the queue without arguments, which a
/// quorum queue refuses.
async fn start_group(
    job: &Job,
    client: &RabbitMqClient,
    workload: &'static Workload,
) -> Result<ConsumerGroupRegistry> {
    let (min, max) = job.consumers();
    let mut config = RabbitMqConsumerGroupConfig::new(min..=max).with_concurrent_processing(true);
    if let Some(prefetch) = job.tuning.prefetch {
        config = config.with_prefetch_count(prefetch);
    }
    let group = RabbitMqConsumerGroup::new::<Jobs, _>(
        &job.queue,
        &job.queue,
        config,
        client.clone(),
        client.shutdown_token().child_token(),
        || Handler,
        workload,
    )
    .await?;

    let mut registry = ConsumerGroupRegistry::new(client.clone());
    registry.groups_mut().insert(job.queue.clone(), group);
    registry.start_all();
    Ok(registry)
}

fn management(job: &Job) -> Result<ManagementConfig> {
    let amqp: AMQPUri = job.url.parse()?;
    let login = amqp.authority.userinfo;
    Ok(ManagementConfig::new(&job.management_url, login.username, login.password)
        .with_vhost(amqp.vhost))
}

fn autoscaler_config(job: &Job) -> AutoscalerConfig {
    if !job.tuning.eager {
        return AutoscalerConfig::default();
    }
    // Each poll is an HTTP request to the broker, and adds at most one consumer.
    AutoscalerConfig {
        poll_interval: Duration::from_millis(50),
        scale_up_multiplier: 1.0,
        hysteresis_duration: Duration::ZERO,
        cooldown_duration: Duration::ZERO,
        ..AutoscalerConfig::default()
    }
}

/// How many handlers may run at once: consumers x prefetch.
fn slots(registry: &ConsumerGroupRegistry) -> usize {
    let groups = registry.groups().values();
    groups
        .map(|group| group.active_consumers() * usize::from(group.config().prefetch_count()))
        .sum()
}

fn log_to_stderr() {
    let filter = Targets::new()
        .with_default(LevelFilter::WARN)
        // These two warn on every poll that cannot be acted on.
        .with_target("shove::backends::rabbitmq::autoscaler", LevelFilter::ERROR)
        .with_target("shove::backends::rabbitmq::consumer_group", LevelFilter::ERROR);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
        .with(filter)
        .init();
}
