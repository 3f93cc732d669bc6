//! The scenarios: the load, who takes part, and what leveret must reach.
//!
//! Run counts, cut-offs and optional entries keep the whole table under half an hour on two
//! cores. A peer that a target compares by time gets long enough to settle that target.

mod entries;
mod features;
mod paths;
mod scaling;
mod stream;
mod transport;

use std::time::Duration;

use leveret_workload::{Feature, Work};

use crate::measure::Metric;
use crate::payload::Shape;
use crate::scenario::{Queue, Scenario, Spread, Tasks};

pub(crate) fn scenarios() -> Vec<Scenario> {
    let mut scenarios = vec![
        transport::drain(),
        transport::drain_quorum(),
        transport::drain_deep(),
        transport::memory(),
        transport::far(),
        stream::stream(),
        features::batch(),
        features::transacted(),
        features::direct(),
        features::reply(),
        scaling::burst(),
        scaling::uneven(),
        scaling::long(),
        scaling::wide(),
        scaling::skew(),
        scaling::knee(),
        scaling::moving_knee(),
        scaling::cpu(),
        scaling::settle(),
        transport::recover_cut(),
        transport::recover_restart(),
    ];
    scenarios.extend(paths::all());
    scenarios
}

#[cfg(test)]
pub(crate) fn named(name: &str) -> Scenario {
    scenarios().into_iter().find(|scenario| scenario.name == name).unwrap()
}

/// What a scenario has unless it says otherwise.
fn scenario(name: &'static str, about: &'static str) -> Scenario {
    Scenario {
        name,
        about,
        queue: Queue::Classic,
        round_trip: Duration::ZERO,
        range: 1..=1,
        work: Work::None,
        feature: Feature::Plain,
        shape: Shape::USUAL,
        backlog: tasks(0, 0.0),
        warms_broker: false,
        fault: None,
        stream: None,
        decisive: Metric::Rate,
        chart: false,
        optional: false,
        entries: Vec::new(),
        targets: Vec::new(),
    }
}

fn tasks(count: u64, milliseconds: f64) -> Tasks {
    Tasks { count, cost: Duration::from_secs_f64(milliseconds / 1000.0), spread: Spread::Even }
}
