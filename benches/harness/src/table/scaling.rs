//! Scenarios with a concurrency range, which measure how well a contender uses it.

use leveret_workload::Work;

use super::entries::{
    leveret_fixed, plain, shove_fixed, shove_ranged, spring_direct, spring_eager, spring_simple,
};
use super::{scenario, tasks};
use crate::contender::Contender::*;
use crate::measure::Metric::{Flaps, Rate, RssMb, Seconds, SettleS, WaitP99Ms};
use crate::scenario::{Scenario, Spread, Stream, Tasks};
use crate::target::Reference::{Ideal, Peer, RoundedIdeal};
use crate::target::Target;

fn sleeping(max: u16, name: &'static str, about: &'static str) -> Scenario {
    Scenario { range: 1..=max, work: Work::Sleep, ..scenario(name, about) }
}

pub(super) fn burst() -> Scenario {
    Scenario {
        backlog: tasks(20_000, 20.0),
        chart: true,
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            plain(SpringDefault).cut_off(75),
            spring_eager().cut_off(10),
            spring_direct(64, 4),
            spring_simple(64, 4).optional(),
            shove_ranged().glance(),
            shove_fixed(64).cut_off(10),
        ],
        targets: vec![
            Target::at_most(Seconds, 1.15).times(Ideal),
            Target::at_most(Seconds, 0.1).times(Peer(SpringDefault)),
        ],
        ..sleeping(64, "burst", "20,000 jobs of 20 ms")
    }
}

pub(super) fn uneven() -> Scenario {
    Scenario {
        backlog: Tasks { spread: Spread::LogNormal, ..burst().backlog },
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            leveret_fixed(64),
            plain(SpringDefault).glance(),
            spring_direct(64, 2),
            spring_direct(64, 1).optional(),
            shove_ranged().glance().optional(),
            shove_fixed(64).glance(),
        ],
        targets: vec![Target::at_most(Seconds, 1.2).times(Peer(LeveretFixed))],
        ..sleeping(64, "uneven", "20,000 jobs with log-normal times (mean 20 ms, sigma 1)")
    }
}

pub(super) fn long() -> Scenario {
    Scenario {
        backlog: tasks(500, 2000.0),
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            plain(SpringDefault).glance(),
            spring_direct(50, 1).cut_off(5),
            shove_ranged().glance().optional(),
            shove_fixed(50).glance(),
        ],
        targets: vec![Target::at_most(Seconds, 1.15).times(Ideal)],
        ..sleeping(50, "long", "500 jobs of 2 s")
    }
}

pub(super) fn wide() -> Scenario {
    // Each consumer needs a channel and a thread, so opening fewer may finish sooner.
    let spring = |consumers| spring_simple(consumers, 1).with(|it| it.virtual_threads = true);
    Scenario {
        backlog: tasks(100_000, 1000.0),
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            plain(SpringDefault).glance().optional(),
            spring(10_000).cut_off(20),
            spring(5000).optional(),
            shove_ranged().glance().optional(),
            shove_fixed(10_000).cut_off(15),
        ],
        targets: vec![Target::at_most(Seconds, 1.4).times(Ideal), Target::at_most(RssMb, 100.0)],
        ..sleeping(10_000, "wide", "100,000 jobs of 1 s")
    }
}

pub(super) fn skew() -> Scenario {
    let tasks = Tasks { spread: Spread::Outliers(200), ..tasks(40_000, 5.0) };
    Scenario {
        stream: Some(Stream { tasks, per_second: 2000.0 }),
        decisive: WaitP99Ms,
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            plain(SpringDefault).cut_off(6),
            spring_direct(64, 1),
            spring_simple(64, 1).optional(),
            shove_ranged().cut_off(6).optional(),
            shove_fixed(64).optional(),
        ],
        targets: vec![
            Target::at_most(WaitP99Ms, 0.1).times(Peer(SpringDefault)),
            Target::at_most(WaitP99Ms, 5.0).above(Peer(SpringTuned)),
        ],
        ..sleeping(64, "skew", "2,000 jobs a second for 20 s, 99% of 5 ms and 1% of 1 s")
    }
}

pub(super) fn knee() -> Scenario {
    Scenario {
        range: 1..=256,
        work: Work::Knee { knees: vec![16] },
        backlog: tasks(40_000, 10.0),
        chart: true,
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            // The downstream's throughput peaks at its knee, and is steady there.
            leveret_fixed(16).cut_off(5),
            // It speeds up as it goes, so its rate so far would flatter leveret.
            plain(SpringDefault).cut_off(62),
            spring_eager().cut_off(10),
            spring_direct(16, 4).glance(),
            shove_ranged().glance().optional(),
            shove_fixed(16).glance(),
        ],
        targets: vec![
            Target::at_least(Rate, 0.9).times(Peer(LeveretFixed)),
            Target::at_most(Seconds, 0.5).times(Peer(SpringDefault)),
            Target::at_least(Rate, 2.0).times(Peer(SpringEager)),
        ],
        ..scenario("knee", "40,000 jobs of 10 ms, on a downstream that collapses past 16 calls")
    }
}

pub(super) fn moving_knee() -> Scenario {
    Scenario {
        name: "moving-knee",
        about: "knee, with the knee at 32, 8 and 32 for a third of the jobs each",
        work: Work::Knee { knees: vec![32, 8, 32] },
        // A glance would see only the first knee.
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs).optional(),
            plain(SpringDefault).optional(),
            spring_eager().optional(),
            spring_direct(16, 4).optional(),
            shove_ranged().optional(),
            shove_fixed(16).optional(),
        ],
        targets: vec![Target::at_least(Rate, 0.85).times(RoundedIdeal)],
        ..knee()
    }
}

pub(super) fn cpu() -> Scenario {
    let cores = crate::cores();
    Scenario {
        range: 1..=64,
        work: Work::Cpu,
        backlog: tasks(20_000, 0.5),
        entries: vec![
            plain(LeveretLapin).runs(3),
            plain(LeveretAmqprs).runs(3),
            leveret_fixed(cores).optional(),
            leveret_fixed(2 * cores),
            leveret_fixed(64),
            plain(SpringDefault).glance(),
            spring_direct(cores, 100).with(|tuning| tuning.batch_size = Some(25)).glance(),
            shove_ranged().glance().optional(),
            shove_fixed(64).glance(),
        ],
        targets: vec![Target::at_least(Rate, 0.9).times(Peer(LeveretFixed))],
        ..scenario("cpu", "20,000 jobs that compute for 0.5 ms")
    }
}

pub(super) fn settle() -> Scenario {
    Scenario {
        backlog: tasks(5000, 20.0),
        stream: Some(Stream { tasks: tasks(3300, 1.0), per_second: 100.0 }),
        decisive: SettleS,
        chart: true,
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs).optional(),
            plain(SpringDefault).optional(),
            spring_eager().optional(),
            shove_ranged().optional(),
        ],
        targets: vec![Target::at_most(SettleS, 30.0), Target::at_most(Flaps, 0.0)],
        ..sleeping(64, "settle", "5,000 jobs of 20 ms, then 100 jobs of 1 ms a second for 33 s")
    }
}
