//! Random settings, handlers and disturbances, all drawn from one seed.

use std::time::Duration;

use fastrand::Rng;
use leveret::testkit::{CallKind, MemoryBroker, Version};
use leveret::{Concurrency, Container, Layout, Prefetch};

use crate::harness::{ms, secs, sleep};

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) seed: u64,
    pub(super) version: Version,
    pub(super) quorum: bool,
    pub(super) queues: usize,
    pub(super) messages: usize,
    pub(super) round_trip: Duration,
    pub(super) layout: Layout,
    pub(super) concurrency: Concurrency,
    pub(super) prefetch: Prefetch,
    pub(super) manual: bool,
    /// How many ordering keys each queue has, if there is order per key.
    pub(super) keys: Option<usize>,
    /// The longest usual handler time, in milliseconds.
    pace: u64,
    /// The share of attempts that fail.
    failures: f64,
    /// Each comes this long after the one before.
    pub(super) steps: Vec<(Duration, Step)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Resize(Concurrency),
    Pause(Duration),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Cut,
    CloseChannels,
    Cancel,
    Outage(Duration),
    Alarm(Duration),
    Refuse(CallKind),
    CutAt(CallKind),
    Ignore(CallKind),
}

/// How an attempt ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Success,
    Error,
    Permanent,
    Panic,
}

fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).unwrap()
}

fn range(random: &mut Rng, layout: Layout) -> Concurrency {
    let min = random.usize(1..5);
    let room = if layout == Layout::Direct { 0 } else { pick(random, [0, 3, 12]) };
    (min..=min + room).into()
}

impl Scenario {
    pub(super) fn new(seed: u64, with_faults: bool) -> Self {
        let random = &mut Rng::with_seed(seed);
        let layout = pick(random, [Layout::Pooled, Layout::Pooled, Layout::Simple, Layout::Direct]);
        let is_serial = random.u8(..3) == 0;
        let pace = pick(random, [0, 2, 20, 300]);
        let step = |random: &mut Rng| match random.u8(..if with_faults { 6 } else { 2 }) {
            0 if !is_serial => Step::Resize(range(random, layout)),
            0 | 1 => Step::Pause(ms(pick(random, [0, 3, 40, 2000]))),
            _ => Step::Fault(Fault::new(random)),
        };
        Self {
            seed,
            version: pick(random, [Version::V3_10, Version::V4_2, Version::V4_3]),
            quorum: random.bool(),
            queues: random.usize(1..4),
            messages: random.usize(1..150),
            round_trip: ms(pick(random, [0, 2, 20])),
            layout,
            concurrency: if is_serial { 1.into() } else { range(random, layout) },
            prefetch: if random.bool() { Prefetch::Auto } else { random.u16(1..30).into() },
            manual: random.u8(..4) == 0,
            keys: (layout == Layout::Pooled && random.bool()).then(|| random.usize(1..8)),
            pace,
            failures: pick(random, [0.0, 0.03, 0.3]),
            steps: (0..random.u8(..8))
                .map(|_| (ms(random.u64(..40 + 8 * pace)), step(random)))
                .collect(),
        }
    }

    /// How long an attempt takes, and how it ends.
    pub(super) fn attempt(&self, number: usize, attempt: u32) -> (Duration, Ending) {
        let random =
            &mut Rng::with_seed(self.seed << 32 | (number as u64) << 8 | u64::from(attempt));
        let time = ms(random.u64(..=self.pace) * if random.u8(..30) == 0 { 20 } else { 1 });
        let failure =
            pick(random, [Ending::Error, Ending::Error, Ending::Permanent, Ending::Panic]);
        (time, if random.f64() < self.failures { failure } else { Ending::Success })
    }

    /// The most handlers that may ever run at once.
    pub(super) fn most_handlers(&self) -> usize {
        let resizes = self.steps.iter().filter_map(|(_, step)| match step {
            Step::Resize(range) => Some(range.max),
            _ => None,
        });
        let groups = if self.layout == Layout::Direct { self.queues } else { 1 };
        resizes.fold(self.concurrency.max, usize::max) * groups
    }
}

impl Fault {
    fn new(random: &mut Rng) -> Self {
        use CallKind::*;
        let call =
            pick(random, [Connect, OpenChannel, Declare, Prefetch, Subscribe, Cancel, Close]);
        let any_call = pick(random, [call, Settle, Publish]);
        let time = pick(random, [ms(30), secs(5)]);
        let faults = [
            Self::Cut,
            Self::CloseChannels,
            Self::Cancel,
            Self::Outage(time),
            Self::Alarm(time),
            Self::Refuse(any_call),
            Self::CutAt(any_call),
            Self::Ignore(call),
        ];
        pick(random, faults)
    }
}

impl Step {
    pub(super) async fn take(self, container: &Container, memory: &MemoryBroker, queue: &str) {
        match self {
            Self::Resize(range) => container.set_concurrency(range).unwrap(),
            Self::Pause(time) => {
                container.pause();
                sleep(time).await;
                container.resume();
            }
            Self::Fault(Fault::Cut) => memory.cut_connections(),
            Self::Fault(Fault::CloseChannels) => memory.close_channels(),
            Self::Fault(Fault::Cancel) => memory.cancel_consumers(queue),
            Self::Fault(Fault::Outage(time)) => {
                memory.stop();
                sleep(time).await;
                memory.start();
            }
            Self::Fault(Fault::Alarm(time)) => {
                memory.withhold_confirms();
                sleep(time).await;
                memory.release_confirms();
            }
            Self::Fault(Fault::Refuse(call)) => memory.fail_next(call, 1),
            Self::Fault(Fault::CutAt(call)) => memory.cut_at_next(call, 1),
            Self::Fault(Fault::Ignore(call)) => memory.ignore_next(call, 1),
        }
    }
}
