//! The figures that gauges and status lines show.

/// A container's figures at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How many handlers may run now: for each queue, in the direct layout.
    pub concurrency: usize,
    /// How many are running.
    pub running: usize,
    /// Messages that are here and wait for a handler.
    pub buffered: usize,
    /// The sum of all prefetch windows.
    pub prefetch: usize,
    /// Attempts that have succeeded since the start, with all that they published.
    pub succeeded: u64,
    /// Attempts that have failed since the start.
    pub failed: u64,
}
