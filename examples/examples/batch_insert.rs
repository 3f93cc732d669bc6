//! Inserts orders into SQLite, a hundred to a statement. A bad message is parked by itself.

use std::time::Duration;

use leveret::amqp::{Publication, Queue};
use leveret::{Batch, Container, Json, State};
use leveret_examples::Order;
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{QueryBuilder, SqlitePool};

const QUEUE: &str = "example.batches";

async fn insert(State(db): State<SqlitePool>, orders: Batch<Json<Order>>) -> sqlx::Result<()> {
    println!("inserting {} orders", orders.len());
    // A message can come twice, so the insert must be safe to repeat.
    let mut insert = QueryBuilder::new("insert or ignore into orders (id, item) ");
    insert.push_values(orders, |mut row, Json(order)| {
        row.push_bind(order.id).push_bind(order.item);
    });
    insert.build().execute(&db).await.map(drop)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let db = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    sqlx::query("create table orders (id integer primary key, item text)").execute(&db).await?;

    let broker = leveret_examples::broker()?;
    let container = Container::builder(&broker)
        .declare(Queue::quorum(QUEUE))
        .queue(QUEUE)
        .batch(100, Duration::from_millis(200))
        .state(db.clone())
        .start(insert)
        .await?;

    let order = |id| Publication::to_queue(QUEUE).json(&Order { id, item: "carrot".into() });
    broker.publish_all(&(1..=250).map(order).collect::<Result<Vec<_>, _>>()?).await?;
    while container.status().succeeded < 250 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    container.stop().await?;

    let rows: i64 = sqlx::query_scalar("select count(*) from orders").fetch_one(&db).await?;
    println!("{rows} rows");
    Ok(())
}
