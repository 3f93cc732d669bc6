//! A running contender, watched from outside.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use leveret_workload::Event;
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::measure::{Point, Trace};
use crate::scenario::LIMIT;

/// An event, stamped with the time and the contender's CPU time as it arrived.
type Report = (Event, Instant, Duration);

/// Killed on drop.
pub(crate) struct Process {
    child: Child,
    reports: Receiver<Result<Report>>,
    messages: u64,
    pub(crate) start: Instant,
    start_cpu: Duration,
    trace: Trace,
}

impl Process {
    /// Returns once the contender has reported its start.
    pub(crate) fn spawn(mut command: Command, messages: u64) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let (id, output) = (child.id(), child.stdout.take().expect("it is piped"));
        let (sender, reports) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().try_for_each(|line| sender.send(stamp(id, line)))
        });

        let (start, start_cpu, trace) = (Instant::now(), Duration::ZERO, Trace::default());
        let mut process = Self { child, reports, messages, start, start_cpu, trace };
        match process.receive(start + LIMIT)? {
            Some((Event::Start, at, cpu)) => (process.start, process.start_cpu) = (at, cpu),
            _ => bail!("it did not report its start"),
        }
        Ok(process)
    }

    /// Follows it until it has handled `messages`. Returns false if the deadline came first.
    pub(crate) fn follow(&mut self, messages: u64, deadline: Instant) -> Result<bool> {
        // A tick may count the last message just before the event that ends the job.
        let last = messages == self.messages;
        while !self.trace.finished && (last || self.trace.last().done < messages) {
            match self.receive(deadline)? {
                Some(report) => self.record(report),
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Takes all that it has reported.
    pub(crate) fn trace(&mut self) -> Result<Trace> {
        self.follow(self.messages, Instant::now())?;
        self.trace.peak_bytes = peak_bytes(self.child.id())?;
        Ok(std::mem::take(&mut self.trace))
    }

    fn receive(&self, deadline: Instant) -> Result<Option<Report>> {
        match self.reports.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(report) => report.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => bail!("it exited early"),
        }
    }

    fn record(&mut self, (event, at, cpu): Report) {
        let (done, concurrency) = match event {
            Event::Start => return,
            Event::Tick { done, concurrency } => (done, concurrency),
            Event::Done { wait_p99_ms, wait_p50_us } => {
                self.trace.wait_p50_us = wait_p50_us;
                (self.trace.finished, self.trace.wait_p99_ms) = (true, wait_p99_ms);
                (self.messages, self.trace.last().concurrency)
            }
        };
        let (at, cpu) = (at - self.start, cpu - self.start_cpu);
        self.trace.points.push(Point { at, cpu, done, concurrency });
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn stamp(id: u32, line: std::io::Result<String>) -> Result<Report> {
    let (line, at, cpu) = (line?, Instant::now(), cpu_time(id)?);
    Ok((serde_json::from_str(&line).with_context(|| format!("it printed `{line}`"))?, at, cpu))
}

/// User and system time of all threads, past ones included. `/proc` has this only to 10 ms.
pub(crate) fn cpu_time(id: u32) -> Result<Duration> {
    Ok(ClockId::pid_cpu_clock_id(Pid::from_raw(id.cast_signed()))?.now()?.into())
}

fn peak_bytes(id: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("/proc has no peak memory for it")?.trim().parse::<u64>()? * 1024)
}
