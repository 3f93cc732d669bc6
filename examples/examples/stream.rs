//! A super stream, read in order within each customer. A second run resumes where this one stops.
//!
//! The broker needs the plugin `rabbitmq_stream`. `STREAM_PORT` gives its port, if not 5552.

use leveret::stream::{Native, Start, SuperStream};
use leveret::{Json, Message, State};
use leveret_examples::Order;
use tokio::sync::mpsc;

const NAME: &str = "example.stream";

async fn bill(State(billed): State<mpsc::Sender<()>>, message: Message, Json(order): Json<Order>) {
    let (partition, offset) = (message.queue(), message.offset().unwrap_or_default());
    println!("billed order {} from {partition} at offset {offset}", order.id);
    billed.send(()).await.ok();
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let broker = leveret_examples::broker()?;
    let port = std::env::var("STREAM_PORT").map_or(Ok(5552), |port| port.parse())?;

    let orders = SuperStream::new(NAME, 3).argument("x-max-age", "1h");
    broker.declare_super_stream(&orders).await?;
    for id in 0..9 {
        let (customer, order) =
            (format!("customer {}", id % 4), Order { id, item: "carrot".into() });
        broker.publish(orders.publication(&customer).json(&order)?).await?;
    }

    // Processes that share the name share the partitions.
    let streams = broker.streams().protocol(Native::new().port(port));
    let builder = streams.name("billing").start_at(Start::First).read_super_stream(NAME).await?;
    let (billed, mut bills) = mpsc::channel::<()>(1);
    let container = builder.state(billed).start(bill).await?;

    for _ in 0..9 {
        bills.recv().await;
    }
    drop(bills);
    container.stop().await?;
    println!("the offsets are stored");
    Ok(())
}
