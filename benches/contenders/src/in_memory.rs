//! leveret on the in-memory broker. The figures include that broker's own work and its backlog.

use std::hint::black_box;
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use leveret::Broker;
use leveret::amqp::{Publication, Queue};
use leveret::testkit::MemoryBroker;
use leveret_workload::{Feature, Job, body};
use metrics_exporter_prometheus::PrometheusBuilder;

/// Fills a queue, and consumes it.
pub async fn consume(job: &Job) -> Result<()> {
    let rabbit = MemoryBroker::new();
    rabbit.set_history(false);
    rabbit.declare(Queue::durable(&job.queue));
    let message =
        |serial| Publication::to_queue(&job.queue).body(body::numbered(Duration::ZERO, serial));
    match job.feature {
        Feature::Ordered(_) => (0..job.messages).for_each(|at| _ = rabbit.publish(message(at))),
        _ => rabbit.publish_many(message(0), job.messages as usize),
    }
    if job.feature == Feature::Observed {
        observe()?;
    }
    crate::container::consume(job, &Broker::with_backend(rabbit)).await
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
