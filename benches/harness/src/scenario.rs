//! The terms in which the table describes a scenario.

use std::f64::consts::TAU;
use std::ops::RangeInclusive;
use std::time::Duration;

use leveret_workload::{Feature, Tuning, Work};

use crate::contender::Contender;
use crate::measure::Metric;
use crate::payload::Shape;
use crate::target::Target;

/// No run goes on for longer.
pub(crate) const LIMIT: Duration = Duration::from_secs(120);
/// About what tokio's timer adds to a sleep, by rounding it up to a whole millisecond.
pub(crate) const TIMER_ROUNDING: Duration = Duration::from_millis(1);

/// A run goes: the backlog is handled, the fault strikes, the stream is sent and handled.
#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) queue: Queue,
    /// Added to the contender's link to the broker.
    pub(crate) round_trip: Duration,
    pub(crate) range: RangeInclusive<u16>,
    pub(crate) work: Work,
    pub(crate) feature: Feature,
    /// Of each message in the backlog.
    pub(crate) shape: Shape,
    /// In the queue at the start.
    pub(crate) backlog: Tasks,
    /// Whether the warm-up queue is drained before every contender, and not only by Spring. That
    /// warms the broker too, which counts where it is the limit.
    pub(crate) warms_broker: bool,
    pub(crate) fault: Option<Fault>,
    pub(crate) stream: Option<Stream>,
    /// Picks the best of a contender's candidate settings.
    pub(crate) decisive: Metric,
    pub(crate) chart: bool,
    /// Left out unless it is named.
    pub(crate) optional: bool,
    pub(crate) entries: Vec<Entry>,
    pub(crate) targets: Vec<Target>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Queue {
    Classic,
    Quorum,
    /// A classic queue that holds this many times the backlog at the start of each run. It takes
    /// long to fill, so it is topped up between runs instead of being replaced.
    Deep(u64),
    /// This many classic queues, which share the backlog evenly. They too are topped up.
    Many(u64),
    /// A stream, which is filled once and read from its beginning in each run.
    Stream,
    /// The contender brings its own broker.
    InMemory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Cut,
    Restart,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    pub(crate) tasks: Tasks,
    pub(crate) per_second: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tasks {
    pub(crate) count: u64,
    pub(crate) cost: Duration,
    pub(crate) spread: Spread,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Spread {
    Even,
    /// With sigma 1, and the cost as its mean.
    LogNormal,
    /// One task in a hundred costs this many times as much.
    Outliers(u32),
}

/// A contender with one setting. Of several entries for one contender, the best is reported.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) contender: Contender,
    pub(crate) tuning: Tuning,
    pub(crate) runs: u32,
    pub(crate) cut_off: Duration,
    /// Left out, to save time, unless it is named or the run is thorough.
    pub(crate) optional: bool,
}

impl Scenario {
    /// Whether a run is over in seconds, which leaves much of its result to chance.
    pub(crate) fn is_brief(&self) -> bool {
        self.work == Work::None && self.fault.is_none()
    }

    /// How many messages complete a run.
    pub(crate) fn messages(&self) -> u64 {
        self.backlog.count + self.stream.map_or(0, |stream| stream.tasks.count)
    }

    pub(crate) fn queues(&self) -> Vec<String> {
        match self.queue {
            Queue::Many(count) => (0..count).map(|at| format!("{}.{at}", self.name)).collect(),
            _ => vec![self.name.into()],
        }
    }

    pub(crate) fn output_queue(&self) -> String {
        format!("{}.output", self.name)
    }

    /// For a scenario with one queue, this is leveret's default.
    pub(crate) fn parking_queue(&self) -> String {
        format!("{}.parked", self.name)
    }

    /// A queue that a run publishes to, and how many messages it must put there.
    pub(crate) fn output(&self) -> Option<(String, u64)> {
        match self.feature {
            Feature::Transacted | Feature::Reply => Some((self.output_queue(), self.backlog.count)),
            Feature::Parking => Some((self.parking_queue(), self.backlog.count / 2)),
            _ => None,
        }
    }

    /// The least time in which the backlog can be handled, if each sleep overruns by `rounding`.
    pub(crate) fn ideal_seconds(&self, rounding: Duration) -> Option<f64> {
        let (count, max) = (self.backlog.count as f64, *self.range.end());
        let sleep = (self.backlog.cost + rounding).as_secs_f64();
        match &self.work {
            _ if self.stream.is_some() => None,
            Work::None => None,
            Work::Sleep => Some((count / f64::from(max)).ceil() * sleep),
            Work::Cpu => {
                Some(count * self.backlog.cost.as_secs_f64() / f64::from(max.min(crate::cores())))
            }
            Work::Knee { knees } => {
                let phase = count / knees.len() as f64 * sleep;
                Some(knees.iter().map(|&knee| phase / f64::from(knee.min(max))).sum())
            }
        }
    }

    /// Makes it a matter of moments, with one run and one setting for each contender.
    pub(crate) fn shrink(&mut self) {
        const SLOTS: u16 = 8;
        let shrink = |tasks: &mut Tasks, count| {
            tasks.count = tasks.count.min(count);
            tasks.cost = tasks.cost.min(Duration::from_millis(1));
        };
        shrink(&mut self.backlog, 100);
        if let Some(stream) = &mut self.stream {
            shrink(&mut stream.tasks, 20);
            stream.per_second = stream.per_second.max(10.0);
        }
        if let Queue::Many(count) = &mut self.queue {
            *count = 4;
        }
        self.shape.bytes = self.shape.bytes.min(200_000);
        self.range = SLOTS.min(*self.range.start())..=SLOTS.min(*self.range.end());
        self.about = "a smoke run, whose figures mean nothing";
        self.targets.clear();
        self.warms_broker = false;
        self.entries.dedup_by_key(|entry| entry.contender);
        for entry in &mut self.entries {
            entry.tuning.consumers = entry.tuning.consumers.map(|count| count.min(SLOTS));
            (entry.runs, entry.cut_off) = (1, LIMIT);
        }
    }
}

impl Tasks {
    /// The cost of each task: the same sequence for every contender.
    pub(crate) fn costs(self) -> impl Iterator<Item = Duration> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..self.count).map(move |_| match self.spread {
            Spread::Even => self.cost,
            Spread::LogNormal => {
                let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos();
                self.cost.mul_f64((normal - 0.5).exp())
            }
            Spread::Outliers(factor) => self.cost * if random.u8(..100) == 0 { factor } else { 1 },
        })
    }
}

impl Entry {
    pub(crate) fn runs(self, runs: u32) -> Self {
        Self { runs, ..self }
    }

    pub(crate) fn cut_off(self, seconds: u64) -> Self {
        Self { cut_off: Duration::from_secs(seconds), ..self }
    }

    /// Long enough to see its rate, and no longer.
    pub(crate) fn glance(self) -> Self {
        self.cut_off(3)
    }

    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) fn with(mut self, tune: impl FnOnce(&mut Tuning)) -> Self {
        tune(&mut self.tuning);
        self
    }
}

impl From<Contender> for Entry {
    fn from(contender: Contender) -> Self {
        Self { contender, tuning: Tuning::default(), runs: 1, cut_off: LIMIT, optional: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::named;

    #[test]
    fn the_ideal_counts_whole_waves_and_each_knee() {
        let ideal = |name, rounding| named(name).ideal_seconds(rounding).unwrap();
        assert!((ideal("burst", Duration::ZERO) - 313.0 * 0.020).abs() < 1e-9);
        assert!((ideal("burst", TIMER_ROUNDING) - 313.0 * 0.021).abs() < 1e-9);
        assert!((ideal("moving-knee", Duration::ZERO) - 25.0).abs() < 1e-9);
    }

    #[test]
    fn uneven_costs_keep_their_mean() {
        let backlog = named("uneven").backlog;
        let mean = backlog.costs().sum::<Duration>() / backlog.count as u32;
        assert!((mean.div_duration_f64(backlog.cost) - 1.0).abs() < 0.03, "{mean:?}");
    }
}
