//! The simulated work and its measurements, independent of shove.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::job::{Job, Work};

/// A longer pause between handler starts is reported as an outage.
const GAP_US: u64 = 300_000;
/// Longer waits are recorded as this: one hour.
const MAX_WAIT_US: u64 = 3_600_000_000;

pub struct Workload {
    work: Work,
    messages: u64,
    report_gaps: bool,
    done: AtomicU64,
    inside: AtomicU64,
    last_start_us: AtomicU64,
    waits_us: Mutex<Histogram<u64>>,
}

impl Workload {
    pub fn new(job: &Job) -> Self {
        let waits_us = Histogram::new_with_max(MAX_WAIT_US, 3).expect("valid bounds");
        Self {
            work: job.work.clone(),
            messages: job.messages.get(),
            report_gaps: job.report_gaps,
            done: AtomicU64::new(0),
            inside: AtomicU64::new(0),
            last_start_us: AtomicU64::new(0),
            waits_us: Mutex::new(waits_us),
        }
    }

    pub fn done(&self) -> u64 {
        self.done.load(Relaxed)
    }

    /// Handles a body that starts with its cost and its intended send time.
    pub async fn handle(&self, body: &[u8]) {
        let cost = Duration::from_micros(read_u64(body, 0));
        let sent_us = read_u64(body, 8);
        if sent_us != 0 {
            let wait_us = unix_us().saturating_sub(sent_us);
            self.waits_us.lock().unwrap().saturating_record(wait_us);
        }
        if self.report_gaps {
            self.report_gap();
        }

        match &self.work {
            Work::None => {}
            Work::Sleep => sleep(cost).await,
            // Off the async workers, as Tokio advises, or deliveries and acks would stall.
            Work::Cpu => tokio::task::spawn_blocking(move || compute(cost))
                .await
                .expect("compute does not panic"),
            Work::Knee { knees } => self.call_downstream(knees, cost).await,
        }

        if self.done.fetch_add(1, Relaxed) + 1 == self.messages {
            self.report_done();
        }
    }

    async fn call_downstream(&self, knees: &[NonZeroU64], cost: Duration) {
        let n = (self.inside.fetch_add(1, Relaxed) + 1) as f64;
        let _leave = Leave(&self.inside);
        let phase = (self.done() * knees.len() as u64 / self.messages) as usize;
        let k = knees[phase.min(knees.len() - 1)].get() as f64;
        let slowdown = if n <= k {
            1.0
        } else {
            n / k * (1.0 + (n - k) / (2.0 * k))
        };
        sleep(cost.mul_f64(slowdown)).await;
    }

    fn report_gap(&self) {
        let now = unix_us();
        let previous = self.last_start_us.fetch_max(now, Relaxed);
        if previous != 0 && now > previous + GAP_US {
            println!(r#"{{"event":"resumed","at_us":{now}}}"#);
        }
    }

    fn report_done(&self) {
        let waits = self.waits_us.lock().unwrap();
        let p99_ms = (!waits.is_empty()).then(|| waits.value_at_quantile(0.99) as f64 / 1000.0);
        println!(
            r#"{{"event":"done","done":{},"wait_p99_ms":{}}}"#,
            self.messages,
            json!(p99_ms)
        );
    }
}

/// Leaves the downstream even when shove's handler timeout drops the call.
struct Leave<'a>(&'a AtomicU64);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

async fn sleep(time: Duration) {
    // Even a sleep of zero would wait for the timer's next millisecond.
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

/// Computes until this thread has used `cost` of CPU time.
fn compute(cost: Duration) {
    let end = thread_cpu_time() + cost;
    let mut state = 1u64;
    while thread_cpu_time() < end {
        for _ in 0..1000 {
            state = black_box(state.wrapping_mul(31).wrapping_add(7));
        }
    }
}

fn thread_cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn unix_us() -> u64 {
    let time = SystemTime::UNIX_EPOCH.elapsed();
    time.expect("the clock is past 1970").as_micros() as u64
}

fn read_u64(body: &[u8], at: usize) -> u64 {
    let bytes = body[at..].first_chunk();
    u64::from_be_bytes(*bytes.expect("a body has at least 16 bytes"))
}
