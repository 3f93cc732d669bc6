//! The phases of a run: a rolling restart, the faults, the search for leaks and the scaling figure.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use leveret_rig::Node;

use crate::audit::Audit;
use crate::fault::{self, Fault};
use crate::fleet::Worker;
use crate::ledger::SharedLedger;
use crate::options::Options;
use crate::traffic::{Flow, Traffic};

pub(crate) const WORKERS: usize = 4;
/// The first workers, one for each client, are never killed, so that their leaks add up.
pub(crate) const VETERANS: usize = 2;
/// Outlasts the 3 minutes after which RabbitMQ resends a dead letter that has no confirm.
const PATIENCE: Duration = Duration::from_secs(240);

pub(crate) struct Stage<'a> {
    pub(crate) options: &'a Options,
    pub(crate) ledger: SharedLedger,
    pub(crate) faults: Vec<Fault>,
    pub(crate) workers: Vec<Worker>,
    pub(crate) traffic: Traffic,
    // Last, so that it outlives its clients.
    pub(crate) nodes: Vec<Node>,
}

pub(crate) fn run(options: &Options) -> Result<Audit> {
    let began = Instant::now();
    eprintln!("seed {}: starting {} RabbitMQ nodes", options.seed, options.nodes);
    let nodes = Node::builder().start_cluster(options.nodes.into())?;
    let ledger = SharedLedger::default();
    let traffic = Traffic::start(&nodes, &ledger, options.rate())?;
    let mut stage = Stage { options, ledger, faults: vec![], workers: vec![], traffic, nodes };

    let mut audit = Audit::new(!options.smoke);
    if let Err(error) = stage.play(&mut audit) {
        audit.require(false, format!("the run ended early: {error:#}"));
    }
    audit.examine(&stage.ledger.lock(), &stage.faults, options.ack_window());
    eprintln!("seed {}: done in {:.0?}", options.seed, began.elapsed());
    Ok(audit)
}

impl Stage<'_> {
    fn play(&mut self, audit: &mut Audit) -> Result<()> {
        let (options, flag) = (self.options, self.options.sabotage.then_some("--sabotage"));
        for id in 0..WORKERS {
            self.workers.push(Worker::hire(id, flag, &self.nodes, &self.ledger)?);
        }
        let mut baseline = self.baseline()?;

        if options.sabotage {
            // Such workers cannot even restart, so this is as far as they should get.
            self.traffic.set(Flow::WithoutCopies);
            self.wait("messages", || self.ledger.lock().confirmed >= 3000)?;
            self.drain()?;
        }

        eprintln!("restarting the workers one by one");
        self.roll()?;
        audit.examine_rolling_restart(&self.ledger.lock());

        let mut random = Rng::with_seed(options.seed);
        let schedule = fault::schedule(options.faults(), &mut random);
        let (began, gap) = (Instant::now(), options.duration() / schedule.len() as u32);
        self.traffic.set(Flow::Everything);
        for (index, kind) in schedule.iter().enumerate() {
            let due = gap * index as u32 + gap.mul_f64(random.f64());
            sleep(due.saturating_sub(began.elapsed()).max(Duration::from_millis(100)));
            self.strike(*kind, &mut random)?;
            if index == schedule.len() / 4 {
                self.note_memory(&mut baseline);
            }
        }
        self.wait("the last messages", || self.ledger.lock().confirmed >= options.messages())?;
        self.drain()?;

        eprintln!("looking for leaks");
        self.check_leaks(&baseline, audit)?;
        self.workers.iter_mut().try_for_each(Worker::stop)?;

        eprintln!("measuring one worker against three");
        let [one, three] = self.measure_scaling()?;
        let text = format!("three workers do {three:.0} jobs a second and one does {one:.0}");
        audit.expect(three >= 2.7 * one, format!("{text}: {:.2}x, at least 2.7x", three / one));
        Ok(())
    }

    fn roll(&mut self) -> Result<()> {
        // A stop does not wait long for a copy, so on a busy machine one could be made twice.
        self.traffic.set(if self.options.smoke { Flow::WithoutCopies } else { Flow::Everything });
        for id in (0..WORKERS).cycle().take(if self.options.smoke { 1 } else { 5 } * WORKERS) {
            self.await_consumption()?;
            sleep(Duration::from_millis(200));
            self.workers[id].stop()?;
            self.workers[id].start()?;
        }
        self.await_consumption()?;
        self.drain()
    }

    /// Says how long it took until every worker had handled a message that is not sent yet.
    pub(crate) fn await_consumption(&self) -> Result<Duration> {
        let (began, mark) = (Instant::now(), Some(self.ledger.lock().next));
        let is_idle = |id: &usize| self.ledger.lock().vitals(*id).newest < mark;
        while let Some(id) = (0..WORKERS).find(is_idle) {
            ensure!(began.elapsed() < PATIENCE, "worker {id} does not consume");
            sleep(Duration::from_millis(5));
        }
        Ok(began.elapsed())
    }

    /// Stops the producer, and waits until all that it sent is accounted for.
    pub(crate) fn drain(&self) -> Result<()> {
        self.traffic.set(Flow::Nothing);
        let patience = if self.options.sabotage { Duration::from_secs(5) } else { PATIENCE };
        self.wait_for(patience, "confirmed messages", || self.ledger.lock().outstanding.is_empty())
    }

    pub(crate) fn wait(&self, what: &str, is_done: impl Fn() -> bool) -> Result<()> {
        self.wait_for(PATIENCE, what, is_done)
    }

    /// Waits for as long as messages are being finished, and then for `patience`.
    fn wait_for(&self, patience: Duration, what: &str, is_done: impl Fn() -> bool) -> Result<()> {
        let (mut since, mut finished) = (Instant::now(), 0);
        while !is_done() {
            let now = self.ledger.lock().finished;
            if std::mem::replace(&mut finished, now) != now {
                since = Instant::now();
            }
            ensure!(since.elapsed() < patience, "waited in vain for {what}");
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}
