//! A summary of handler times.

use std::ops::AddAssign;
use std::time::Duration;

/// The count, mean and spread of some handler times.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    count: u64,
    sum: f64,
    squares: f64,
}

impl Times {
    /// Adds one time.
    pub fn record(&mut self, time: Duration) {
        self.record_many(1, time);
    }

    pub(crate) fn record_many(&mut self, count: u32, time: Duration) {
        // Never zero, so that times can be divided by each other.
        let seconds = time.as_secs_f64().max(1e-9);
        let sum = seconds * f64::from(count);
        *self += Self { count: count.into(), sum, squares: sum * seconds };
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<Duration> {
        (self.count > 0).then(|| Duration::from_secs_f64(self.seconds()))
    }

    pub(super) fn seconds(&self) -> f64 {
        self.sum / self.count as f64
    }

    /// The variance of the times over their squared mean.
    pub(super) fn spread(&self) -> f64 {
        (self.squares * self.count as f64 / (self.sum * self.sum) - 1.0).max(0.0)
    }

    /// The standard error of the logarithm of the mean.
    pub(super) fn error(&self) -> f64 {
        self.error_given(self.spread())
    }

    /// A few samples can agree by chance, so they are never taken for exact.
    fn error_given(&self, spread: f64) -> f64 {
        let count = self.count as f64;
        ((spread + 4.0 / count) / count).sqrt()
    }

    /// The logarithm of how much slower these are than `before`, and its standard error. Samples
    /// tend to miss a long tail, so the wider spread is assumed of both.
    pub(super) fn slowdown(&self, before: &Self) -> (f64, f64) {
        let spread = self.spread().max(before.spread());
        let error = self.error_given(spread).hypot(before.error_given(spread));
        ((self.seconds() / before.seconds()).ln(), error)
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }
}
