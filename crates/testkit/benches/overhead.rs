//! The time that a message takes through a container and the in-memory broker, to compare builds
//! with different features. `docs/performance.md` has the commands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_core::amqp::{Publication, Queue};
use leveret_core::{Broker, Container, Message, Result};
use leveret_testkit::MemoryBroker;

const MESSAGES: u32 = 500_000;
const RUNS: usize = 15;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let rabbit = MemoryBroker::new();
        rabbit.set_history(false);
        rabbit.declare(Queue::durable("jobs"));
        rabbit.publish_many(Publication::to_queue("jobs"), MESSAGES as usize);
        let broker = Broker::new(Arc::new(rabbit.clone()), vec!["amqp://localhost".parse()?])?;
        let began = Instant::now();
        let container =
            Container::builder(&broker).queue("jobs").start(async |_: Message| {}).await?;
        while container.status().succeeded < MESSAGES.into() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        best = best.min(began.elapsed());
    }
    println!("{:?} a message, the best of {RUNS} runs", best / MESSAGES);
    Ok(())
}
