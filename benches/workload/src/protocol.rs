//! The messages between the harness and a contender.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What a contender is to do.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Job {
    /// The broker.
    pub url: String,
    /// The authority to trust, if the URL is `amqps://`.
    pub ca_file: Option<PathBuf>,
    /// The broker's HTTP API, which shove's autoscaler polls.
    pub management_url: String,
    /// The port of the stream protocol, if the queue is a stream.
    pub stream_port: Option<u16>,
    /// The queue to consume, which exists.
    pub queue: String,
    /// That queue and any others to consume with it.
    pub queues: Vec<String>,
    /// Where to publish.
    pub output_queue: String,
    /// Where to park.
    pub parking_queue: String,
    /// A queue to drain before the start, for a contender that has a JIT compiler to warm.
    pub warmup_queue: String,
    /// How many messages that queue holds.
    pub warmup_messages: u64,
    /// How many messages complete the job.
    pub messages: u64,
    /// The least concurrency.
    pub min: u16,
    /// The greatest concurrency.
    pub max: u16,
    /// What the handler does.
    pub work: Work,
    /// What the container does besides calling the handler.
    pub feature: Feature,
    /// Departures from the contender's defaults.
    pub tuning: Tuning,
}

impl Job {
    /// The least and greatest number of consumers, after tuning.
    pub fn consumers(&self) -> (u16, u16) {
        self.tuning.consumers.map_or((self.min, self.max), |fixed| (fixed, fixed))
    }
}

/// What a handler does with the cost of a [`Task`].
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Work {
    /// Nothing.
    None,
    /// Waits for that long.
    Sleep,
    /// Uses that much CPU time.
    Cpu,
    /// Calls a downstream that slows down once more calls are inside it than its knee.
    Knee {
        /// Each holds for an equal share of the messages.
        knees: Vec<u16>,
    },
}

/// The one thing that a job turns on.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    /// Nothing.
    Plain,
    /// The handler takes a hundred messages at once, or [`Tuning::batch_size`].
    Batch,
    /// The handler publishes a copy of the body, which commits with the ack.
    Transacted,
    /// The handler replies with a copy of the body.
    Reply,
    /// Each handler has a channel that reads one queue.
    Direct,
    /// Each handler has a channel that reads all the queues.
    Simple,
    /// The body is decoded from JSON.
    Json,
    /// The body is unpacked.
    Gzip,
    /// The handler acks.
    ManualAck,
    /// A message is settled before it is handled.
    NoAck,
    /// Messages are kept in order within each of this many keys.
    Ordered(u64),
    /// Every other message fails for good, and is parked.
    Parking,
    /// Every other message fails once, and is tried again.
    Retrying,
    /// Each queue has a container of its own.
    Containers,
    /// The connection is in TLS.
    Tls,
    /// Metrics and traces are recorded.
    Observed,
}

/// Whatever is unset keeps the contender's default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Tuning {
    /// A fixed number of consumers instead of the range.
    pub consumers: Option<u16>,
    /// For shove, this is also the number of handlers that each consumer runs at once.
    pub prefetch: Option<u16>,
    /// Scales up as fast as the settings allow.
    pub eager: bool,
    /// Spring: the direct container instead of the simple one.
    pub direct: bool,
    /// Messages per ack in Spring, or per batch.
    pub batch_size: Option<u16>,
    /// Spring: the time between attempts to reconnect.
    pub recovery_interval_ms: Option<u32>,
    /// Spring: virtual threads, if the JDK has them.
    pub virtual_threads: bool,
}

/// What a contender reports.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    /// It is about to connect. Time and CPU count from here.
    Start,
    /// Sent ten times a second.
    Tick {
        /// Messages handled so far.
        done: u64,
        /// How many handlers may run at once.
        concurrency: usize,
    },
    /// It has handled the job's last message.
    Done {
        /// The 99th percentile of the time from [`Task::due`] to the start of the handler.
        wait_p99_ms: Option<f64>,
        /// The median of that time.
        wait_p50_us: Option<f64>,
    },
}

/// The body of a message: two big-endian counts of microseconds, then padding. An empty body
/// is a task that costs nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Task {
    /// How much work it is.
    pub cost: Duration,
    /// When it was meant to be sent, unless it is part of a backlog.
    pub due: Option<SystemTime>,
}

impl Task {
    /// The size of a body.
    pub const BYTES: usize = 256;

    /// Makes the body.
    pub fn encode(self) -> Vec<u8> {
        let due = self.due.and_then(|due| due.duration_since(SystemTime::UNIX_EPOCH).ok());
        let mut body = Vec::with_capacity(Self::BYTES);
        for time in [self.cost, due.unwrap_or_default()] {
            body.extend((time.as_micros() as u64).to_be_bytes());
        }
        body.resize(Self::BYTES, 0);
        body
    }

    pub(crate) fn decode(body: &[u8]) -> Self {
        let (fields, _) = body.as_chunks();
        let field = |at: usize| fields.get(at).copied().map_or(0, u64::from_be_bytes);
        let [cost, due] = [0, 1].map(|at| Duration::from_micros(field(at)));
        Self { cost, due: (!due.is_zero()).then(|| SystemTime::UNIX_EPOCH + due) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_survives_encoding() {
        for due in [None, Some(SystemTime::UNIX_EPOCH + Duration::from_micros(1 << 50))] {
            let task = Task { cost: Duration::from_micros(500), due };
            assert_eq!(Task::decode(&task.encode()), task);
        }
    }
}
