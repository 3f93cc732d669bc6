//! What the benchmark and its contenders say to each other, and the work that contenders do.
//!
//! A contender is a process. It gets a [`Job`] as JSON on its command line, consumes messages
//! whose bodies are [`Task`]s, prints one [`Event`] a line, and exits when its standard input
//! closes. `benches/spring` does the same in Java.

pub mod body;
mod protocol;
mod workload;

pub use protocol::{Event, Feature, Job, Task, Tuning, Work};
pub use workload::Workload;
