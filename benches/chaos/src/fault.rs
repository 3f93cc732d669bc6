//! The faults, and their seeded schedule.

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use leveret_rig::Proxy;

use crate::fleet::HEARTBEAT_DEADLINE;
use crate::run::{Stage, VETERANS, WORKERS};
use crate::traffic::Flow;
use crate::worker::QUEUES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    KillWorker,
    KillNode,
    Cut,
    HalfClose,
    /// A link passes nothing for less than a heartbeat.
    Stall,
    /// A link passes nothing ever again.
    Silence,
    Alarm,
    DeleteParking,
}

/// How many of each kind come in twenty faults. The slow kinds are rare.
const DECK: [(Kind, usize); 8] = [
    (Kind::KillWorker, 4),
    (Kind::KillNode, 1),
    (Kind::Cut, 6),
    (Kind::HalfClose, 3),
    (Kind::Stall, 2),
    (Kind::Silence, 2),
    (Kind::Alarm, 1),
    (Kind::DeleteParking, 1),
];

/// Deals `count` faults from shuffled decks, or else one of each kind.
pub(crate) fn schedule(count: Option<usize>, random: &mut Rng) -> Vec<Kind> {
    let copies = |(kind, share)| vec![kind; if count.is_some() { share } else { 1 }];
    let mut deck = DECK.map(copies).concat();
    let shuffled = std::iter::repeat_with(|| {
        random.shuffle(&mut deck);
        deck.clone()
    });
    shuffled.flatten().take(count.unwrap_or(DECK.len())).collect()
}

/// A fault that has struck.
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    /// The workers that it may have cost a channel.
    pub(crate) victims: Range<usize>,
    /// Until everything worked again.
    pub(crate) time: Range<Instant>,
    /// From its end until every worker had handled a message that was sent after that.
    pub(crate) resumed_in: Duration,
}

impl Stage<'_> {
    /// Causes a fault, and waits until the workers are over it.
    pub(crate) fn strike(&mut self, kind: Kind, random: &mut Rng) -> Result<()> {
        let id = random.usize(if kind == Kind::KillWorker { VETERANS } else { 0 }..WORKERS);
        let node = random.usize(..self.nodes.len());
        let length = Duration::from_millis(random.u64(200..1000));
        let (began, worker) = (Instant::now(), &mut self.workers[id]);
        match kind {
            Kind::KillWorker => {
                worker.kill();
                worker.start()?;
            }
            Kind::KillNode => {
                self.nodes[node].kill()?;
                // With a majority left, the workers must not need this node back.
                if self.nodes.len() < 3 {
                    self.nodes[node].start()?;
                }
            }
            Kind::Cut => worker.proxies.iter().for_each(Proxy::cut),
            Kind::HalfClose => worker.proxies.iter().for_each(Proxy::half_close),
            Kind::Stall => {
                worker.proxies.iter().for_each(Proxy::stall);
                sleep(length);
                worker.proxies.iter().for_each(Proxy::resume);
            }
            Kind::Silence => worker.proxies.iter().for_each(Proxy::stall),
            Kind::Alarm => {
                self.nodes[node].ctl(&["set_vm_memory_high_watermark", "absolute", "1MB"])?;
                sleep(length);
                self.nodes[node].ctl(&["set_vm_memory_high_watermark", "0.6"])?;
            }
            Kind::DeleteParking => {
                // Whatever it holds goes with it, so the audit must have read all that first.
                self.drain()?;
                let parking = format!("{}.parked", QUEUES[id % QUEUES.len()]);
                let (runtime, broker) = (&self.traffic.runtime, &self.traffic.broker);
                runtime.block_on(broker.delete_queue(&parking))?;
                self.traffic.set(Flow::Everything);
                self.wait("the parking queue to come back", || {
                    sleep(Duration::from_millis(100));
                    matches!(runtime.block_on(broker.inspect_queue(&parking)), Ok(Some(_)))
                })?;
            }
        }
        let allowed = if kind == Kind::Silence { HEARTBEAT_DEADLINE } else { Duration::ZERO };
        let resumed_in = self.await_consumption()?.saturating_sub(allowed);
        self.workers[id].proxies.iter().for_each(Proxy::resume);
        self.nodes[node].start()?;
        let victims = match kind {
            Kind::KillNode => 0..WORKERS,
            Kind::Stall | Kind::Alarm | Kind::DeleteParking => 0..0,
            _ => id..id + 1,
        };
        eprintln!("{:>4} {kind:?}: resumed in {resumed_in:.2?}", self.faults.len() + 1);
        self.faults.push(Fault { kind, victims, time: began..Instant::now(), resumed_in });
        Ok(())
    }
}
