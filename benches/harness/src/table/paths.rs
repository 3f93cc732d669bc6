//! Short scenarios that each take one path through leveret, most of them beside a hand-written
//! loop that does the same work. They run only when named: `cargo xtask bench paths`.

use leveret_workload::Feature;

use super::entries::{BATCH_LOOP, EACH_LOOP, plain};
use super::{scenario, tasks};
use crate::contender::Contender::{self, *};
use crate::measure::Metric::{CpuUs, IdlePercent, Rate, RssMb, WaitP50Us};
use crate::payload::Shape;
use crate::scenario::{Entry, Queue, Scenario, Stream};
use crate::target::Reference::{Earlier, Peer};
use crate::target::{Subject, Target};

const LEVERET: &[Contender] = &[LeveretLapin, LeveretAmqprs];
const LOOPS: &[Contender] = &[LeveretLapin, LapinBatch, LeveretAmqprs, AmqprsBatch];
const ALL: &[Contender] = &[LeveretLapin, LapinBatch, LeveretAmqprs, AmqprsBatch, SpringDefault];

/// How many messages make a run of about a second.
const USUAL: u64 = 60_000;

pub(super) fn all() -> Vec<Scenario> {
    let with = |feature, name, about| Scenario { feature, ..path(name, about, USUAL, ALL) };
    let bodies = |bytes, base| Scenario { shape: Shape { bytes, headers: 0 }, ..base };
    let large = |bytes, base| noisy(bodies(bytes, base));
    let headers = |headers, base| Scenario { shape: Shape { headers, ..Shape::USUAL }, ..base };
    let queues = |count, base| noisy(Scenario { queue: Queue::Many(count), ..base });
    vec![
        bodies(0, path("paths-empty", "empty bodies", 3 * USUAL, ALL)),
        large(64_000, path("paths-64kb", "bodies of 64 KB", 8000, ALL)),
        large(1_600_000, path("paths-1.6mb", "bodies of 1.6 MB", 320, LOOPS)),
        tenfold(
            "paths-1.6mb",
            10.0,
            large(16_000_000, path("paths-16mb", "bodies of 16 MB", 32, ALL)),
        ),
        headers(10, path("paths-10-headers", "10 headers", 30_000, LOOPS)),
        tenfold(
            "paths-10-headers",
            10.0,
            headers(100, path("paths-100-headers", "100 headers", 15_000, ALL)),
        ),
        queues(50, path("paths-50-queues", "2,000 messages in each of 50 queues", 100_000, LOOPS)),
        tenfold(
            "paths-50-queues",
            1.0,
            queues(
                500,
                path("paths-500-queues", "400 messages in each of 500 queues", 200_000, ALL),
            ),
        ),
        with(Feature::Json, "paths-json", "JSON orders"),
        bodies(
            4000,
            Scenario {
                backlog: tasks(30_000, 0.0),
                ..with(Feature::Gzip, "paths-gzip", "gzipped bodies of 4 KB")
            },
        ),
        with(Feature::Tls, "paths-tls", "TLS"),
        with(Feature::ManualAck, "paths-manual", "the handler acks"),
        // Spring too is at the broker's limit here, so a warmer broker or one run would decide.
        Scenario {
            warms_broker: true,
            entries: entries(ALL).map(|entry| entry.runs(5).cut_off(20)).collect(),
            ..with(Feature::NoAck, "paths-none", "ack mode none")
        },
        Scenario {
            range: 4..=4,
            ..with(Feature::Simple, "paths-simple", "4 handlers with a channel each")
        },
        batches(2, with(Feature::Batch, "paths-batches-of-2", "batches of 2")),
        batches(1000, with(Feature::Batch, "paths-batches-of-1000", "batches of 1,000")),
        ordered(1, path("paths-one-key", "one ordering key", USUAL, LOOPS)),
        ordered(USUAL, path("paths-many-keys", "a key for each message", USUAL, LOOPS)),
        Scenario {
            feature: Feature::Parking,
            ..path("paths-parking", "half of all messages are parked", 30_000, LOOPS)
        },
        Scenario {
            feature: Feature::Retrying,
            range: 64..=64,
            ..path("paths-retrying", "half of all messages fail once", 10_000, LEVERET)
        },
        idle(100, "paths-100-idle", "100 containers with nothing to do"),
        tenfold(
            "paths-100-idle",
            1.0,
            idle(1000, "paths-1000-idle", "1,000 containers with nothing to do"),
        ),
        latency(),
        memory("paths-memory", "1,000,000 messages from the in-memory broker, on one thread"),
        ordered(100_000, memory("paths-100k-keys", "paths-memory, with 100,000 keys")),
        tenfold(
            "paths-100k-keys",
            1.0,
            ordered(1_000_000, memory("paths-1m-keys", "paths-memory, with a key each")),
        ),
        Scenario {
            feature: Feature::Observed,
            ..memory("paths-observed", "paths-memory, with metrics and traces recorded")
        },
    ]
}

fn path(name: &'static str, about: &'static str, count: u64, who: &[Contender]) -> Scenario {
    let runs = |entry: &Entry| if entry.contender == SpringDefault { 1 } else { 3 };
    Scenario {
        optional: true,
        backlog: tasks(count, 0.0),
        entries: entries(who)
            .map(|entry| Entry { runs: runs(&entry), ..entry.cut_off(20) })
            .collect(),
        targets: vec![
            Target::at_most(CpuUs, 1.25).times(BATCH_LOOP),
            Target::at_least(Rate, 1.0).times(Peer(SpringDefault)).on(Subject::Faster),
        ],
        ..scenario(name, about)
    }
}

/// `base` has ten times the size of `earlier`, so a message may cost about `share` times as much.
fn tenfold(earlier: &'static str, share: f64, mut base: Scenario) -> Scenario {
    base.targets.push(Target::at_most(CpuUs, 1.5 * share).times(Earlier(earlier)));
    base
}

/// Runs that are bound by the kernel or the cache vary twice as much, so they are made more often.
fn noisy(mut base: Scenario) -> Scenario {
    base.entries.iter_mut().filter(|it| it.runs > 1).for_each(|entry| entry.runs = 7);
    base
}

fn batches(size: u16, base: Scenario) -> Scenario {
    let sized = |entry: Entry| entry.with(|tuning| tuning.batch_size = Some(size));
    Scenario { entries: base.entries.into_iter().map(sized).collect(), ..base }
}

fn entries(who: &[Contender]) -> impl Iterator<Item = Entry> {
    who.iter().copied().map(plain)
}

fn ordered(keys: u64, base: Scenario) -> Scenario {
    Scenario { feature: Feature::Ordered(keys), range: 64..=64, ..base }
}

fn memory(name: &'static str, about: &'static str) -> Scenario {
    Scenario { queue: Queue::InMemory, ..path(name, about, 1_000_000, &[LeveretMemory]) }
}

/// Each container handles one message. Then two more, 5 s apart, mark the time that is measured.
fn idle(count: u64, name: &'static str, about: &'static str) -> Scenario {
    Scenario {
        queue: Queue::Many(count),
        feature: Feature::Containers,
        stream: Some(Stream { tasks: tasks(2, 0.0), per_second: 0.2 }),
        decisive: IdlePercent,
        entries: entries(LEVERET).collect(),
        targets: vec![Target::at_most(IdlePercent, 1.0), Target::at_most(RssMb, 100.0)],
        ..path(name, about, count, &[])
    }
}

fn latency() -> Scenario {
    let who = [LeveretLapin, LapinEach, LeveretAmqprs, AmqprsEach];
    Scenario {
        stream: Some(Stream { tasks: tasks(300, 0.0), per_second: 200.0 }),
        decisive: WaitP50Us,
        entries: entries(&who).map(|entry| entry.runs(3)).collect(),
        targets: vec![Target::at_most(WaitP50Us, 100.0).above(EACH_LOOP)],
        ..path("paths-latency", "300 lone messages, 5 ms apart", 0, &[])
    }
}
