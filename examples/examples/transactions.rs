//! Applies each deposit to SQLite once, even if the process dies between the commit and the ack.
//!
//! `transactions bank.db crash` sends a deposit and dies at just that point. Then
//! `transactions bank.db` gets the deposit again, and leaves the balance as it is.

use std::time::Duration;

use anyhow::Context;
use leveret::amqp::{Publication, Queue};
use leveret::handler::{Call, Middleware, Next, TransactionManager};
use leveret::{Container, Failure, Json, Message, Outcome, Transaction, async_trait};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Sqlite, SqlitePool};

const QUEUE: &str = "example.transactions";
const SCHEMA: &str = "
    create table if not exists handled (message_id text primary key);
    create table if not exists account as select 0 as balance;";

type Tx = sqlx::Transaction<'static, Sqlite>;

struct Database(SqlitePool);

#[async_trait]
impl TransactionManager for Database {
    type Transaction = Tx;

    async fn begin(&self) -> Result<Tx, Failure> {
        Ok(self.0.begin().await?)
    }

    async fn commit(&self, tx: Tx) -> Result<(), Failure> {
        Ok(tx.commit().await?)
    }

    async fn rollback(&self, tx: Tx) -> Result<(), Failure> {
        Ok(tx.rollback().await?)
    }
}

async fn deposit(
    message: Message,
    Json(amount): Json<i64>,
    mut tx: Transaction<Tx>,
) -> Result<(), Failure> {
    let id = message.properties().message_id.ok_or_else(|| Failure::permanent("no message id"))?;
    // The id commits with the work, so a second delivery finds either both or neither.
    let note = sqlx::query("insert or ignore into handled values (?)").bind(&id);
    if note.execute(&mut **tx).await?.rows_affected() == 0 {
        println!("{id} was already applied");
        return Ok(());
    }
    let credit = sqlx::query("update account set balance = balance + ?").bind(amount);
    credit.execute(&mut **tx).await?;
    Ok(())
}

/// Middleware runs outside the transaction, so this strikes after the commit and before the ack.
struct Crash;

#[async_trait]
impl Middleware for Crash {
    async fn call(&self, call: Call, next: Next<'_>) -> Outcome {
        let outcome = next.run(call).await;
        println!("dying with {outcome:?} unsent");
        std::process::exit(1)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let file = std::env::args().nth(1).context("usage: transactions FILE [crash]")?;
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    let db = SqlitePool::connect_with(options).await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;

    let broker = leveret_examples::broker()?;
    broker.declare(Queue::quorum(QUEUE)).await?;
    let mut builder =
        Container::builder(&broker).queue(QUEUE).transaction_manager(Database(db.clone()));
    if std::env::args().nth(2).as_deref() == Some("crash") {
        let mut message = Publication::to_queue(QUEUE).json(&100)?;
        message.properties.message_id = Some("deposit 1".into());
        broker.publish(message).await?;
        builder = builder.middleware(Crash);
    }

    let container = builder.start(deposit).await?;
    println!("waiting for a deposit");
    while container.status().succeeded == 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    container.stop().await?;

    let balance: i64 = sqlx::query_scalar("select balance from account").fetch_one(&db).await?;
    println!("the balance is {balance}");
    Ok(())
}
