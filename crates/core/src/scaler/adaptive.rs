//! The default scaler. `docs/scaling.md` explains it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Load, Scale, Scaler, Times};

/// A step up pays if handlers slow by less than this share of it, in logarithms: throughput
/// then grows by at least 0.4 of what the concurrency did.
const TOLERANCE: f64 = 0.6;
/// The same when the downstream seems shared.
const CROWDED_TOLERANCE: f64 = 0.15;
/// The same for a step down that ends with quicker handlers, but below this share of the best
/// throughput. Many steps, each
/// cheap by itself, would otherwise add up to a real loss.
const COSTLY_TOLERANCE: (f64, f64) = (0.9, 0.95);
/// Standard errors that make a difference real.
const CONFIDENCE: f64 = 2.5;
/// How often to double while no handler has finished.
const BLIND_STEP: Duration = Duration::from_millis(50);
/// Waiting messages that will start within this long do not begin a ramp.
const BRIEF_WAIT: Duration = Duration::from_millis(8);
/// The shortest measurement, outside a ramp.
const BLOCK: Duration = Duration::from_millis(50);
/// The most blocks between probes, and in one.
const MAX_BLOCKS: u32 = 16;
/// Spare slots for this long mean that the backlog is gone.
const LULL: Duration = Duration::from_millis(250);
/// Spare slots for this long are given up.
const SINK_AFTER: Duration = Duration::from_secs(3);
const DOUBLE: f64 = std::f64::consts::LN_2;

/// Looks for the smallest concurrency that gives nearly full throughput.
///
/// A backlog is unlimited demand, so its depth cannot say when to stop; the handlers' own speed
/// can. This doubles while messages wait and each step pays, then probes up and down, and sinks
/// when slots are spare. It has no settings.
#[derive(Debug, Default)]
pub struct AdaptiveScaler(Option<Search>);

impl Scaler for AdaptiveScaler {
    fn on_load(&mut self, load: &Load) -> Option<Scale> {
        let search = self.0.get_or_insert_with(|| Search::new(load));
        let (to, reason) = search.observe(load)?;
        let to = to.clamp(load.limits.min, load.limits.max);
        search.move_to(to, load.now);
        (to != load.limits.current).then_some(Scale { to, reason })
    }
}

type Move = Option<(usize, &'static str)>;

#[derive(Debug)]
struct Search {
    phase: Phase,
    /// The concurrency that is being measured, and since when.
    level: usize,
    since: Instant,
    /// Attempts still to ignore, since they began at the level before.
    stale: u64,
    /// The times at this level that are not yet judged, and when the first of them came.
    block: Times,
    block_began: Instant,
    /// The step that led to this level, while it may be undone: from where, and the times there.
    step: Option<(usize, Times)>,
    /// The recent share of samples in which messages waited for a slot.
    pressure: f64,
    spare: Spare,
    /// The last mean handler time, in seconds.
    usual: Option<f64>,
    /// The time of the first handlers to finish after blind steps, in seconds.
    first: Option<f64>,
    /// The best throughput of this backlog, slowly forgotten, and the handler time that it had.
    best: (f64, f64),
    /// The next probe, as the logarithm of a ratio.
    stride: f64,
    /// Blocks to rest after a probe that changed nothing.
    rest: u32,
}

#[derive(Debug)]
enum Phase {
    /// No backlog.
    Spare,
    /// Doubling. `blind` is when that began, until the first handler finishes.
    Ramp { blind: Option<Instant> },
    /// Staying for some more blocks, and gathering the times to judge the next probe against.
    Rest { blocks: u32, base: Times },
    /// Trying the step in `step`.
    Probe,
}

/// The mean number of running handlers since messages last waited.
#[derive(Debug)]
struct Spare {
    since: Instant,
    samples: usize,
    running: usize,
}

impl Spare {
    fn new(since: Instant) -> Self {
        Self { since, samples: 0, running: 0 }
    }
}

impl Search {
    fn new(load: &Load) -> Self {
        Self {
            phase: Phase::Spare,
            level: load.limits.current,
            since: load.now,
            stale: 0,
            block: Times::default(),
            block_began: load.now,
            step: None,
            pressure: 0.0,
            spare: Spare::new(load.now),
            usual: None,
            first: None,
            best: (0.0, 0.0),
            stride: 0.0,
            rest: 0,
        }
    }

    fn move_to(&mut self, level: usize, now: Instant) {
        self.stale = self.level.max(level) as u64;
        (self.level, self.since, self.block) = (level, now, Times::default());
    }

    fn observe(&mut self, load: &Load) -> Move {
        if load.limits.current != self.level {
            // Someone else moved the bounds.
            self.move_to(load.limits.current, load.now);
            (self.phase, self.step) = (Phase::Spare, None);
        }
        let was_settled = self.stale == 0;
        self.measure(load);
        if load.overloaded > 0 && was_settled {
            self.stride = -self.finest_stride();
            self.start_rest(self.rest.max(4));
            return Some((self.level * 7 / 10, "the downstream is overloaded"));
        }
        if load.throttled {
            self.pressure = 0.0;
            return None;
        }
        // Not quite every slot: among many, some are always between two messages.
        let saturated = load.running * 10 >= self.level * 9 && self.is_backlog(load);
        self.pressure += 0.3 * (f64::from(u8::from(saturated)) - self.pressure);
        if self.pressure < 0.6 {
            return self.with_spare_slots(load);
        }
        self.spare = Spare::new(load.now);
        if !saturated {
            return None;
        }
        match self.phase {
            Phase::Spare => {
                (self.phase, self.best) = (Phase::Ramp { blind: Some(load.now) }, (0.0, 0.0));
                self.double(load)
            }
            Phase::Ramp { blind: Some(began) } => self.ramp_blindly(load, began),
            Phase::Ramp { blind: None } => self.ramp(load),
            Phase::Rest { blocks, base } => self.rest(load, blocks, base),
            Phase::Probe => self.probe(load),
        }
    }

    fn measure(&mut self, load: &Load) {
        let finished = load.succeeded.count() + load.failed;
        if let (Phase::Ramp { blind: Some(began) }, 1..) = (&self.phase, finished) {
            let stepped_blind = self.since > *began && load.succeeded.count() > 0;
            self.first = stepped_blind.then(|| load.succeeded.seconds());
            self.phase = Phase::Ramp { blind: None };
        }
        if self.stale > 0 {
            self.stale = self.stale.saturating_sub(finished);
            self.block_began = load.now;
        } else {
            self.block += load.succeeded;
        }
        if let Some(mean) = self.block.mean().or(load.succeeded.mean()) {
            self.usual = Some(mean.as_secs_f64());
        }
    }

    /// At the maximum, slow jobs are not fetched ahead, so busy slots are the only sign. Below it,
    /// a queue that clears in a moment is no reason to start growing.
    fn is_backlog(&self, load: &Load) -> bool {
        let delay = self.usual.map(|usual| usual * load.waiting as f64 / self.level as f64);
        let is_brief = delay.is_some_and(|delay| delay < BRIEF_WAIT.as_secs_f64());
        self.level >= load.limits.max
            || load.waiting > 0 && !(is_brief && matches!(self.phase, Phase::Spare))
    }

    fn with_spare_slots(&mut self, load: &Load) -> Move {
        self.spare.samples += 1;
        self.spare.running += load.running;
        let lasted = load.now - self.spare.since;
        if lasted > LULL {
            (self.phase, self.step) = (Phase::Spare, None);
        }
        if lasted < SINK_AFTER {
            return None;
        }
        // The number running varies by about its square root, so that is the unit of headroom.
        let busy = self.spare.running as f64 / self.spare.samples as f64;
        let enough = ((1.25 * busy + 2.5 * busy.sqrt()) as usize).max(load.limits.min);
        self.spare = Spare::new(load.now);
        if enough * 8 > self.level * 7 {
            self.block = if load.running == 0 { self.block } else { Times::default() };
            return None;
        }
        Some((enough.max(self.level / 4), "slots are spare"))
    }

    /// With nothing to judge by, trust the maximum, unless handlers are late by their own standard.
    fn ramp_blindly(&mut self, load: &Load, began: Instant) -> Move {
        let overdue =
            self.usual.is_some_and(|usual| (load.now - began).as_secs_f64() > 2.0 * usual);
        let due = load.now - self.since >= BLIND_STEP && self.level < load.limits.max;
        (due && !overdue).then_some((self.level * 2, "messages wait, and no handler has finished"))
    }

    fn ramp(&mut self, load: &Load) -> Move {
        if self.block.count() < self.level as u64 {
            return None;
        }
        self.note_rate(self.block);
        // Steps taken blind may have gone far past a knee, which only the first times can show.
        let slowdown = self.first.take().map_or(0.0, |first| (self.block.seconds() / first).ln());
        if slowdown > 1.0 + 4.0 * self.block.spread().sqrt() {
            self.stride = -slowdown / 2.0;
            return self.start_probe(load, self.block);
        }
        if let Some((from, before)) = self.step {
            let excess = self.excess_slowdown(from, &before);
            if excess > CONFIDENCE {
                self.stride = -DOUBLE / 3.0;
                self.start_rest(1);
                return Some((from, "the last step slowed the handlers"));
            }
            // Noise gets the benefit of the doubt, after a second look.
            if excess > 0.0 && self.block.count() < (4 * self.level as u64).max(16) {
                return None;
            }
        }
        self.double(load)
    }

    fn double(&mut self, load: &Load) -> Move {
        if self.level >= load.limits.max {
            self.stride = -self.finest_stride();
            let in_doubt =
                self.step.is_some_and(|(from, before)| self.excess_slowdown(from, &before) > 0.0);
            self.start_rest(if in_doubt { 1 } else { MAX_BLOCKS / 2 });
            return None;
        }
        self.step = (self.block.count() > 0).then_some((self.level, self.block));
        Some((self.level * 2, "messages wait, and every slot is busy"))
    }

    fn start_rest(&mut self, blocks: u32) {
        self.rest = blocks.clamp(1, MAX_BLOCKS);
        self.step = None;
        self.phase = Phase::Rest { blocks: self.rest, base: Times::default() };
    }

    fn rest(&mut self, load: &Load, blocks: u32, mut base: Times) -> Move {
        if self.blocks_measured(load.now) == 0 {
            return None;
        }
        let block = std::mem::take(&mut self.block);
        self.block_began = load.now;
        if base.count() > 0 {
            let (slowdown, error) = block.slowdown(&base);
            if slowdown.abs() > 0.25_f64.max(1.5 * CONFIDENCE * error) {
                // The downstream changed. This block may straddle that, so measure once more.
                self.stride = (DOUBLE / 2.0).copysign(-slowdown);
                self.start_rest(1);
                return None;
            }
        }
        base += block;
        self.note_rate(base);
        self.phase = Phase::Rest { blocks: blocks.saturating_sub(1), base };
        if blocks > 1 {
            return None;
        }
        if self.is_crowded(self.level, &base) && self.rest < MAX_BLOCKS {
            self.stride = -self.stride.abs();
        }
        if self.target(load) == self.level {
            self.stride = -self.stride;
        }
        self.start_probe(load, base)
    }

    fn start_probe(&mut self, load: &Load, base: Times) -> Move {
        let to = self.target(load);
        if to == self.level {
            self.stride = self.finest_stride().copysign(-self.stride);
            self.start_rest(self.rest * 2);
            return None;
        }
        (self.phase, self.step) = (Phase::Probe, Some((self.level, base)));
        Some((to, if to > self.level { "probing upward" } else { "probing downward" }))
    }

    fn probe(&mut self, load: &Load) -> Move {
        let blocks = self.blocks_measured(load.now);
        let (from, before) = self.step.filter(|_| blocks > 0)?;
        let excess = self.excess_slowdown(from, &before);
        // A spare slot costs less than a missing one, so going up takes less evidence, as does
        // going back.
        let (gain, enough) = match self.level > from {
            true => (-excess, CONFIDENCE / 2.0),
            false => (excess, CONFIDENCE),
        };
        if (-CONFIDENCE / 2.0..enough).contains(&gain) && blocks < MAX_BLOCKS.into() {
            return None;
        }
        if gain > enough - CONFIDENCE / 2.0 {
            self.rest = 1;
            self.stride = (self.stride * 1.5).clamp(-DOUBLE, DOUBLE);
            return self.start_probe(load, self.block);
        }
        self.stride = (self.stride.abs() / 2.0).max(self.finest_stride()).copysign(-self.stride);
        self.start_rest(self.rest * 2);
        Some((from, "the probe did not pay"))
    }

    /// By how many standard errors the higher of two levels is slower than it may be.
    fn excess_slowdown(&self, from: usize, before: &Times) -> f64 {
        let step = (self.level as f64 / from as f64).ln();
        let (slowdown, error) = self.block.slowdown(before);
        let is_crowded = self.is_crowded(from, before) && self.is_crowded(self.level, &self.block);
        let seconds = self.block.seconds();
        let is_costly =
            seconds < self.best.1 && self.level as f64 / seconds < COSTLY_TOLERANCE.1 * self.best.0;
        let tolerance = match () {
            _ if is_crowded => CROWDED_TOLERANCE,
            // A longer step escapes a collapse, whose stragglers spoil the measurement.
            _ if is_costly && (-1.0..0.0).contains(&step) => COSTLY_TOLERANCE.0,
            _ => TOLERANCE,
        };
        (slowdown * step.signum() - tolerance * step.abs()) / error
    }

    /// Whether we have been faster, with quicker handlers. Others are then likely to share the
    /// downstream, and to suffer the part of each step up that we cannot see.
    fn is_crowded(&self, level: usize, times: &Times) -> bool {
        level as f64 / times.seconds() < 0.9 * self.best.0 && times.seconds() > 1.2 * self.best.1
    }

    /// A block is one attempt for each slot, and no less than a few attempts and [`BLOCK`].
    fn blocks_measured(&self, now: Instant) -> u64 {
        let by_time = (now - self.block_began).div_duration_f64(BLOCK) as u64;
        by_time.min(self.block.count() / self.level.max(8) as u64)
    }

    /// Remembers as much of the throughput at this level as noise cannot explain.
    fn note_rate(&mut self, times: Times) {
        let sure = self.level as f64 / times.seconds() * (-CONFIDENCE * times.error()).exp();
        self.best.0 *= 0.9999;
        if sure > self.best.0 && times.count() >= 32 {
            self.best = (sure, times.seconds());
        }
    }

    /// Small steps find a knee closely, but drown in uneven handler times.
    fn finest_stride(&self) -> f64 {
        if self.block.count() > 1 && self.block.spread() > 0.1 { 0.2 } else { 0.12 }
    }

    fn target(&self, load: &Load) -> usize {
        let scaled = (self.level as f64 * self.stride.exp()).round() as usize;
        let moved = match self.stride > 0.0 {
            true => scaled.max(self.level + 1),
            false => scaled.min(self.level - 1),
        };
        moved.clamp(load.limits.min, load.limits.max)
    }
}
