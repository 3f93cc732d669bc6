//! Retries in place, a retry that the broker holds, and parking.

use std::time::Duration;

use leveret::amqp::{Publication, Queue};
use leveret::{Container, Event, Retry};
use leveret_examples::{Order, ship};

const QUEUE: &str = "example.retries";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let broker = leveret_examples::broker()?;
    let container = Container::builder(&broker)
        .declare(Queue::quorum(QUEUE))
        .queue(QUEUE)
        .retry(Retry::attempts(2).delays(vec![Duration::from_secs(1)]))
        .start(ship)
        .await?;
    let mut events = container.events();

    for (id, item) in (1..).zip(["carrot", "clover", "lettuce", "anvil"]) {
        broker
            .publish(Publication::to_queue(QUEUE).json(&Order { id, item: item.into() })?)
            .await?;
    }

    let mut parked = 0;
    while parked < 2 {
        match events.recv().await? {
            Event::AttemptFailed { attempt, reason, .. } => println!("attempt {attempt}: {reason}"),
            Event::Delayed { delay, .. } => println!("the broker holds it for {delay:?}"),
            Event::Parked { reason, .. } => {
                println!("parked in {QUEUE}.parked: {reason}");
                parked += 1;
            }
            _ => {}
        }
    }
    Ok(container.stop().await?)
}
