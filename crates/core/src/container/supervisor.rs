//! The task that owns a container: it starts consumers, applies the scaler and enforces the stop.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::engine::{Engine, Report};
use super::feed::Feeder;
use super::roster::{Member, Roster};
use super::work::Crew;
use super::{Event, monitor};
use crate::backend::{BackendError, ErrorKind};
use crate::error::panic_text;
use crate::scaler::{Limits, Load, Round, Scale, Scaler};
use crate::telemetry::set_gauges;
use crate::{Broker, Error, Layout, Result, Status};

/// The gaps between samples, in milliseconds. They vary, or jobs of even length could fall in step
/// with them and always be seen just as they end.
const SAMPLE_GAPS: [u64; 5] = [10, 11, 8, 12, 9];

pub(super) struct Supervisor {
    engine: Arc<Engine>,
    roster: Arc<Roster>,
    scaler: Box<dyn Scaler>,
    reports: mpsc::UnboundedReceiver<Report>,
    feeders: JoinSet<(usize, Result<()>)>,
    next_id: usize,
}

impl Supervisor {
    pub(super) fn new(
        engine: Arc<Engine>,
        roster: Arc<Roster>,
        scaler: Box<dyn Scaler>,
        reports: mpsc::UnboundedReceiver<Report>,
    ) -> Self {
        Self { engine, roster, scaler, reports, feeders: JoinSet::new(), next_id: 0 }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let stop = self.engine.stop.clone();
        let ran = stop.run_until_cancelled(async {
            self.start().await?;
            let (engine, roster) = (self.engine.clone(), self.roster.clone());
            tokio::select! {
                failed = self.supervise() => failed,
                never = monitor::run(&engine, &roster) => never,
            }
        });
        let ran = match AssertUnwindSafe(ran).catch_unwind().await {
            Ok(ran) => ran.unwrap_or(Ok(())),
            Err(payload) => Err(Error::Panicked(panic_text(&*payload).into())),
        };
        let result = ran.and(self.shut_down().await);
        self.engine.board.stopped(result.as_ref().err().map(Error::to_string).as_ref());
        set_gauges(&self.engine.name, &Status::default());
        self.engine.emit(Event::Stopped);
        result
    }

    async fn start(&mut self) -> Result<()> {
        self.staff();
        let mut waiting: HashSet<usize> = (0..self.next_id).collect();
        let limit = self.engine.settings.start_timeout;
        let silence = BackendError::new(ErrorKind::TimedOut, format!("no answer within {limit:?}"));
        let mut last_fault = Error::broker("start consuming", silence);
        let mut expired = std::pin::pin!(sleep(limit));
        while !waiting.is_empty() {
            tokio::select! {
                Some(report) = self.reports.recv() => match report {
                    Report::Ready(consumer) => _ = waiting.remove(&consumer),
                    Report::Fatal(fault) => return Err(fault),
                    Report::Failed(fault) => last_fault = fault,
                    Report::Round { consumer, busy } => self.count_round(consumer, busy),
                },
                () = &mut expired => return Err(last_fault),
            }
        }
        self.engine.emit(Event::Started);
        self.engine.started.cancel();
        Ok(())
    }

    async fn supervise(&mut self) -> Result<()> {
        let engine = self.engine.clone();
        let mut plan = engine.plan.subscribe();
        plan.mark_changed();
        let mut next_sample = Some(Instant::now());
        let mut gaps = SAMPLE_GAPS.into_iter().cycle().map(Duration::from_millis);
        loop {
            let Limits { min, max, .. } = self.limits();
            let scales = min < max && engine.receive_timeout.is_none();
            tokio::select! {
                _ = plan.changed() => {
                    self.scale(Scale { to: self.limits().current, reason: "the range changed" }, None);
                    next_sample = Some(Instant::now());
                }
                Some(report) = self.reports.recv() => match report {
                    Report::Round { consumer, busy } => self.count_round(consumer, busy),
                    Report::Fatal(fault) => return Err(fault),
                    Report::Ready(_) | Report::Failed(_) => {}
                },
                Some(ended) = self.feeders.join_next() => {
                    let (consumer, _) = ended.map_err(|error| Error::Panicked(error.to_string()))?;
                    self.roster.remove(consumer);
                    self.staff();
                }
                () = engine.activity.notified(), if scales && next_sample.is_none() => {
                    next_sample = Some(Instant::now() + gaps.next().unwrap_or_default());
                }
                () = sleep_until(next_sample.unwrap_or_else(Instant::now)), if scales && next_sample.is_some() => {
                    next_sample = gaps.next().filter(|_| self.sample()).map(|gap| Instant::now() + gap);
                }
            }
        }
    }

    fn limits(&self) -> Limits {
        let range = self.engine.plan.borrow().concurrency;
        Limits { current: self.roster.concurrency.load(Relaxed), min: range.min, max: range.max }
    }

    /// Shows the scaler the load, and says whether there is reason to look again.
    fn sample(&mut self) -> bool {
        let mut load = Load::new(Instant::now(), self.limits());
        load.throttled = self.engine.gate.is_throttling();
        self.roster.measure(&mut load);
        if self.engine.plan.borrow().paused {
            load.waiting = 0;
        }
        if let Some(scale) = self.scaler.on_load(&load) {
            self.scale(scale, None);
        }
        load.limits.current > load.limits.min
            || load.running + load.waiting > 0
            || load.succeeded.count() > 0
    }

    fn count_round(&mut self, consumer: usize, busy: bool) {
        if self.roster.members().iter().any(|m| m.crew.id == consumer && !m.is_retiring()) {
            let round = Round::new(Instant::now(), self.limits(), consumer, busy);
            if let Some(scale) = self.scaler.on_round(&round) {
                self.scale(scale, Some(consumer));
            }
        }
    }

    /// If this lowers the concurrency, `volunteer` is the first to retire.
    fn scale(&mut self, Scale { to, reason }: Scale, volunteer: Option<usize>) {
        let Limits { current: from, min, max } = self.limits();
        let to = to.clamp(min, max);
        if to != from {
            self.roster.concurrency.store(to, Relaxed);
            self.engine.emit(Event::Scaled { from, to, reason });
        }
        if let Some(member) =
            self.roster.members().iter().find(|m| Some(m.crew.id) == volunteer && to < from)
        {
            member.end.cancel();
        }
        self.staff();
    }

    /// Makes the consumers and their slots match the concurrency. Layouts differ only here.
    fn staff(&mut self) {
        let Limits { current, max, .. } = self.limits();
        let queues = self.engine.plan.borrow().queues.clone();
        let (groups, size, most, slots) = match self.engine.settings.layout() {
            Layout::Pooled => (vec![None], 1, 1, current),
            Layout::Simple => (vec![None], current, max, 1),
            Layout::Direct => (queues.iter().cloned().map(Some).collect(), current, max, 1),
        };
        let roster = self.roster.clone();
        let mut members = roster.members();
        members
            .iter()
            .filter(|m| groups.binary_search(&m.only).is_err())
            .for_each(|m| m.end.cancel());
        for only in groups {
            let group = || members.iter().filter(|member| member.only == only);
            let active = || group().filter(|member| !member.is_retiring());
            active().skip(size).for_each(|member| member.end.cancel());
            // One that is retiring may still run a handler, so it counts toward the maximum.
            let vacancies = (size - active().count()).min(most.saturating_sub(group().count()));
            for _ in 0..vacancies {
                members.push(self.hire(only.clone(), slots));
            }
        }
        members.iter().for_each(|member| member.crew.set_slots(slots));
    }

    fn hire(&mut self, only: Option<Arc<str>>, slots: usize) -> Member {
        let id = self.next_id;
        self.next_id += 1;
        let crew = Crew::new(id, self.engine.clone());
        crew.set_slots(slots);
        let end: CancellationToken = self.engine.stop.child_token();
        let feeder = Feeder::new(crew.clone(), only.clone(), end.clone());
        self.feeders.spawn(async move { (id, feeder.run().await) });
        Member { crew, only, end }
    }

    async fn shut_down(&mut self) -> Result<()> {
        self.roster.begin_stop(&self.engine);
        let (limit, force) =
            (self.engine.settings.shutdown_timeout, self.engine.settings.shutdown.force);
        // The last part of the time is for getting the acks of finished work to the broker.
        let closing = if force { (limit / 10).min(Duration::from_secs(1)) } else { Duration::ZERO };
        let began = Instant::now();
        let result = match timeout(limit - closing, self.join_feeders()).await {
            Ok(result) => result,
            Err(_) => {
                let abandoned = self.roster.members().iter().map(|m| m.crew.unfinished()).sum();
                self.roster.halt();
                if force {
                    self.engine.abort.cancel();
                    timeout(closing, self.join_feeders()).await.ok();
                    self.feeders.shutdown().await;
                }
                self.feeders.detach_all();
                Err(Error::StopTimedOut { timeout: limit, abandoned })
            }
        };
        let left = limit.saturating_sub(began.elapsed()).min(Duration::from_secs(1));
        let brokers = self.engine.apart.get().into_iter().chain([&self.engine.broker]);
        timeout(left, join_all(brokers.map(Broker::close_idle))).await.ok();
        result
    }

    async fn join_feeders(&mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(ended) = self.feeders.join_next().await {
            match ended {
                Ok((consumer, closed)) => {
                    self.roster.remove(consumer);
                    result = result.and(closed);
                }
                Err(error) => result = Err(Error::Panicked(error.to_string())),
            }
        }
        result
    }
}
