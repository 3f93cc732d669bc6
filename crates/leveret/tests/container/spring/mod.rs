//! What Spring AMQP's containers can do, and where leveret differs on purpose.
//! `docs/from-spring.md` gives the reasons.

mod ack_batches;
mod batches;
mod consumers;
mod errors;
mod formats;
mod lifecycle;
mod live;
mod middleware;
mod policies;
mod registry;
mod replies;
mod retry;
mod settings;
mod topology;
mod transacted;
mod transaction_manager;

use std::sync::Arc;

use leveret::amqp::Publication;
use leveret::testkit::Operation;
use leveret::{Container, ContainerBuilder, HealthState, Layout, Retry};
use parking_lot::Mutex;

use crate::harness::*;

const LAYOUTS: [Layout; 3] = [Layout::Pooled, Layout::Simple, Layout::Direct];

/// What handlers and hooks saw, in order. Clones share it.
#[derive(Clone)]
struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, note: T) {
        self.0.lock().push(note);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    /// Waits for at least `count` notes, and gives all.
    async fn wait(&self, count: usize) -> Vec<T> {
        eventually(async || self.0.lock().len() >= count).await;
        self.all()
    }
}

fn like_spring(lab: &Lab, queue: &str) -> ContainerBuilder {
    Container::configured(&lab.broker, leveret::Settings::spring_defaults()).queue(queue)
}

fn quick_retry() -> Retry {
    Retry::default().backoff(ms(1))
}

/// Why a parked copy is there.
fn reason(copy: &Publication) -> &str {
    copy.headers["x-exception-message"].as_str().unwrap()
}

/// Every request that the in-memory broker has read.
fn operations(lab: &Lab) -> Vec<Operation> {
    lab.memory().wire_log().into_iter().map(|logged| logged.operation).collect()
}

fn consumer_tags(lab: &Lab, queue: &str) -> Vec<String> {
    lab.memory().queue(queue).consumers.into_iter().map(|consumer| consumer.tag).collect()
}

fn state(container: &Container) -> HealthState {
    container.health().overall.state
}

/// A batch as Spring's `BatchingRabbitTemplate` sends it.
fn producer_batch(queue: &str, items: &[&str]) -> Publication {
    let framed = |item: &&str| [&(item.len() as u32).to_be_bytes(), item.as_bytes()].concat();
    Publication::to_queue(queue)
        .header("springBatchFormat", "lengthHeader4")
        .header("amqp_batchSize", items.len() as i32)
        .body(Vec::from_iter(items.iter().flat_map(framed)))
}
