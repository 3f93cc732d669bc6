//! A minimal worker. It runs until Ctrl-C or SIGTERM.

use leveret::amqp::Queue;
use leveret::{Container, Json};
use leveret_examples::Order;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let broker = leveret_examples::broker()?;
    let container = Container::builder(&broker)
        .declare(Queue::quorum("example.worker"))
        .queue("example.worker")
        .concurrency(1..=64)
        .start(|Json(order): Json<Order>| async move { println!("shipped {order:?}") })
        .await?;
    println!("consuming from example.worker");
    Ok(container.run_until(leveret::shutdown_signal()).await?)
}
