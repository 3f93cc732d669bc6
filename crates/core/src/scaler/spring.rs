//! Spring AMQP's scaling rule.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Round, Scale, Scaler};

/// The rule of Spring's `SimpleMessageListenerContainer`, exact to the round.
///
/// A consumer's 12th busy round in a row adds one consumer, at most every 10 s. Its 12th empty
/// round in a row retires it, at most every 60 s. As in Spring, a trigger of `n` fires on round
/// `n + 2`.
#[derive(Clone, Debug)]
#[must_use]
pub struct SpringScaler {
    grow: Rule,
    shrink: Rule,
    receive_timeout: Duration,
    immediate_scale_down: bool,
    /// Each consumer's current run: whether of busy rounds, and how many.
    runs: HashMap<usize, (bool, u32)>,
}

#[derive(Clone, Debug)]
struct Rule {
    trigger: u32,
    interval: Duration,
    last: Option<Instant>,
}

impl Default for SpringScaler {
    fn default() -> Self {
        let rule =
            |seconds| Rule { trigger: 10, interval: Duration::from_secs(seconds), last: None };
        Self {
            grow: rule(10),
            shrink: rule(60),
            receive_timeout: Duration::from_secs(1),
            immediate_scale_down: false,
            runs: HashMap::new(),
        }
    }
}

impl SpringScaler {
    /// Spring's `consecutiveActiveTrigger`: 10.
    pub fn active_trigger(mut self, rounds: u32) -> Self {
        self.grow.trigger = rounds;
        self
    }

    /// Spring's `consecutiveIdleTrigger`: 10.
    pub fn idle_trigger(mut self, rounds: u32) -> Self {
        self.shrink.trigger = rounds;
        self
    }

    /// Spring's `startConsumerMinInterval`: 10 s.
    pub fn start_interval(mut self, interval: Duration) -> Self {
        self.grow.interval = interval;
        self
    }

    /// Spring's `stopConsumerMinInterval`: 60 s.
    pub fn stop_interval(mut self, interval: Duration) -> Self {
        self.shrink.interval = interval;
        self
    }

    /// Spring's `receiveTimeout`, after which a round is empty: 1 s.
    pub fn receive_timeout(mut self, timeout: Duration) -> Self {
        self.receive_timeout = timeout;
        self
    }

    /// Spring's `immediateScaleDown`: any consumer above the minimum retires after any round.
    pub fn immediate_scale_down(mut self) -> Self {
        self.immediate_scale_down = true;
        self
    }
}

impl Scaler for SpringScaler {
    fn receive_timeout(&self) -> Option<Duration> {
        Some(self.receive_timeout)
    }

    fn on_round(&mut self, &Round { now, limits, consumer, busy }: &Round) -> Option<Scale> {
        let retire = |runs: &mut HashMap<_, _>, reason| {
            runs.remove(&consumer);
            Some(Scale { to: limits.current - 1, reason })
        };
        if self.immediate_scale_down && limits.current > limits.min {
            return retire(&mut self.runs, "above the minimum");
        }
        let run = self.runs.entry(consumer).or_default();
        *run = (busy, if run.0 == busy { run.1.saturating_add(1) } else { 1 });
        let (rule, has_room) = match busy {
            true => (&mut self.grow, limits.current < limits.max),
            false => (&mut self.shrink, limits.current > limits.min),
        };
        if run.1 < rule.trigger.saturating_add(2) {
            return None;
        }
        run.1 = 0;
        if !has_room || rule.last.is_some_and(|last| now - last <= rule.interval) {
            return None;
        }
        rule.last = Some(now);
        match busy {
            true => Some(Scale { to: limits.current + 1, reason: "a run of busy rounds" }),
            false => retire(&mut self.runs, "a run of empty rounds"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Limits;
    use super::*;

    /// Plays one consumer's rounds, `gap` apart, and gives the numbers of those that scaled.
    fn fired(mut scaler: SpringScaler, gap: Duration, rounds: &[bool]) -> Vec<u32> {
        let (start, limits) = (Instant::now(), Limits { current: 5, min: 1, max: 10 });
        let mut fires = |(n, busy): &(u32, &bool)| {
            let scale = scaler.on_round(&Round::new(start + gap * *n, limits, 0, **busy));
            scale.inspect(|scale| assert_eq!(scale.to, if **busy { 6 } else { 4 })).is_some()
        };
        (1..).zip(rounds).filter(&mut fires).map(|(n, _)| n).collect()
    }

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn grows_on_every_twelfth_busy_round_more_than_ten_seconds_apart() {
        assert_eq!(fired(SpringScaler::default(), SECOND, &[true; 40]), [12, 24, 36]);
        assert_eq!(fired(SpringScaler::default(), SECOND / 2, &[true; 40]), [12, 36]);
    }

    #[test]
    fn shrinks_on_a_twelfth_empty_round_more_than_a_minute_apart() {
        assert_eq!(fired(SpringScaler::default(), SECOND, &[false; 90]), [12, 84]);
    }

    #[test]
    fn a_round_of_the_other_kind_restarts_the_count() {
        let rounds = [&[true; 11][..], &[false], &[true; 12]].concat();
        assert_eq!(fired(SpringScaler::default(), SECOND, &rounds), [24]);
    }

    #[test]
    fn triggers_and_intervals_can_be_set() {
        let grow = SpringScaler::default().active_trigger(1).start_interval(SECOND);
        assert_eq!(fired(grow, SECOND, &[true; 7]), [3, 6]);
        let shrink = SpringScaler::default().idle_trigger(2).stop_interval(SECOND * 4);
        assert_eq!(fired(shrink, SECOND, &[false; 12]), [4, 12]);
    }
}
