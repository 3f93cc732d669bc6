//! The simulated work and its measurements.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use hdrhistogram::Histogram;
use nix::time::ClockId;
use parking_lot::Mutex;

use crate::{Event, Job, Task, Work};

const TICK: Duration = Duration::from_millis(100);
/// Longer waits are recorded as this: one hour.
const MAX_WAIT_US: u64 = 3_600_000_000;

/// A contender's handler.
#[derive(Debug)]
pub struct Workload {
    work: Work,
    messages: u64,
    done: AtomicU64,
    inside: AtomicU64,
    waits_us: Mutex<Histogram<u64>>,
}

impl Workload {
    /// Reports the start, and has the process exit when its standard input closes.
    pub fn start(job: &Job) -> &'static Self {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0);
        });
        let workload = Box::leak(Box::new(Self {
            work: job.work.clone(),
            messages: job.messages,
            done: AtomicU64::new(0),
            inside: AtomicU64::new(0),
            waits_us: Mutex::new(Histogram::new_with_max(MAX_WAIT_US, 3).expect("valid bounds")),
        }));
        report(Event::Start);
        workload
    }

    /// Reports progress from now on, on a thread of its own.
    pub fn report_ticks(&'static self, concurrency: impl Fn() -> usize + Send + 'static) {
        let mut next = Instant::now();
        thread::spawn(move || {
            loop {
                report(Event::Tick { done: self.done.load(Relaxed), concurrency: concurrency() });
                next += TICK;
                thread::sleep(next.saturating_duration_since(Instant::now()));
            }
        });
    }

    /// Does the work that the body of a message asks for.
    pub async fn handle(&self, body: &[u8]) {
        let Task { cost, due } = Task::decode(body);
        if let Some(due) = due {
            let wait = due.elapsed().unwrap_or_default();
            self.waits_us.lock().saturating_record(wait.as_micros() as u64);
        }

        match &self.work {
            Work::None => {}
            Work::Sleep => tokio::time::sleep(cost).await,
            // Off the async workers, as tokio advises, or deliveries and acks would stall.
            Work::Cpu => tokio::task::spawn_blocking(move || compute(cost))
                .await
                .expect("compute does not panic"),
            Work::Knee { knees } => self.call_downstream(knees, cost).await,
        }

        if self.done.fetch_add(1, Relaxed) + 1 == self.messages {
            let waits = self.waits_us.lock();
            let micros = |share| (!waits.is_empty()).then(|| waits.value_at_quantile(share) as f64);
            let wait_p99_ms = micros(0.99).map(|us| us / 1000.0);
            report(Event::Done { wait_p99_ms, wait_p50_us: micros(0.5) });
        }
    }

    async fn call_downstream(&self, knees: &[u16], cost: Duration) {
        let n = (self.inside.fetch_add(1, Relaxed) + 1) as f64;
        let _leave = Leave(&self.inside);
        let phase = (self.done.load(Relaxed) * knees.len() as u64 / self.messages) as usize;
        let k = f64::from(knees[phase.min(knees.len() - 1)]);
        let slowdown = if n <= k { 1.0 } else { n / k * (1.0 + (n - k) / (2.0 * k)) };
        tokio::time::sleep(cost.mul_f64(slowdown)).await;
    }
}

/// Leaves the downstream even when a handler timeout drops the call.
struct Leave<'a>(&'a AtomicU64);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn report(event: Event) {
    println!("{}", serde_json::to_string(&event).expect("an event is plain data"));
}

/// Computes until this thread has used `cost` of CPU time.
fn compute(cost: Duration) {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("a CPU clock"));
    let end = used() + cost;
    let mut state = 1u64;
    while used() < end {
        for _ in 0..1000 {
            state = black_box(state.wrapping_mul(31).wrapping_add(7));
        }
    }
}
