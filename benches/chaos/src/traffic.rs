//! The producer, and the reader of the parking queues. Both go past the fault proxies.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use leveret::amqp::{Publication, Queue};
use leveret::{BlockingQueueConsumer, Broker, Client};
use leveret_rig::Node;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::ledger::SharedLedger;
use crate::worker::{QUEUES, Temper, number};

const PAUSE: Duration = Duration::from_millis(50);

/// What the producer sends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flow {
    Nothing,
    /// No message that will be delayed or parked.
    WithoutCopies,
    Everything,
}

pub(crate) struct Traffic {
    pub(crate) broker: Broker,
    /// Locked while a batch is under way.
    flow: Arc<Mutex<Flow>>,
    pub(crate) runtime: Runtime,
}

impl Traffic {
    pub(crate) fn start(nodes: &[Node], ledger: &SharedLedger, rate: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let first = Broker::builder(nodes[0].url()).backend(Client::Lapin);
        let broker = nodes[1..].iter().fold(first, |b, node| b.failover(node.url())).build()?;
        for queue in QUEUES {
            runtime.block_on(broker.declare(Queue::quorum(queue)))?;
            runtime.spawn(read_parked(broker.clone(), queue, ledger.clone()));
        }
        let flow = Arc::new(Mutex::new(Flow::Nothing));
        runtime.spawn(produce(broker.clone(), flow.clone(), ledger.clone(), rate));
        Ok(Self { broker, flow, runtime })
    }

    /// Returns once the batch that is under way has its confirms.
    pub(crate) fn set(&self, flow: Flow) {
        *self.flow.blocking_lock() = flow;
    }
}

/// Never sends a message twice, so no duplicate is its doing.
async fn produce(broker: Broker, flow: Arc<Mutex<Flow>>, ledger: SharedLedger, rate: usize) {
    let began = Instant::now();
    loop {
        let pause = sleep(PAUSE);
        let flow = flow.lock().await;
        if *flow != Flow::Nothing {
            let mut numbers = {
                let mut ledger = ledger.lock();
                // It makes up for the time that faults take, at up to twice the rate.
                let due = (rate as f64 * began.elapsed().as_secs_f64()) as usize;
                let usual = (rate as f64 * PAUSE.as_secs_f64()) as usize;
                let first = ledger.next;
                ledger.next += due.saturating_sub(ledger.confirmed).clamp(usual, 2 * usual);
                Vec::from_iter(first..ledger.next)
            };
            numbers.retain(|n| *flow == Flow::Everything || !Temper::of(*n).needs_copy());
            let message = |n: &usize| numbered(QUEUES[n % QUEUES.len()], *n);
            if broker.publish_all(&Vec::from_iter(numbers.iter().map(message))).await.is_ok() {
                ledger.lock().confirm(&numbers);
            }
        }
        drop(flow);
        pause.await;
    }
}

pub(crate) fn numbered(queue: &str, number: usize) -> Publication {
    Publication::to_queue(queue).body(number.to_string())
}

/// Leaves it to the workers to declare the parking queue, at first and after each deletion.
async fn read_parked(broker: Broker, queue: &str, ledger: SharedLedger) {
    let parking = format!("{queue}.parked");
    loop {
        if let Ok(mut reader) = BlockingQueueConsumer::start(&broker, [&parking], 100).await {
            while let Ok(next) = reader.next_message(Duration::from_secs(3)).await {
                if let Some((message, ack)) = next {
                    if let Ok(number) = number(&message) {
                        ledger.lock().park(number, message.redelivered());
                    }
                    ack.ack();
                } else if let Ok(Some(info)) = broker.inspect_queue(&parking).await
                    && info.consumers == 0
                {
                    // RabbitMQ 3.10 can accept and forget a subscription to a queue being created.
                    break;
                }
            }
        }
        sleep(4 * PAUSE).await;
    }
}
