//! Counts what the workers hold, to find leaks.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use leveret_rig::Proxy;

use crate::audit::Audit;
use crate::fault::{Fault, Kind};
use crate::fleet::Worker;
use crate::run::{Stage, VETERANS, WORKERS};
use crate::worker::QUEUES;

/// The broker needs time to notice a dead connection, and a worker to tidy up after one.
const TIDY_WITHIN: Duration = Duration::from_secs(60);

/// Of each worker that is never killed.
pub(crate) struct Baseline {
    tasks: Vec<usize>,
    memory: Option<Vec<u64>>,
}

impl Stage<'_> {
    /// Notes the tasks of workers that have just started, before any message.
    pub(crate) fn baseline(&self) -> Result<Baseline> {
        self.wait("the workers to start", || !self.tasks().contains(&0))?;
        Ok(Baseline { tasks: self.tasks(), memory: None })
    }

    /// Notes the workers' memory, which should have levelled off by now.
    pub(crate) fn note_memory(&self, baseline: &mut Baseline) {
        baseline.memory = self.memory();
    }

    /// Needs empty queues.
    pub(crate) fn check_leaks(&mut self, baseline: &Baseline, audit: &mut Audit) -> Result<()> {
        // The readers of the parking queues have a channel and a consumer each.
        let expected = (WORKERS + QUEUES.len(), (WORKERS + 1) * QUEUES.len());
        let seen = settled(|| self.channels_and_consumers(), |seen| *seen == expected)?;
        let text = format!("consuming channels and consumers: {seen:?}, expected {expected:?}");
        audit.require(seen == expected, text);

        let connections = || Ok(Vec::from_iter(self.workers.iter().map(Worker::open_connections)));
        let are_few = |counts: &Vec<usize>| counts.iter().all(|count| *count <= 2);
        let seen = settled(connections, are_few)?;
        audit.require(are_few(&seen), format!("connections of each worker: {seen:?}, at most 2"));

        if let Some((before, after)) = baseline.memory.as_ref().zip(self.memory()) {
            let is_flat = before.iter().zip(&after).all(|(was, is)| *is <= was + was / 4 + 2048);
            audit.expect(is_flat, format!("memory in KiB: {before:?} when warm, {after:?} now"));
        }

        // A pool of publishing channels has tasks too, so compare on new connections.
        let began = Instant::now();
        self.workers.iter().flat_map(|worker| &worker.proxies).for_each(Proxy::cut);
        sleep(Duration::from_millis(300));
        let are_few = |now: &Vec<usize>| now.iter().zip(&baseline.tasks).all(|(is, was)| is <= was);
        let reconnected = || self.workers.iter().all(|worker| worker.open_connections() > 0);
        self.wait("the workers to reconnect", reconnected)?;
        let resumed_in = began.elapsed();
        sleep(Duration::from_millis(500));
        let seen = settled(|| Ok(self.tasks()), are_few)?;
        audit
            .require(are_few(&seen), format!("tasks: {:?} at first, {seen:?} now", baseline.tasks));
        let time = began..Instant::now();
        self.faults.push(Fault { kind: Kind::Cut, victims: 0..WORKERS, time, resumed_in });
        Ok(())
    }

    fn tasks(&self) -> Vec<usize> {
        (0..VETERANS).map(|worker| self.ledger.lock().vitals(worker).tasks).collect()
    }

    fn memory(&self) -> Option<Vec<u64>> {
        self.workers[..VETERANS].iter().map(Worker::memory).collect()
    }

    /// As the broker sees them, leaving out the channels that publish.
    fn channels_and_consumers(&self) -> Result<(usize, usize)> {
        let channels = self.nodes[0].ctl(&["list_channels", "confirm", "consumer_count"])?;
        let consumers = channels.lines().filter_map(|line| line.strip_prefix("false"));
        let consumers: Vec<usize> =
            consumers.map(|count| count.trim().parse()).collect::<Result<_, _>>()?;
        Ok((consumers.len(), consumers.iter().sum()))
    }
}

/// Measures until the result is good, or time is up.
fn settled<T>(measure: impl Fn() -> Result<T>, is_good: impl Fn(&T) -> bool) -> Result<T> {
    let began = Instant::now();
    loop {
        let seen = measure()?;
        if is_good(&seen) || began.elapsed() > TIDY_WITHIN {
            return Ok(seen);
        }
        sleep(Duration::from_millis(100));
    }
}
