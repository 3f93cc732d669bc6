//! The contenders that this program plays itself.

mod by_hand;
mod container;

use anyhow::{Result, bail};
use leveret::Client;
use leveret_workload::Job;
use tokio::runtime::Builder;

use crate::contender::Contender;

/// Consumes until the harness ends the process.
pub(crate) fn run(contender: Contender, job: Job) -> Result<()> {
    let mut runtime = match contender {
        Contender::LeveretMemory => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    // On a worker, which saves a loop from being woken across threads.
    runtime.block_on(runtime.spawn(async move {
        match contender {
            Contender::LeveretLapin | Contender::LeveretFixed => {
                container::on_rabbitmq(&job, Client::Lapin).await
            }
            Contender::LeveretAmqprs => container::on_rabbitmq(&job, Client::Amqprs).await,
            Contender::LeveretMemory => container::in_memory(&job).await,
            Contender::LeveretStream => crate::stream::container(&job).await,
            Contender::StreamLoop => crate::stream::by_hand(&job).await,
            Contender::LapinBatch => by_hand::lapin(&job, 64).await,
            Contender::LapinEach => by_hand::lapin(&job, 1).await,
            Contender::AmqprsBatch => by_hand::amqprs(&job, 64).await,
            Contender::AmqprsEach => by_hand::amqprs(&job, 1).await,
            _ => bail!("{} is another program", contender.name()),
        }
    }))?
}
