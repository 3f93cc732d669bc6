//! A server that answers requests, and a client with a reply queue of its own.

use leveret::amqp::{Publication, Queue};
use leveret::{Container, Json, Message, State};
use tokio::sync::mpsc;

const QUEUE: &str = "example.sums";

async fn add(Json(terms): Json<Vec<i32>>) -> Json<i64> {
    Json(terms.into_iter().map(i64::from).sum())
}

type Answers = mpsc::UnboundedSender<(Option<String>, i64)>;

async fn collect(State(answers): State<Answers>, reply: Message, Json(sum): Json<i64>) {
    answers.send((reply.properties().correlation_id, sum)).ok();
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let broker = leveret_examples::broker()?;
    let server = Container::builder(&broker).declare(Queue::durable(QUEUE)).queue(QUEUE);
    let server = server.start(add).await?;

    let (answers, mut answered): (Answers, _) = mpsc::unbounded_channel();
    let client = Container::builder(&broker).declare(Queue::broker_named("replies"));
    let client = client.queue("replies").state(answers).start(collect).await?;

    let mut request = Publication::to_queue(QUEUE).json(&[20, 22])?;
    request.properties.reply_to = Some(client.queue_name("replies"));
    request.properties.correlation_id = Some("first".into());
    broker.publish(request).await?;

    if let Some((Some(id), sum)) = answered.recv().await {
        println!("the answer to {id} is {sum}");
    }
    client.stop().await?;
    Ok(server.stop().await?)
}
