//! Short scenarios that each take one path through leveret, most of them beside a hand-written
//! loop that does the same work. They run only when named: `cargo xtask bench paths`.

use leveret_workload::Feature;

use super::entries::{BATCH_LOOP, EACH_LOOP, plain};
use super::{scenario, tasks};
use crate::contender::Contender::{self, *};
use crate::measure::Metric::{CpuUs, IdlePercent, Rate, RssMb, WaitP50Us};
use crate::payload::Shape;
use crate::scenario::{Entry, Queue, Scenario, Stream};
use crate::target::Reference::Peer;
use crate::target::{Subject, Target};

const LEVERET: &[Contender] = &[LeveretLapin, LeveretAmqprs];
const LOOPS: &[Contender] = &[LeveretLapin, LapinBatch, LeveretAmqprs, AmqprsBatch];
const ALL: &[Contender] = &[LeveretLapin, LapinBatch, LeveretAmqprs, AmqprsBatch, SpringDefault];

pub(super) fn all() -> Vec<Scenario> {
    let usual = Shape::USUAL;
    vec![
        Scenario {
            shape: Shape { bytes: 0, ..usual },
            ..path("paths-empty", "40,000 empty bodies", 40_000, ALL)
        },
        Scenario {
            shape: Shape { bytes: 64_000, ..usual },
            ..path("paths-large", "4,000 bodies of 64 KB", 4000, ALL)
        },
        Scenario {
            shape: Shape { bytes: 16_000_000, ..usual },
            ..path("paths-huge", "16 bodies of 16 MB", 16, ALL)
        },
        Scenario {
            shape: Shape { headers: 100, ..usual },
            ..path("paths-headers", "5,000 messages with 100 headers", 5000, ALL)
        },
        Scenario {
            queue: Queue::Many(500),
            ..path("paths-queues", "30,000 messages in 500 queues", 30_000, ALL)
        },
        Scenario {
            feature: Feature::Json,
            ..path("paths-json", "30,000 JSON orders", 30_000, ALL)
        },
        Scenario {
            feature: Feature::Gzip,
            shape: Shape { bytes: 4000, ..usual },
            ..path("paths-gzip", "15,000 gzipped bodies of 4 KB", 15_000, ALL)
        },
        Scenario {
            feature: Feature::ManualAck,
            ..path("paths-manual", "30,000 messages, acked by the handler", 30_000, ALL)
        },
        Scenario {
            feature: Feature::NoAck,
            ..path("paths-none", "30,000 messages in ack mode none", 30_000, ALL)
        },
        Scenario {
            feature: Feature::Simple,
            range: 4..=4,
            ..path("paths-simple", "30,000 messages, 4 handlers with a channel each", 30_000, ALL)
        },
        ordered(1, path("paths-one-key", "30,000 messages with one ordering key", 30_000, LOOPS)),
        ordered(30_000, path("paths-many-keys", "30,000 messages, a key each", 30_000, LOOPS)),
        ordered(1_000_000, memory("paths-million-keys", "paths-memory, with a key each")),
        Scenario {
            feature: Feature::Parking,
            ..path("paths-parking", "10,000 messages, of which half are parked", 10_000, LOOPS)
        },
        Scenario {
            feature: Feature::Retrying,
            range: 64..=64,
            ..path("paths-retrying", "10,000 messages, of which half fail once", 10_000, LEVERET)
        },
        idle(),
        latency(),
        memory("paths-memory", "1,000,000 messages from the in-memory broker, on one thread"),
        Scenario {
            feature: Feature::Observed,
            ..memory("paths-observed", "paths-memory, with metrics and traces recorded")
        },
    ]
}

fn path(name: &'static str, about: &'static str, count: u64, who: &[Contender]) -> Scenario {
    Scenario {
        optional: true,
        backlog: tasks(count, 0.0),
        entries: entries(who).map(|entry| entry.cut_off(20)).collect(),
        targets: vec![
            Target::at_most(CpuUs, 1.25).times(BATCH_LOOP),
            Target::at_least(Rate, 1.0).times(Peer(SpringDefault)).on(Subject::Faster),
        ],
        ..scenario(name, about)
    }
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
fn idle() -> Scenario {
    Scenario {
        queue: Queue::Many(1000),
        feature: Feature::Containers,
        stream: Some(Stream { tasks: tasks(2, 0.0), per_second: 0.2 }),
        decisive: IdlePercent,
        entries: entries(LEVERET).collect(),
        targets: vec![Target::at_most(IdlePercent, 1.0), Target::at_most(RssMb, 100.0)],
        ..path("paths-idle", "1,000 containers with nothing to do", 1000, &[])
    }
}

fn latency() -> Scenario {
    let who = [LeveretLapin, LapinEach, LeveretAmqprs, AmqprsEach];
    Scenario {
        stream: Some(Stream { tasks: tasks(300, 0.0), per_second: 200.0 }),
        decisive: WaitP50Us,
        entries: entries(&who).map(|entry| entry.runs(2)).collect(),
        targets: vec![Target::at_most(WaitP50Us, 100.0).above(EACH_LOOP)],
        ..path("paths-latency", "300 lone messages, 5 ms apart", 0, &[])
    }
}
