//! What leveret must reach, and whether it did.

use std::ops::{Div, Sub};
use std::time::Duration;

use crate::contender::Contender;
use crate::measure::{Figure, Metric, Outcome, Summary};
use crate::report::number;
use crate::scenario::TIMER_ROUNDING;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    metric: Metric,
    at_least: bool,
    limit: f64,
    scale: Scale,
    subject: Subject,
}

#[derive(Clone, Copy, Debug)]
enum Scale {
    Absolute,
    Times(Reference),
    Above(Reference),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reference {
    Peer(Contender),
    /// Whichever of the two uses the same client as the subject.
    SameClient {
        lapin: Contender,
        amqprs: Contender,
    },
    /// The subject itself, in a scenario that ran before.
    Earlier(&'static str),
    /// The best possible with exact timers, which no tokio program can quite reach.
    Ideal,
    /// The best possible with tokio's timer.
    RoundedIdeal,
}

/// On which of its clients leveret must reach a target.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject {
    Each,
    Faster,
    Slower,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Met,
    Missed,
    /// The reference was cut off too soon to tell.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct Judgement {
    pub(crate) verdict: Verdict,
    pub(crate) text: String,
    /// Whose figures decide it, if it is so close, on either side, that chance could have.
    pub(crate) close_call: Vec<Contender>,
}

/// How far chance moves a ratio of two single runs. More runs narrow that by their root.
const NOISE: f64 = 0.15;
/// Contenders that share so many rounds are compared round by round, which cancels the drift of the
/// machine's speed. With fewer, their medians are compared.
const SHARED_ROUNDS: usize = 3;

/// A reference's figure, whether it was cut off, and its name.
type Yardstick = (f64, bool, &'static str);

impl Reference {
    /// The contender that `subject` is compared with, if it is one of the same scenario.
    fn peer(self, subject: Contender) -> Option<Contender> {
        match self {
            Self::Peer(peer) => Some(peer),
            Self::SameClient { lapin, .. } if subject == Contender::LeveretLapin => Some(lapin),
            Self::SameClient { amqprs, .. } => Some(amqprs),
            _ => None,
        }
    }
}

impl Target {
    pub(crate) fn at_least(metric: Metric, limit: f64) -> Self {
        Self { metric, at_least: true, limit, scale: Scale::Absolute, subject: Subject::Each }
    }

    pub(crate) fn at_most(metric: Metric, limit: f64) -> Self {
        Self { at_least: false, ..Self::at_least(metric, limit) }
    }

    /// Makes the limit a multiple of the reference.
    pub(crate) fn times(self, reference: Reference) -> Self {
        Self { scale: Scale::Times(reference), ..self }
    }

    /// Makes the limit a margin over the reference.
    pub(crate) fn above(self, reference: Reference) -> Self {
        Self { scale: Scale::Above(reference), ..self }
    }

    pub(crate) fn on(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    /// Judges each subject for which the figures are there.
    pub(crate) fn judge(self, outcome: &Outcome, earlier: &[Outcome]) -> Vec<Judgement> {
        let mut subjects: Vec<_> =
            outcome.summaries.iter().filter(|summary| summary.contender.is_judged()).collect();
        let rate = |summary: &Summary| summary.median(Metric::Rate).unwrap_or(0.0);
        let faster_first = |a: &&Summary, b: &&Summary| rate(b).total_cmp(&rate(a));
        match self.subject {
            Subject::Each => {}
            Subject::Faster => subjects = Vec::from_iter(subjects.into_iter().min_by(faster_first)),
            Subject::Slower => subjects = Vec::from_iter(subjects.into_iter().max_by(faster_first)),
        }
        subjects.into_iter().filter_map(|it| self.judge_one(it, outcome, earlier)).collect()
    }

    fn judge_one(
        self,
        subject: &Summary,
        outcome: &Outcome,
        earlier: &[Outcome],
    ) -> Option<Judgement> {
        let own = subject.median(self.metric)?;
        let yardstick = |reference| self.yardstick(reference, subject.contender, outcome, earlier);
        let peer = match self.scale {
            Scale::Absolute => None,
            Scale::Times(reference) | Scale::Above(reference) => reference.peer(subject.contender),
        };
        let both = peer.map(|peer| [subject.contender, peer]);
        let rounds = both.map(|both| outcome.side_by_side(both, self.metric)).unwrap_or_default();
        let compare = |other, how: fn(f64, f64) -> f64| match rounds.len() {
            ..SHARED_ROUNDS => how(own, other),
            _ => Figure::of(rounds.iter().map(|&(own, other)| how(own, other)).collect()).median,
        };
        let (value, cut_off, unit) = match self.scale {
            Scale::Absolute => (own, false, String::new()),
            Scale::Times(reference) => {
                let (other, cut_off, name) = yardstick(reference)?;
                (compare(other, f64::div), cut_off, format!(" x {name}"))
            }
            Scale::Above(reference) => {
                let (other, cut_off, name) = yardstick(reference)?;
                (compare(other, f64::sub), cut_off, format!(" above {name}"))
            }
        };

        let closeness = match self.scale {
            Scale::Above(_) => own / (own - value + self.limit),
            _ => value / self.limit,
        };
        let is_close = closeness.ln().abs() < NOISE / (rounds.len() as f64).sqrt();
        let close_call = both.filter(|_| is_close).map(Vec::from);

        let bounded = cut_off && self.metric.is_time();
        let within = if self.at_least { value >= self.limit } else { value <= self.limit };
        let verdict = match within {
            _ if subject.is_cut_off() => Verdict::Missed,
            true => Verdict::Met,
            false if bounded => Verdict::Unknown,
            false => Verdict::Missed,
        };
        let text = format!(
            "{} {} is {}{}{unit}{} (target: at {} {})",
            subject.contender.name(),
            self.metric.name(),
            if bounded { "less than " } else { "" },
            number(value),
            if cut_off && !bounded { " so far" } else { "" },
            if self.at_least { "least" } else { "most" },
            self.limit,
        );
        Some(Judgement { verdict, text, close_call: close_call.unwrap_or_default() })
    }

    fn yardstick(
        self,
        reference: Reference,
        subject: Contender,
        outcome: &Outcome,
        earlier: &[Outcome],
    ) -> Option<Yardstick> {
        let measured = |outcome: &Outcome, contender, name| {
            let summary = outcome.of(contender)?;
            Some((summary.median(self.metric)?, summary.is_cut_off(), name))
        };
        let ideal = |rounding, name| {
            let seconds = outcome.scenario.ideal_seconds(rounding)?;
            let rate = outcome.scenario.messages() as f64 / seconds;
            Some((if self.metric == Metric::Rate { rate } else { seconds }, false, name))
        };
        match reference {
            Reference::Peer(_) | Reference::SameClient { .. } => {
                reference.peer(subject).and_then(|peer| measured(outcome, peer, peer.name()))
            }
            Reference::Earlier(name) => {
                measured(earlier.iter().find(|it| it.scenario.name == name)?, subject, name)
            }
            Reference::Ideal => ideal(Duration::ZERO, "the ideal"),
            Reference::RoundedIdeal => ideal(TIMER_ROUNDING, "the ideal with tokio's timer"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Met, Missed, Unknown};
    use super::*;
    use crate::contender::Contender::{LeveretAmqprs, LeveretLapin, SpringDefault};
    use crate::measure::Trace;
    use crate::measure::tests::trace;
    use crate::table::named;

    /// The verdicts when lapin takes 7 s, amqprs 8 s, and Spring as given.
    fn verdicts(target: Target, spring_seconds: u64, spring_finished: bool) -> Vec<Verdict> {
        let scenario = named("burst");
        let runs = [
            (LeveretLapin, 7, true),
            (LeveretAmqprs, 8, true),
            (SpringDefault, spring_seconds, spring_finished),
        ];
        let summaries = runs.map(|(contender, seconds, finished)| {
            Summary::new(
                &scenario,
                &contender.into(),
                vec![trace(finished, &[(seconds, 20_000, 1)])],
            )
        });
        let judgements = target.judge(&Outcome::new(scenario, summaries.into()), &[]);
        judgements.iter().map(|judgement| judgement.verdict).collect()
    }

    #[test]
    fn a_cut_off_peer_can_prove_a_time_met_but_not_missed() {
        let target = Target::at_most(Metric::Seconds, 0.1).times(Reference::Peer(SpringDefault));
        assert_eq!(verdicts(target, 75, true), [Met, Missed]);
        assert_eq!(verdicts(target, 75, false), [Met, Unknown]);
    }

    #[test]
    fn a_call_is_close_on_either_side_of_its_limit() {
        let scenario = named("burst");
        let summaries = [(LeveretLapin, 10), (SpringDefault, 20)].map(|(contender, seconds)| {
            Summary::new(&scenario, &contender.into(), vec![trace(true, &[(seconds, 20_000, 1)])])
        });
        let outcome = Outcome::new(scenario, summaries.into());
        let deciders = [0.3, 0.48, 0.52, 0.8].map(|limit| {
            let target = Target::at_most(Metric::Seconds, limit);
            target.times(Reference::Peer(SpringDefault)).judge(&outcome, &[])[0].close_call.len()
        });
        assert_eq!(deciders, [0, 2, 2, 0]);
    }

    #[test]
    fn contenders_are_compared_in_the_rounds_that_they_share() {
        let scenario = named("burst");
        let own: &[(u32, u64)] = &[(0, 10), (1, 40), (2, 40), (3, 40), (4, 10)];
        let runs = [(LeveretLapin, own), (SpringDefault, &[(0, 20), (3, 80), (4, 20)])];
        let summaries = runs.map(|(contender, runs)| {
            let run = |&(round, seconds)| Trace { round, ..trace(true, &[(seconds, 20_000, 1)]) };
            Summary::new(&scenario, &contender.into(), runs.iter().map(run).collect())
        });
        let target = Target::at_most(Metric::Seconds, 1.0).times(Reference::Peer(SpringDefault));
        let text = &target.judge(&Outcome::new(scenario, summaries.into()), &[])[0].text;
        assert!(text.contains("is 0.500 x"), "{text}");
    }

    #[test]
    fn a_target_can_single_out_a_client() {
        let target = Target::at_most(Metric::Seconds, 1.15).times(Reference::Ideal);
        assert_eq!(verdicts(target.on(Subject::Faster), 75, true), [Met]);
        assert_eq!(verdicts(target.on(Subject::Slower), 75, true), [Missed]);
    }

    #[test]
    fn a_target_whose_peer_did_not_run_is_not_judged() {
        let peer = Reference::Peer(Contender::SpringTuned);
        assert_eq!(verdicts(Target::at_least(Metric::Rate, 1.0).times(peer), 75, true), []);
    }
}
