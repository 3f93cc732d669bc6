//! Scenarios with an empty handler, which measure the way to and from the broker.

use std::time::Duration;

use super::entries::{
    BATCH_LOOP, EACH_LOOP, batched, plain, shove_fixed, spring_direct, spring_simple,
};
use super::{scenario, tasks};
use crate::contender::Contender::*;
use crate::measure::Metric::{CpuUs, Rate, RecoveryMs, RssMb};
use crate::scenario::{Entry, Fault, Queue, Scenario, Stream};
use crate::target::Reference::{Earlier, Peer};
use crate::target::{Subject, Target};

pub(super) fn drain() -> Scenario {
    Scenario {
        backlog: tasks(200_000, 0.0),
        warms_broker: true,
        entries: vec![
            plain(LeveretLapin).runs(3),
            plain(LapinBatch).runs(3),
            plain(LeveretAmqprs).runs(3),
            plain(AmqprsBatch).runs(3),
            plain(LapinEach).glance(),
            plain(AmqprsEach).glance(),
            plain(SpringDefault).runs(3),
            batched(spring_direct(1, 1000)).runs(3),
            batched(spring_simple(1, 1000)),
            plain(ShoveDefault).glance(),
            shove_fixed(250).glance(),
        ],
        targets: vec![
            Target::at_least(Rate, 0.95).times(BATCH_LOOP),
            Target::at_most(CpuUs, 1.15).times(BATCH_LOOP),
            Target::at_least(Rate, 1.3).times(EACH_LOOP),
            Target::at_most(RssMb, 15.0),
            Target::at_least(Rate, 1.5).times(Peer(SpringDefault)).on(Subject::Faster),
            Target::at_least(Rate, 1.0).times(Peer(SpringTuned)).on(Subject::Faster),
            Target::at_most(CpuUs, 0.5).times(Peer(SpringDefault)).on(Subject::Faster),
            Target::at_least(Rate, 1.2).times(Peer(SpringDefault)).on(Subject::Slower),
            Target::at_most(RssMb, 0.05).times(Peer(SpringDefault)),
        ],
        ..scenario("drain", "200,000 queued messages, an empty handler, a classic queue")
    }
}

pub(super) fn drain_quorum() -> Scenario {
    let mut drain = drain();
    for entry in &mut drain.entries {
        entry.optional |= matches!(entry.contender, ShoveDefault | ShoveTuned);
    }
    Scenario {
        name: "drain-quorum",
        about: "drain, on a quorum queue",
        queue: Queue::Quorum,
        ..drain
    }
}

pub(super) fn drain_deep() -> Scenario {
    Scenario {
        queue: Queue::Deep(10),
        backlog: drain().backlog,
        entries: vec![plain(LeveretLapin), plain(LeveretAmqprs)],
        targets: vec![
            Target::at_most(RssMb, 15.0),
            Target::at_most(RssMb, 1.1).times(Earlier("drain")),
        ],
        ..scenario("drain-deep", "the first 200,000 of 2,000,000 queued messages")
    }
}

pub(super) fn memory() -> Scenario {
    Scenario {
        queue: Queue::InMemory,
        backlog: tasks(1_000_000, 0.0),
        entries: vec![plain(LeveretMemory).runs(3)],
        targets: vec![Target::at_least(Rate, 2_000_000.0)],
        ..scenario("memory", "1,000,000 messages from the in-memory broker, on one thread")
    }
}

pub(super) fn far() -> Scenario {
    Scenario {
        round_trip: Duration::from_millis(20),
        backlog: drain().backlog,
        entries: vec![
            plain(LeveretLapin),
            plain(LeveretAmqprs),
            plain(SpringDefault).cut_off(5),
            batched(spring_direct(1, 5000)),
            plain(ShoveDefault).glance().optional(),
            shove_fixed(5000).glance(),
        ],
        targets: vec![Target::at_least(Rate, 2.0).times(Peer(SpringDefault))],
        ..scenario("far", "drain, with 20 ms added to the round trip")
    }
}

/// One message shows that the contender is consuming. The other is sent as soon as the broker can
/// be reached again.
fn recover(fault: Fault, name: &'static str, about: &'static str) -> Scenario {
    Scenario {
        backlog: tasks(1, 0.0),
        fault: Some(fault),
        stream: Some(Stream { tasks: tasks(1, 0.0), per_second: 1.0 }),
        decisive: RecoveryMs,
        ..scenario(name, about)
    }
}

fn spring_impatient() -> Entry {
    spring_direct(1, 250).with(|tuning| tuning.recovery_interval_ms = Some(100))
}

pub(super) fn recover_cut() -> Scenario {
    Scenario {
        entries: vec![
            plain(LeveretLapin).runs(3),
            plain(LeveretAmqprs).runs(3),
            plain(SpringDefault).runs(3),
            spring_impatient(),
            plain(ShoveDefault).cut_off(8),
        ],
        targets: vec![Target::at_most(RecoveryMs, 1.0).times(Peer(SpringDefault))],
        ..recover(Fault::Cut, "recover-cut", "the connection of a waiting consumer is cut")
    }
}

pub(super) fn recover_restart() -> Scenario {
    Scenario {
        entries: vec![
            plain(LeveretLapin).runs(3),
            plain(LeveretAmqprs),
            plain(SpringDefault).runs(3),
            spring_impatient().optional(),
            plain(ShoveDefault).optional(),
        ],
        targets: vec![Target::at_most(RecoveryMs, 0.5).times(Peer(SpringDefault))],
        ..recover(Fault::Restart, "recover-restart", "the broker restarts under a waiting consumer")
    }
}
