//! Automatic prefetch: enough to keep handlers busy over the round trip, and no more.

use std::num::NonZeroU16;
use std::time::Duration;

use tokio::time::Instant;

/// The most messages to hold beyond those being handled. With the broker's largest message, this
/// is the hard bound on memory.
const MAX_AHEAD: f64 = 2000.0;
/// The same at millions a second, which only a stream reaches.
const MAX_AHEAD_IN_A_TORRENT: f64 = 8000.0;
/// Work to keep in hand on top of two round trips, for the broker's own hiccups.
const CUSHION: Duration = Duration::from_millis(20);
/// The most messages for that in a container, since more would only fall out of the processor's cache.
const CUSHION_CAP: usize = 400;
/// The least that this leaves to each channel, and to each window.
const CHANNEL_CAP: usize = 64;
const WINDOW_CAP: usize = 16;
/// That cap never leaves less work than this, which is how long another thread may take to wake.
const LEAST_CUSHION: Duration = Duration::from_millis(1);
/// A window that is far too large for this long is shrunk.
const SHRINK_AFTER: Duration = Duration::from_secs(10);
/// Messages that would wait this long for a handler are handed back.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// What one subscription has to keep supplied.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demand {
    /// Its share of the handlers, times the size of a batch.
    pub(crate) slots: f64,
    /// The fewest messages with which a handler can go on.
    pub(crate) least: usize,
    /// Its share of the least concurrency, which no byte budget may undercut.
    pub(crate) floor: usize,
    /// Whether the scaler could add slots, and must see messages waiting to know that it should.
    pub(crate) may_grow: bool,
    /// Messages that hold a place in the window but no slot: waiting for a retry, a key or a copy.
    pub(crate) aside: usize,
    /// Those that only wait for a confirm. More of them would wait longer, so they count as cushion.
    pub(crate) sending: usize,
    /// How long a message holds its slot, if known.
    pub(crate) pace: Option<Duration>,
    /// Messages finished per second.
    pub(crate) rate: f64,
    pub(crate) round_trip: Duration,
    /// The mean size of a body, or 0 if unknown.
    pub(crate) body: u64,
    /// Its share of the byte budget.
    pub(crate) budget: u64,
    /// How many other channels of the container may be busy.
    pub(crate) other_channels: usize,
    /// How many other windows on this channel are.
    pub(crate) other_windows: usize,
}

impl Demand {
    /// The prefetch to start with, or the least that will do.
    pub(crate) fn needed(&self) -> NonZeroU16 {
        self.bounded(self.places() + self.extra())
    }

    /// The prefetch to ask for, with room to grow before the next resize.
    pub(crate) fn ample(&self) -> NonZeroU16 {
        let headroom = if self.may_grow { self.places() / 4.0 } else { 0.0 };
        self.bounded(self.places() + headroom + (2.0 * self.extra()).min(self.most_ahead()))
    }

    /// The messages that may be in a handler.
    fn places(&self) -> f64 {
        self.slots.ceil().max(self.least as f64).max(1.0)
    }

    fn most_ahead(&self) -> f64 {
        (2.0 * self.rate * LEAST_CUSHION.as_secs_f64()).clamp(MAX_AHEAD, MAX_AHEAD_IN_A_TORRENT)
    }

    fn extra(&self) -> f64 {
        let (channels, windows) = (self.other_channels + 1, self.other_windows + 1);
        let capacity = |slots: f64| self.pace.map_or(0.0, |pace| slots / pace.as_secs_f64());
        // The rate seen is capped by the window itself, so twice that lets the window grow.
        let rate = capacity(self.places()).min(2.0 * self.rate);
        // Many small windows also hold each other back, since the broker serves them badly.
        let unhindered = rate.max(capacity(self.slots).min(2.0 * self.rate * windows as f64));
        let cap = ((CUSHION_CAP / channels).max(CHANNEL_CAP) / windows).max(WINDOW_CAP);
        let cap = (cap as f64).max(rate * LEAST_CUSHION.as_secs_f64());
        let cushion = (unhindered * CUSHION.as_secs_f64() + self.sending as f64).min(cap);
        let ahead = rate * 2.0 * self.round_trip.as_secs_f64() + cushion;
        (ahead.round().max(u8::from(self.may_grow).into()) + self.aside as f64)
            .min(self.most_ahead())
    }

    fn bounded(&self, count: f64) -> NonZeroU16 {
        let affordable = self.budget.checked_div(self.body).unwrap_or(u64::MAX);
        let count = (count as u64).min(affordable).max(self.floor as u64);
        NonZeroU16::new(count.try_into().unwrap_or(u16::MAX)).unwrap_or(NonZeroU16::MIN)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resize {
    To(NonZeroU16),
    /// Shrink, and hand back what is already here beyond the new size.
    Shed(NonZeroU16),
}

/// Grows a window at once and shrinks it reluctantly, since each resize costs round trips.
#[derive(Debug, Default)]
pub(crate) struct Sizer {
    oversized_since: Option<Instant>,
}

impl Sizer {
    /// Decides for a window of `current` whose queue has `unfinished` messages here.
    pub(crate) fn review(
        &mut self,
        now: Instant,
        current: NonZeroU16,
        unfinished: u64,
        demand: &Demand,
    ) -> Option<Resize> {
        let (needed, ample) = (demand.needed(), demand.ample());
        if u32::from(current.get()) <= 2 * u32::from(ample.get()) {
            self.oversized_since = None;
            // A new window fills at once, on top of what earlier ones have left here.
            let is_short = needed > current && unfinished < needed.get().into();
            return is_short.then_some(Resize::To(ample));
        }
        let surplus = unfinished.saturating_sub(ample.get().into());
        let rounds = surplus as f64 / demand.places();
        let wait = rounds * demand.pace.unwrap_or_default().as_secs_f64();
        if wait > MAX_WAIT.as_secs_f64() || surplus.saturating_mul(demand.body) > demand.budget {
            return Some(Resize::Shed(ample));
        }
        let over_budget = u64::from(current.get()).saturating_mul(demand.body) > demand.budget;
        let since = *self.oversized_since.get_or_insert(now);
        // A message or two are not worth it, and the next retry would ask for them back.
        let is_worth_it = current.get() - ample.get() > 2;
        (over_budget || is_worth_it && now - since >= SHRINK_AFTER).then(|| {
            self.oversized_since = None;
            Resize::To(ample)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steady(slots: u32, pace: Duration) -> Demand {
        let slots = f64::from(slots);
        let rate = slots / pace.as_secs_f64();
        Demand { slots, pace: Some(pace), rate, body: 100, budget: 64 << 20, ..Demand::default() }
    }

    fn size(count: u16) -> NonZeroU16 {
        count.try_into().unwrap()
    }

    #[test]
    fn slow_jobs_are_not_hoarded() {
        assert_eq!(steady(4, Duration::from_secs(10)).ample(), size(4));
    }

    #[test]
    fn quick_jobs_cover_the_round_trip_up_to_a_cap() {
        let near = steady(1, Duration::from_millis(1));
        let far = Demand { round_trip: Duration::from_millis(50), ..near.clone() };
        assert_eq!((near.needed(), far.needed()), (size(21), size(121)));
        let quick = |pace| Demand { round_trip: far.round_trip, ..steady(1, pace) }.ample();
        assert_eq!(quick(Duration::from_micros(2)), size(2001));
        assert_eq!(quick(Duration::from_nanos(1)), size(8001));
    }

    #[test]
    fn many_windows_get_what_the_handler_could_do_with() {
        let one_of = |windows: u16, pace| Demand {
            slots: 1.0 / f64::from(windows),
            other_windows: usize::from(windows) - 1,
            rate: 2.0,
            ..steady(1, pace)
        };
        assert_eq!(one_of(500, Duration::from_micros(1)).ample(), size(33));
        assert_eq!(one_of(500, Duration::from_millis(1)).ample(), size(1));
        assert_eq!(one_of(2, Duration::from_micros(1)).ample(), size(1), "a trickle");
    }

    #[test]
    fn large_bodies_meet_the_budget_but_not_below_the_floor() {
        let large = Demand { body: 10 << 20, ..steady(64, Duration::from_millis(1)) };
        assert_eq!(large.ample(), size(6));
        assert_eq!(Demand { floor: 8, ..large }.ample(), size(8));
    }

    #[test]
    fn a_large_window_shrinks_late_unless_its_messages_would_wait_long() {
        let (mut sizer, now) = (Sizer::default(), Instant::now());
        let slow = steady(1, Duration::from_secs(5));
        assert_eq!(sizer.review(now, size(500), 1, &slow), None);
        assert_eq!(
            sizer.review(now + SHRINK_AFTER, size(500), 1, &slow),
            Some(Resize::To(size(1)))
        );
        assert_eq!(sizer.review(now, size(500), 500, &slow), Some(Resize::Shed(size(1))));
    }
}
