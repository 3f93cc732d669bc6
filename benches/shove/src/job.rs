//! The JSON job that the harness passes on the command line.

use std::num::{NonZeroU16, NonZeroU64};

use serde::Deserialize;

/// The warm-up fields are ignored: there is no JIT to warm.
#[derive(Deserialize)]
pub struct Job {
    pub url: String,
    /// Needed only when the group scales.
    pub management_url: Option<String>,
    pub queue: String,
    pub messages: NonZeroU64,
    pub min: NonZeroU16,
    pub max: NonZeroU16,
    pub work: Work,
    #[serde(default)]
    pub tuning: Tuning,
    #[serde(default)]
    pub report_gaps: bool,
}

/// What a handler does with the cost that its message carries.
#[derive(Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Work {
    None,
    Sleep,
    Cpu,
    /// A downstream that slows down once more calls are inside it than its
    /// knee. Each knee holds for an equal share of the messages.
    Knee {
        knees: Vec<NonZeroU64>,
    },
}

/// Whatever is absent keeps shove's default.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// A fixed number of consumers instead of the range.
    pub consumers: Option<NonZeroU16>,
    /// Also the number of handlers that each consumer runs at once.
    pub prefetch: Option<NonZeroU16>,
    pub eager: bool,
}

impl Job {
    pub fn parse(json: &str) -> crate::Result<Self> {
        let job: Self = serde_json::from_str(json)?;
        if job.min > job.max {
            return Err("min exceeds max".into());
        }
        if matches!(&job.work, Work::Knee { knees } if knees.is_empty()) {
            return Err("knees is empty".into());
        }
        Ok(job)
    }

    /// The least and greatest number of consumers.
    pub fn consumers(&self) -> (u16, u16) {
        match self.tuning.consumers {
            Some(fixed) => (fixed.get(), fixed.get()),
            None => (self.min.get(), self.max.get()),
        }
    }
}
