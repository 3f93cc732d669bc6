//! Stands in for the meters when the `metrics` feature is off.

use super::Attempt;
use crate::Status;

#[derive(Default)]
pub(crate) struct QueueMeters {}

impl QueueMeters {
    pub(crate) fn record(&mut self, _: &str, _: &Attempt<'_>) {}

    pub(crate) fn count_success(&self, _: usize, _: usize) {}
}

pub(crate) fn count_outcome(_: &str, _: &str, _: &'static str) {}

pub(crate) fn count_reconnect(_: &str) {}

pub(crate) fn set_gauges(_: &str, _: &Status) {}
