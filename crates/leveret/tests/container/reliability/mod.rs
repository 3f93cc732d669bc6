//! Nothing is lost and nothing stalls: the guarantees of `docs/reliability.md`.

mod copies;
mod crashes;
mod delays;
mod format;
mod fuzz;
mod health;
mod timeouts;

use leveret::Retry;
use leveret::testkit::{MemoryBroker, Version};

use crate::harness::*;

/// Runs a test on the in-memory model of each version of RabbitMQ.
async fn on_each_version(test: impl AsyncFn(&Lab)) {
    for version in [Version::V3_10, Version::V4_2, Version::V4_3] {
        println!("on {version:?}");
        run(Lab::with_memory(MemoryBroker::with_version(version)), &test).await;
    }
}

/// One attempt, and one more after each of these delays.
fn delays<const N: usize>(delays: [Duration; N]) -> Retry {
    Retry::attempts(1).delays(delays.to_vec())
}

fn attempts(calls: &Recorder, number: usize) -> Vec<u32> {
    calls.of(number).iter().map(|call| call.attempt).collect()
}
