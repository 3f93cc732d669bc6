//! Scenarios for what Spring's containers offer beyond plain consuming.

use leveret_workload::Feature;

use super::entries::{BATCH_LOOP, batched, plain, spring_direct, spring_simple};
use super::{scenario, tasks};
use crate::contender::Contender::*;
use crate::measure::Metric::{CpuUs, Rate, RssMb};
use crate::scenario::{Entry, Queue, Scenario};
use crate::target::Reference::Peer;
use crate::target::{Subject, Target};

fn beside_spring(feature: Feature, tuned: Entry, base: Scenario) -> Scenario {
    let [default, tuned] = [plain(SpringDefault), tuned].map(|spring| spring.cut_off(4).runs(3));
    let targets = [
        Target::at_least(Rate, 1.0).times(Peer(SpringDefault)),
        Target::at_least(Rate, 1.0).times(Peer(SpringTuned)),
        Target::at_most(RssMb, 0.05).times(Peer(SpringDefault)),
    ];
    let lean = Target::at_most(CpuUs, 1.25).times(BATCH_LOOP);
    let own = [LeveretLapin, LapinBatch, LeveretAmqprs, AmqprsBatch].map(|it| plain(it).runs(3));
    Scenario {
        feature,
        entries: own.into_iter().chain([default, tuned]).collect(),
        targets: targets
            .map(|target| target.on(Subject::Faster))
            .into_iter()
            .chain([lean])
            .collect(),
        ..base
    }
}

pub(super) fn batch() -> Scenario {
    let base = scenario("batch", "100,000 queued messages, handled a hundred at a time");
    let base = Scenario { backlog: tasks(100_000, 0.0), ..base };
    beside_spring(Feature::Batch, spring_simple(1, 1000), base)
}

pub(super) fn transacted() -> Scenario {
    // A whole number of Spring's batches, or its last would wait for more.
    let base = scenario("transacted", "32,000 messages, each with a publish in its transaction");
    let base = Scenario { backlog: tasks(32_000, 0.0), ..base };
    beside_spring(Feature::Transacted, batched(spring_simple(1, 1000)), base)
}

pub(super) fn direct() -> Scenario {
    let base = scenario("direct", "100,000 messages in 4 queues, with 2 consumers on each");
    let base =
        Scenario { queue: Queue::Many(4), range: 2..=2, backlog: tasks(100_000, 0.0), ..base };
    beside_spring(Feature::Direct, batched(spring_direct(2, 250)), base)
}

pub(super) fn reply() -> Scenario {
    let base = scenario("reply", "40,000 queued requests, each answered in a reply queue");
    let base = Scenario { backlog: tasks(40_000, 0.0), ..base };
    beside_spring(Feature::Reply, batched(spring_direct(1, 1000)), base)
}
