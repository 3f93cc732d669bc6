//! Puts one contender through one scenario, once.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use leveret_rig::{Certificates, Node, Plugin, Proxy};
use leveret_workload::{Feature, Job, Task, Work};

use crate::contender::{Contender, Program};
use crate::feeder::Feeder;
use crate::launcher;
use crate::measure::Trace;
use crate::payload::Payload;
use crate::process::{self, Process};
use crate::scenario::{Entry, Fault, LIMIT, Queue, Scenario, Spread, Stream, Tasks};

const WARMUP_QUEUE: &str = "warmup";
/// Before a fault or a stream: time for the last acks to arrive and all consumers to subscribe.
const PAUSE: Duration = Duration::from_secs(1);
/// About how long Spring takes to get to its warm-up.
const JVM_START: Duration = Duration::from_secs(1);
/// The time between Spring's attempts to reconnect. Outages differ in length by fractions of it,
/// or the result would hang on where in that period the broker happens to come back.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

/// The broker that all runs share.
pub(crate) struct Track {
    node: Node,
    certificates: Certificates,
    smoke: bool,
}

impl Track {
    pub(crate) fn open(smoke: bool) -> Result<Self> {
        let certificates = Certificates::new()?;
        let node = Node::builder()
            .tls(&certificates)
            // shove's autoscaler reads queue depths from the management API.
            .plugin(Plugin::Management)
            .plugin(Plugin::Stream)
            .config("collect_statistics_interval = 1000")
            // Spring needs a channel for each consumer.
            .config("channel_max = 20000")
            .start()?;
        Ok(Self { node, certificates, smoke })
    }

    pub(crate) fn version(&self) -> Result<String> {
        Ok(self.node.ctl(&["eval", "rabbit_misc:version()."])?.trim().replace('"', ""))
    }

    /// Deletes what the scenario's last run left behind.
    pub(crate) async fn clear(&mut self, scenario: &Scenario) -> Result<()> {
        self.node.start()?; // A failed run may have left it stopped.
        let feeder = Feeder::connect(&self.node.url()).await?;
        let others = [scenario.parking_queue(), scenario.output_queue(), WARMUP_QUEUE.into()];
        for queue in scenario.queues().iter().chain(&others) {
            feeder.delete(queue).await?;
        }
        feeder.close().await
    }

    pub(crate) async fn run(
        &mut self,
        scenario: &Scenario,
        entry: &Entry,
        round: u32,
    ) -> Result<Trace> {
        let proxy = Proxy::start(self.node.address())?;
        proxy.delay(scenario.round_trip);
        let proxied = !scenario.round_trip.is_zero() || matches!(scenario.fault, Some(Fault::Cut));
        let queues = scenario.queues();
        let is_secure = scenario.feature == Feature::Tls;
        let job = Job {
            url: match proxied {
                true => proxy.url(),
                false if is_secure => {
                    format!("amqps://guest:guest@{}/%2f", self.node.tls_address())
                }
                false => self.node.url(),
            },
            ca_file: is_secure.then(|| self.certificates.path("ca")),
            management_url: self.node.management_url(),
            stream_port: (scenario.queue == Queue::Stream)
                .then(|| self.node.stream_address().port()),
            queue: queues[0].clone(),
            queues,
            output_queue: scenario.output_queue(),
            parking_queue: scenario.parking_queue(),
            warmup_queue: WARMUP_QUEUE.into(),
            warmup_messages: warmup_messages(scenario, entry),
            messages: scenario.messages(),
            min: *scenario.range.start(),
            max: *scenario.range.end(),
            work: scenario.work.clone(),
            feature: scenario.feature,
            tuning: entry.tuning.clone(),
        };
        let mut feeder = self.prepare(scenario, &job).await?;

        if job.warmup_messages > 0 && entry.contender.program() != Program::Spring {
            warm_up(&job)?;
        }
        let mut process = Process::spawn(launcher::command(entry.contender, &job)?, job.messages)?;
        let deadline = process.start + entry.cut_off;
        let mut stream_start = None;
        if process.follow(scenario.backlog.count, deadline)?
            && let Some(stream) = scenario.stream
        {
            while feeder.counts(&job.queue).await?.consumers == 0 && Instant::now() < deadline {
                process.follow(job.messages, Instant::now() + Duration::from_millis(20))?;
            }
            thread::sleep(PAUSE);
            match scenario.fault {
                None => {}
                Some(Fault::Cut) => proxy.cut(),
                Some(Fault::Restart) => {
                    self.node.stop()?;
                    thread::sleep(RETRY_PERIOD * round / entry.runs);
                    self.node.start()?;
                }
            }
            stream_start = Some(process.start.elapsed());
            if let Some(Fault::Restart) = scenario.fault {
                feeder = Feeder::connect(&self.node.url()).await?;
            }
            send(&feeder, &job.queue, stream, deadline).await?;
            process.follow(job.messages, deadline)?;
        }
        let trace = Trace { round, stream_start, ..process.trace()? };
        // The clock stops with the last handler, but what that sent must still arrive.
        if let Some((queue, count)) = scenario.output().filter(|_| trace.finished) {
            feeder.wait_for(&queue, count).await?;
        }
        feeder.close().await?;
        Ok(trace)
    }

    async fn prepare(&mut self, scenario: &Scenario, job: &Job) -> Result<Feeder> {
        let count = match scenario.queue {
            Queue::Deep(factor) => scenario.backlog.count * factor,
            Queue::Many(queues) => scenario.backlog.count / queues,
            Queue::InMemory | Queue::Stream => 0,
            Queue::Classic | Queue::Quorum => {
                self.clear(scenario).await?;
                scenario.backlog.count
            }
        };
        let feeder = Feeder::connect(&self.node.url()).await?;
        feeder.declare(&job.output_queue, Queue::Classic).await?;
        // As on any start but the first. Making it takes the broker a good part of a short run.
        feeder.declare(&job.parking_queue, Queue::Quorum).await?;
        let payload = |reply_to| Payload::new(scenario.shape, scenario.feature, reply_to);
        let backlog = Tasks { count, ..scenario.backlog };
        if scenario.queue == Queue::Stream {
            crate::stream::fill(scenario, job).await?;
        } else {
            feeder.fill(&job.queues, scenario.queue, backlog, &payload(&job.output_queue)?).await?;
        }
        let warmup =
            Tasks { count: job.warmup_messages, cost: Duration::ZERO, spread: Spread::Even };
        feeder.fill(&[WARMUP_QUEUE.into()], Queue::Classic, warmup, &payload("nowhere")?).await?;
        if !self.smoke {
            self.wait_until_idle()?;
        }
        Ok(feeder)
    }

    /// Gives the broker a few seconds at most to finish its writing and clearing up.
    fn wait_until_idle(&self) -> Result<()> {
        const SAMPLE: Duration = Duration::from_millis(100);
        let id = self.node.process_id().context("the broker is down")?;
        for _ in 0..50 {
            let before = process::cpu_time(id)?;
            thread::sleep(SAMPLE);
            if process::cpu_time(id)? - before < SAMPLE / 5 {
                break;
            }
        }
        Ok(())
    }
}

/// The JIT compiler matters most where the handler does nothing.
fn warmup_messages(scenario: &Scenario, entry: &Entry) -> u64 {
    let enough = match (&scenario.work, scenario.feature) {
        (Work::None, Feature::Plain) => 50_000,
        (Work::None, _) => 20_000,
        _ => 5000,
    };
    let warms = scenario.warms_broker || entry.contender.program() == Program::Spring;
    if warms { scenario.messages().min(enough) } else { 0 }
}

/// Does to the broker what Spring's warm-up does, with a process that is not the contender.
fn warm_up(job: &Job) -> Result<()> {
    let (queue, messages) = (job.warmup_queue.clone(), job.warmup_messages);
    let job = Job { queues: vec![queue.clone()], queue, messages, ..job.clone() };
    thread::sleep(JVM_START);
    let mut process = Process::spawn(launcher::command(Contender::AmqprsBatch, &job)?, messages)?;
    process.follow(messages, process.start + LIMIT).map(drop)
}

/// Sends on a fixed schedule. Waits count from that schedule, so a late send hides nothing.
async fn send(feeder: &Feeder, queue: &str, stream: Stream, deadline: Instant) -> Result<()> {
    let (start, wall_start) = (Instant::now(), SystemTime::now());
    for (index, cost) in stream.tasks.costs().enumerate() {
        let offset = Duration::from_secs_f64(index as f64 / stream.per_second);
        if start + offset > deadline {
            break;
        }
        thread::sleep(offset.saturating_sub(start.elapsed())); // tokio's timer is too coarse.
        feeder.send(queue, Task { cost, due: Some(wall_start + offset) }).await?;
    }
    Ok(())
}
