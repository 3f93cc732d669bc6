//! A transaction of the application's own around each attempt. `examples/transactions.rs` has
//! the same on a real database.

use leveret::backend::{Settlement, Tx};
use leveret::handler::TransactionManager;
use leveret::{Batch, Failure, Json, Message, Outbox, Outcome, State, Transaction, async_trait};

use super::middleware::{Noting, Steps};
use super::*;

in_memory!(
    the_commit_comes_inside_the_middleware_and_before_the_output_and_the_ack,
    the_channel_is_transacted_only_on_request,
    a_rollback_requeues_or_rejects_as_the_failure_says,
    the_error_handler_can_requeue_every_rollback,
    a_failed_begin_or_commit_is_a_failed_attempt,
    a_panic_or_a_timeout_commits_nothing,
    a_batch_shares_one_transaction,
);

/// Keeps rows of numbers, and notes each step.
#[derive(Clone)]
pub(super) struct Database {
    steps: Steps,
    rows: Notes<usize>,
    /// The positions, among all steps, of those that fail.
    failing: &'static [usize],
}

type Rows = Transaction<Vec<usize>>;

impl Database {
    pub(super) fn new() -> Self {
        Self { steps: Steps::new(), rows: Notes::new(), failing: &[] }
    }

    fn step(&self, name: &str) -> Result<(), Failure> {
        let fails = self.failing.contains(&self.steps.all().len());
        self.steps.push(name.into());
        if fails { Err(format!("cannot {name}").into()) } else { Ok(()) }
    }

    fn story(&self) -> String {
        self.steps.all().join(" ")
    }
}

#[async_trait]
impl TransactionManager for Database {
    type Transaction = Vec<usize>;

    async fn begin(&self) -> Result<Vec<usize>, Failure> {
        self.step("begin").map(|()| Vec::new())
    }

    async fn commit(&self, rows: Vec<usize>) -> Result<(), Failure> {
        sleep(secs(1)).await;
        self.step("commit").map(|()| rows.into_iter().for_each(|row| self.rows.push(row)))
    }

    async fn rollback(&self, _: Vec<usize>) -> Result<(), Failure> {
        self.step("rollback")
    }
}

async fn insert(Json(row): Json<usize>, mut rows: Rows) {
    rows.push(row);
}

async fn the_commit_comes_inside_the_middleware_and_before_the_output_and_the_ack(lab: &Lab) {
    for transacted in [false, true] {
        let (queue, output, database) = (lab.filled(1).await, lab.filled(0).await, Database::new());
        let steps = database.steps.clone();
        let builder = lab
            .container(&queue)
            .transacted(transacted)
            .transaction_manager(database.clone())
            .middleware(Noting("a", steps.clone()))
            .on_settle(move |_, _| steps.push("ack".into()))
            .state(output.clone());
        let handler = async |mut rows: Rows, outbox: Outbox, State(to): State<String>| {
            rows.push(7);
            outbox.publish(numbered(&to, 7));
        };
        let _container = builder.start(handler).await.unwrap();
        lab.wait_ready(&output, 1).await;
        assert_eq!(database.rows.all(), [7]);
        assert_eq!(database.steps.wait(5).await.join(" "), "<a begin commit a> ack");
    }
}

async fn the_channel_is_transacted_only_on_request(lab: &Lab) {
    let queue = lab.filled(1).await;
    let builder = like_spring(lab, &queue).transaction_manager(Database::new());
    let _container = builder.start(insert).await.unwrap();
    lab.memory().drained(&queue).await;
    assert!(!operations(lab).contains(&Operation::Transact(Tx::Select)));
}

/// Fails each first delivery: that of message 0 for now, and any other for good.
async fn fail_once(message: Message, mut rows: Rows) -> Result<(), Failure> {
    rows.push(number(message.body()));
    match (message.redelivered(), rows[0]) {
        (true, _) => Ok(()),
        (false, 0) => Err("deadlock".into()),
        (false, _) => Err(Failure::permanent("constraint")),
    }
}

async fn a_rollback_requeues_or_rejects_as_the_failure_says(lab: &Lab) {
    let (queue, database) = (lab.filled(2).await, Database::new());
    let builder = like_spring(lab, &queue).transacted(true).transaction_manager(database.clone());
    let _container = builder.start(fail_once).await.unwrap();
    lab.memory().drained(&queue).await;
    let expected = [Settlement::Requeue(1), Settlement::Reject(2), Settlement::Ack(3)];
    assert_eq!(lab.memory().settlements(), expected);
    assert_eq!(database.story(), "begin rollback begin rollback begin commit");
    assert_eq!(database.rows.all(), [0]);
}

async fn the_error_handler_can_requeue_every_rollback(lab: &Lab) {
    let (queue, database) = (lab.filled(2).await, Database::new());
    let builder = lab.container(&queue).transaction_manager(database.clone());
    let _container = builder.on_error(|_, _| Outcome::Requeue).start(fail_once).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(database.rows.all(), [0, 1]);
}

async fn a_failed_begin_or_commit_is_a_failed_attempt(lab: &Lab) {
    let (queue, database) = (lab.filled(1).await, Database { failing: &[0, 2], ..Database::new() });
    let builder = lab.container(&queue).transaction_manager(database.clone());
    let container = builder.start(insert).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(database.story(), "begin begin commit begin commit");
    assert_eq!((database.rows.all(), container.status().failed), (vec![0], 2));
}

async fn a_panic_or_a_timeout_commits_nothing(lab: &Lab) {
    let (queue, database) = (lab.filled(1).await, Database::new());
    let handler = async |message: Message, mut rows: Rows| {
        rows.push(message.attempt() as usize);
        assert_ne!(message.attempt(), 1);
        sleep(secs(if message.attempt() == 2 { 60 } else { 0 })).await;
    };
    let builder = lab.container(&queue).transaction_manager(database.clone());
    let _container = builder.handler_timeout(secs(5)).start(handler).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(database.story(), "begin rollback begin begin commit");
    assert_eq!(database.rows.all(), [3]);
}

async fn a_batch_shares_one_transaction(lab: &Lab) {
    let (queue, database) = (lab.filled(3).await, Database::new());
    lab.publish([Publication::to_queue(&queue).body("{")]).await;
    let handler = async |batch: Batch<Json<usize>>, mut rows: Rows| {
        rows.extend(batch.into_iter().map(|Json(row)| row));
    };
    let builder = lab.container(&queue).transaction_manager(database.clone());
    let _container = builder.start(handler).await.unwrap();
    lab.parked(&queue, 1).await;
    assert_eq!((database.story().as_str(), database.rows.all()), ("begin commit", vec![0, 1, 2]));
}
