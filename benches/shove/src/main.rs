//! Benchmark contender: drains a queue with a shove consumer group.
//!
//! `shove-peer bench <json>` reports on stdout, one JSON event per line, and
//! runs until stdin closes.

mod job;
mod workload;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use amq_protocol_uri::AMQPUri;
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

use job::Job;
use workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TICK: Duration = Duration::from_millis(100);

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
    type Context = Arc<Workload>;

    async fn handle(&self, body: Vec<u8>, _: MessageMetadata, workload: &Arc<Workload>) -> Outcome {
        workload.handle(&body).await;
        Outcome::Ack
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let result = match args.as_slice() {
        [command, json] if command == "bench" => bench(json).await,
        _ => Err("usage: shove-peer bench <json>".into()),
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn bench(json: &str) -> Result<()> {
    let job = Job::parse(json)?;
    log_to_stderr();
    TOPOLOGY.get_or_init(|| TopologyBuilder::new(&job.queue).build());
    let workload = Arc::new(Workload::new(&job));

    println!(r#"{{"event":"start"}}"#);
    let client = RabbitMqClient::connect(&RabbitMqConfig::new(&job.url)).await?;
    let registry = Arc::new(Mutex::new(start_group(&job, &client, &workload).await?));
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
    thread::spawn({
        let registry = registry.clone();
        move || tick(&workload, &registry)
    });

    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    client.shutdown_token().cancel();
    registry.lock().await.shutdown_all().await;
    client.shutdown().await;
    Ok(())
}

/// Builds the group by hand. `Broker::consumer_group` runs the same code, but it
/// hides the consumer count and redeclares the queue without arguments, which a
/// quorum queue refuses.
async fn start_group(
    job: &Job,
    client: &RabbitMqClient,
    workload: &Arc<Workload>,
) -> Result<ConsumerGroupRegistry> {
    let (min, max) = job.consumers();
    let mut config = RabbitMqConsumerGroupConfig::new(min..=max).with_concurrent_processing(true);
    if let Some(prefetch) = job.tuning.prefetch {
        config = config.with_prefetch_count(prefetch.get());
    }
    let group = RabbitMqConsumerGroup::new::<Jobs, _>(
        &job.queue,
        &job.queue,
        config,
        client.clone(),
        client.shutdown_token().child_token(),
        || Handler,
        workload.clone(),
    )
    .await?;

    let mut registry = ConsumerGroupRegistry::new(client.clone());
    registry.groups_mut().insert(job.queue.clone(), group);
    registry.start_all();
    Ok(registry)
}

fn management(job: &Job) -> Result<ManagementConfig> {
    let url = job.management_url.as_ref();
    let url = url.ok_or("autoscaling needs management_url")?;
    let amqp: AMQPUri = job.url.parse()?;
    let login = amqp.authority.userinfo;
    Ok(ManagementConfig::new(url, login.username, login.password).with_vhost(amqp.vhost))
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

/// Reports progress for ever. Concurrency is handler slots: consumers x prefetch.
fn tick(workload: &Workload, registry: &Mutex<ConsumerGroupRegistry>) {
    let mut next = Instant::now();
    loop {
        next += TICK;
        thread::sleep(next.saturating_duration_since(Instant::now()));
        let slots: usize = registry
            .blocking_lock()
            .groups()
            .values()
            .map(|group| group.active_consumers() * usize::from(group.config().prefetch_count()))
            .sum();
        let done = workload.done();
        println!(r#"{{"event":"tick","done":{done},"concurrency":{slots}}}"#);
    }
}

fn log_to_stderr() {
    let filter = Targets::new()
        .with_default(LevelFilter::WARN)
        // These two warn on every poll that cannot be acted on.
        .with_target("shove::backends::rabbitmq::autoscaler", LevelFilter::ERROR)
        .with_target(
            "shove::backends::rabbitmq::consumer_group",
            LevelFilter::ERROR,
        );
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
        .with(filter)
        .init();
}
