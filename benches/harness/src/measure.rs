//! From what a contender reported to figures.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret_workload::Tuning;

use crate::contender::Contender;
use crate::scenario::{Entry, Scenario, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    /// From just before connecting until the last handler ends.
    Seconds,
    /// Messages a second.
    Rate,
    /// The contender's CPU time per message.
    CpuUs,
    /// Its peak resident memory.
    RssMb,
    /// From when a message was due to be sent until its handler starts.
    WaitP99Ms,
    WaitP50Us,
    /// The share of one core that it uses between lone messages.
    IdlePercent,
    /// From when the broker can be reached again until a message is handled.
    RecoveryMs,
    /// From the end of the backlog until concurrency stays at its minimum.
    SettleS,
    /// How often concurrency rose again once it had begun to sink.
    Flaps,
}

impl Metric {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Rate => "rate",
            Self::CpuUs => "cpu_us",
            Self::RssMb => "rss_mb",
            Self::WaitP99Ms => "wait_p99_ms",
            Self::WaitP50Us => "wait_p50_us",
            Self::IdlePercent => "idle_percent",
            Self::RecoveryMs => "recovery_ms",
            Self::SettleS => "settle_s",
            Self::Flaps => "flaps",
        }
    }

    /// Whether a cut-off makes it a lower bound. The others become figures so far.
    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::Seconds | Self::WaitP99Ms | Self::RecoveryMs | Self::SettleS)
    }
}

/// The state of a contender, some time after its start.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Point {
    pub(crate) at: Duration,
    pub(crate) cpu: Duration,
    pub(crate) done: u64,
    pub(crate) concurrency: usize,
}

/// One run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    /// The entries of a scenario take turns, in rounds.
    pub(crate) round: u32,
    pub(crate) points: Vec<Point>,
    /// False if it was cut off.
    pub(crate) finished: bool,
    pub(crate) stream_start: Option<Duration>,
    pub(crate) wait_p99_ms: Option<f64>,
    pub(crate) wait_p50_us: Option<f64>,
    pub(crate) peak_bytes: u64,
}

impl Trace {
    pub(crate) fn last(&self) -> Point {
        self.points.last().copied().unwrap_or_default()
    }

    /// Messages that were sent and not yet handled.
    pub(crate) fn backlog(&self, scenario: &Scenario, point: Point) -> u64 {
        let streamed = scenario.stream.zip(self.stream_start).map_or(0, |(stream, start)| {
            let due = point.at.saturating_sub(start).as_secs_f64() * stream.per_second;
            stream.tasks.count.min(due as u64)
        });
        (scenario.backlog.count + streamed).saturating_sub(point.done)
    }

    pub(crate) fn figures(&self, scenario: &Scenario) -> BTreeMap<Metric, f64> {
        let last = self.last();
        let mut figures = BTreeMap::from([
            (Metric::Seconds, last.at.as_secs_f64()),
            (Metric::Rate, 0.0),
            (Metric::RssMb, self.peak_bytes as f64 / 1e6),
        ]);
        // Long jobs end in waves, so a rate so far counts up to the last wave.
        let wave = self.points.iter().find(|point| !self.finished && point.done == last.done);
        let Point { at, cpu, done, .. } = wave.copied().unwrap_or(last);
        if done > 0 {
            figures.insert(Metric::Rate, done as f64 / at.as_secs_f64());
            figures.insert(Metric::CpuUs, cpu.as_secs_f64() * 1e6 / done as f64);
        }

        if let Some((stream, start)) = scenario.stream.zip(self.stream_start) {
            let elapsed = last.at.saturating_sub(start).as_secs_f64();
            match scenario.decisive {
                Metric::RecoveryMs => figures.extend([(Metric::RecoveryMs, elapsed * 1000.0)]),
                Metric::SettleS => figures.extend(self.settling(scenario)),
                Metric::WaitP50Us => {
                    figures.extend(self.wait_p50_us.map(|us| (Metric::WaitP50Us, us)));
                }
                Metric::IdlePercent => figures.extend(self.cpu_percent_since(start)),
                _ => {
                    let bound =
                        || least_p99(stream, last, scenario.backlog.count, elapsed) * 1000.0;
                    figures.insert(Metric::WaitP99Ms, self.wait_p99_ms.unwrap_or_else(bound));
                }
            }
        }
        figures
    }

    fn cpu_percent_since(&self, start: Duration) -> Option<(Metric, f64)> {
        let (first, last) = (self.points.iter().rfind(|point| point.at <= start)?, self.last());
        let share = (last.cpu - first.cpu).div_duration_f64(last.at - first.at);
        Some((Metric::IdlePercent, 100.0 * share))
    }

    fn settling(&self, scenario: &Scenario) -> [(Metric, f64); 2] {
        let burst = self.points.partition_point(|point| point.done < scenario.backlog.count);
        let after = &self.points[burst..];
        let min = usize::from(*scenario.range.start());
        let high = after.iter().rfind(|point| point.concurrency > min);
        let seconds = high.map_or(0.0, |high| (high.at - after[0].at).as_secs_f64());
        let steps = after.windows(2).map(|pair| pair[1].concurrency.cmp(&pair[0].concurrency));
        let flaps = steps.skip_while(|step| step.is_ge()).filter(|step| step.is_gt()).count();
        [(Metric::SettleS, seconds), (Metric::Flaps, flaps as f64)]
    }
}

/// The least that the p99 wait of a cut-off stream could have become, in seconds: what a
/// hundredth of its messages have already waited, if those that started were the oldest.
fn least_p99(stream: Stream, last: Point, backlog: u64, elapsed: f64) -> f64 {
    let started = last.done.saturating_sub(backlog) + last.concurrency as u64;
    let index = started + stream.tasks.count / 100;
    if index < stream.tasks.count {
        (elapsed - index as f64 / stream.per_second).max(0.0)
    } else {
        0.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Figure {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Figure {
    pub(crate) fn of(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, min: values[0], max: values[last] }
    }
}

/// All the runs of one entry.
#[derive(Clone, Debug)]
pub(crate) struct Summary {
    pub(crate) contender: Contender,
    pub(crate) tuning: Tuning,
    pub(crate) traces: Vec<Trace>,
    pub(crate) figures: BTreeMap<Metric, Figure>,
}

impl Summary {
    pub(crate) fn new(scenario: &Scenario, entry: &Entry, traces: Vec<Trace>) -> Self {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (metric, value) in traces.iter().flat_map(|trace| trace.figures(scenario)) {
            values.entry(metric).or_default().push(value);
        }
        let figures = values.into_iter().map(|(metric, all)| (metric, Figure::of(all))).collect();
        Self { contender: entry.contender, tuning: entry.tuning.clone(), traces, figures }
    }

    pub(crate) fn median(&self, metric: Metric) -> Option<f64> {
        self.figures.get(&metric).map(|figure| figure.median)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.traces.iter().any(|trace| !trace.finished)
    }

    /// Lower is better. A lower bound ranks behind any measured time.
    fn rank(&self, metric: Metric) -> (bool, f64) {
        let sign = if metric == Metric::Rate { -1.0 } else { 1.0 };
        let value = self.median(metric).map_or(f64::INFINITY, |value| sign * value);
        (metric.is_time() && self.is_cut_off(), value)
    }
}

/// A scenario with the best setting of each contender.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) scenario: Scenario,
    pub(crate) summaries: Vec<Summary>,
}

impl Outcome {
    pub(crate) fn new(scenario: Scenario, candidates: Vec<Summary>) -> Self {
        let mut summaries: Vec<Summary> = Vec::new();
        for candidate in candidates {
            match summaries.iter_mut().find(|best| best.contender == candidate.contender) {
                None => summaries.push(candidate),
                Some(best) if candidate.rank(scenario.decisive) < best.rank(scenario.decisive) => {
                    *best = candidate;
                }
                Some(_) => {}
            }
        }
        Self { scenario, summaries }
    }

    pub(crate) fn of(&self, contender: Contender) -> Option<&Summary> {
        self.summaries.iter().find(|summary| summary.contender == contender)
    }

    /// The figures of two contenders, from each round in which both ran.
    pub(crate) fn side_by_side(&self, both: [Contender; 2], metric: Metric) -> Vec<(f64, f64)> {
        let [own, other] = both.map(|it| self.of(it).map_or(&[][..], |summary| &summary.traces));
        let figure = |trace: &Trace| trace.figures(&self.scenario).remove(&metric);
        let beside = |own: &Trace| other.iter().find(|other| other.round == own.round);
        own.iter().filter_map(|own| figure(own).zip(figure(beside(own)?))).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::table::named;

    /// A trace of (seconds, done, concurrency).
    pub(crate) fn trace(finished: bool, points: &[(u64, u64, usize)]) -> Trace {
        let point = |&(seconds, done, concurrency)| Point {
            at: Duration::from_secs(seconds),
            cpu: Duration::ZERO,
            done,
            concurrency,
        };
        let points = points.iter().map(point).collect();
        Trace { points, finished, stream_start: Some(Duration::ZERO), ..Trace::default() }
    }

    #[test]
    fn a_rate_so_far_counts_whole_waves() {
        let figures = trace(false, &[(1, 0, 50), (2, 50, 50), (3, 50, 50)]).figures(&named("long"));
        assert_eq!((figures[&Metric::Seconds], figures[&Metric::Rate]), (3.0, 25.0));
    }

    #[test]
    fn a_cut_off_stream_has_a_lower_bound_for_its_wait() {
        let wait = |done| trace(false, &[(5, done, 1)]).figures(&named("skew"))[&Metric::WaitP99Ms];
        assert_eq!(wait(599), 4500.0);
        assert_eq!(wait(9990), 0.0);
    }

    #[test]
    fn settling_ends_with_the_last_excess_and_counts_rises_after_a_fall() {
        let points =
            [(1, 10, 8), (2, 5000, 32), (3, 5001, 64), (4, 5002, 1), (5, 5003, 2), (6, 5004, 1)];
        let figures = trace(true, &points).figures(&named("settle"));
        assert_eq!((figures[&Metric::SettleS], figures[&Metric::Flaps]), (3.0, 1.0));
    }

    #[test]
    fn idling_leaves_out_the_cost_of_starting() {
        let mut trace = trace(true, &[(1, 0, 1), (2, 1000, 1), (7, 1002, 1)]);
        trace.stream_start = Some(Duration::from_secs(2));
        for (point, cpu) in trace.points.iter_mut().zip([500, 900, 1000]) {
            point.cpu = Duration::from_millis(cpu);
        }
        assert_eq!(trace.figures(&named("paths-1000-idle"))[&Metric::IdlePercent], 2.0);
    }

    #[test]
    fn the_best_candidate_is_reported_by_its_median() {
        let scenario = named("burst");
        let candidate = |times: &[u64]| {
            let traces = times.iter().map(|&time| trace(true, &[(time, 20_000, 64)])).collect();
            Summary::new(&scenario, &Contender::SpringTuned.into(), traces)
        };
        let candidates = vec![candidate(&[9]), candidate(&[30, 7, 8]), candidate(&[1, 10, 10])];
        let [best] = &Outcome::new(scenario, candidates).summaries[..] else { panic!() };
        assert_eq!(best.figures[&Metric::Seconds], Figure { median: 8.0, min: 7.0, max: 30.0 });
    }
}
