//! The circuit breaker: tells an outage from bad messages, and spaces the probes.

use std::time::Duration;

use tokio::time::Instant;

/// The fewest messages that must fail in a row, on their first attempt.
const MIN_RUN: f64 = 4.0;
/// Where failures are common, the run must also be less likely than this by chance.
const CHANCE: f64 = 1e-6;

/// Soon for either kind, so that a run by chance costs little.
const FIRST_PROBE: Duration = Duration::from_millis(100);

/// Opens when message after message fails, and closes on any success.
///
/// While it is open, attempts go ahead one at a time as probes. They count as attempts, so a run
/// of bad messages passes in the end, while an outage parks few.
#[derive(Debug, Default)]
pub(crate) struct Breaker {
    run: u32,
    /// The recent share of messages that failed, up to the last success.
    usual_share: f64,
    open: Option<[Schedule; 2]>,
}

/// The kinds of probe, which cost differently.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    /// A first attempt at a message that can then wait aside: it looks further down the queue,
    /// and brings nothing closer to being parked.
    Fresh,
    /// Any other attempt.
    Costly,
}

#[derive(Debug)]
struct Schedule {
    next: Instant,
    gap: Duration,
    longest: Duration,
}

impl Breaker {
    pub(crate) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether a success would change nothing that matters, and need not be reported.
    pub(crate) fn is_calm(&self) -> bool {
        self.run == 0 && self.usual_share < 0.01
    }

    pub(crate) fn succeeded(&mut self) {
        // An outage says little about the messages, so a long run counts as a short one.
        let keep = 1.0 - 1.0 / 16.0_f64;
        let after_run = 1.0 - (1.0 - self.usual_share) * keep.powf(self.run.min(8).into());
        *self = Self { run: 0, usual_share: after_run * keep, open: None };
    }

    /// Notes that a message failed its first attempt.
    pub(crate) fn failed(&mut self, now: Instant) {
        self.run = self.run.saturating_add(1);
        let unlikely = CHANCE.ln() / self.usual_share.ln();
        if !self.is_open() && f64::from(self.run) >= unlikely.max(MIN_RUN) {
            let schedule = |first, longest| {
                let gap = Duration::from_millis(first);
                Schedule { next: now + FIRST_PROBE, gap, longest: Duration::from_millis(longest) }
            };
            self.open = Some([schedule(100, 1000), schedule(1000, 5000)]);
        }
    }

    /// Lets an attempt go ahead, or says when to ask again.
    pub(crate) fn admit(&mut self, probe: Probe, now: Instant) -> Result<(), Instant> {
        let Some(schedules) = &mut self.open else { return Ok(()) };
        let schedule = &mut schedules[probe as usize];
        if now < schedule.next {
            return Err(schedule.next);
        }
        schedule.gap = schedule.gap.mul_f64(1.5).min(schedule.longest);
        schedule.next = now + schedule.gap;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_on_a_run_spaces_probes_and_closes_on_a_success() {
        let (mut breaker, start) = (Breaker::default(), Instant::now());
        (0..3).for_each(|_| breaker.failed(start));
        assert!(!breaker.is_open());
        breaker.failed(start);
        let minute = (0..600).map(|tenths| start + Duration::from_millis(100 * tenths));
        assert_eq!(minute.filter(|now| breaker.admit(Probe::Costly, *now).is_ok()).count(), 14);
        breaker.succeeded();
        assert!(!breaker.is_open());
    }

    #[test]
    fn learns_to_let_a_stream_through_in_which_half_fail() {
        let (mut breaker, now) = (Breaker::default(), Instant::now());
        let mut random = fastrand::Rng::with_seed(1);
        let mut probes = 0;
        for _ in 0..100_000 {
            probes += u32::from(breaker.is_open());
            if random.bool() { breaker.succeeded() } else { breaker.failed(now) }
        }
        assert!(probes < 30, "{probes}");
    }
}
