//! How much faster three worker processes are than one, on one queue of 20 ms jobs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use leveret::amqp::Queue;

use crate::fleet::Worker;
use crate::ledger::SharedLedger;
use crate::run::Stage;
use crate::traffic::numbered;
use crate::worker::JOBS;

impl Stage<'_> {
    /// Gives the jobs a second of one worker, and of three.
    pub(crate) fn measure_scaling(&self) -> Result<[f64; 2]> {
        let seconds = if self.options.smoke { 1 } else { 4 };
        let (runtime, broker) = (&self.traffic.runtime, &self.traffic.broker);
        runtime.block_on(broker.declare(Queue::quorum(JOBS)))?;
        // Twice what the workers can do while they are measured.
        let jobs = Vec::from_iter((0..1600 * seconds).map(|number| numbered(JOBS, number)));

        let (ledger, mut workers) = (SharedLedger::default(), Vec::new());
        let mut rate_of = |count: usize| -> Result<f64> {
            while workers.len() < count {
                workers.push(Worker::hire(workers.len(), Some("--jobs"), &self.nodes, &ledger)?);
            }
            self.wait("the workers to start", || ledger.lock().workers.len() == count)?;
            runtime.block_on(broker.publish_all(&jobs))?;
            // Automatic prefetch needs a moment to find its size.
            sleep(Duration::from_millis(250) * seconds as u32);
            let (began, before) = (Instant::now(), ledger.lock().attempts.len());
            sleep(Duration::from_secs(seconds as u64));
            Ok((ledger.lock().attempts.len() - before) as f64 / began.elapsed().as_secs_f64())
        };
        let rates = [rate_of(1)?, rate_of(3)?];
        drop(workers);
        runtime.block_on(broker.delete_queue(JOBS))?;
        Ok(rates)
    }
}
