//! leveret and the hand-written loops, as contenders in the benchmark.
//!
//! The harness has a small program for each client, so that the memory of a contender is that of
//! a worker which uses one.

pub mod by_hand;
pub mod container;
pub mod in_memory;
pub mod stream;

use std::env;

use anyhow::{Result, bail};
use leveret_workload::Job;
use tokio::runtime::Builder;

/// Plays the contender that the command line names, until the harness ends the process.
pub fn play<F>(contend: impl FnOnce(String, Job) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let (Some(name), Some(job)) = (env::args().nth(1), env::args().nth(2)) else {
        bail!("this is a part of `cargo xtask bench`");
    };
    let mut runtime = match name.as_str() {
        "leveret-memory" => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    // On a worker, which saves a loop from being woken across threads.
    runtime.block_on(runtime.spawn(contend(name, serde_json::from_str(&job)?)))?
}
