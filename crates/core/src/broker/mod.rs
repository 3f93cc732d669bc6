//! The way to a broker: pooled connections, declarations and a confirmed publisher.

mod connections;
mod link;
mod publisher;
mod renewal;
mod scout;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use connections::{Connections, Dialer};
pub(crate) use link::{Link, within};
use publisher::Publisher;
pub(crate) use scout::Scout;

use crate::amqp::{Declaration, Publication, Queue, QueueInfo, check_name};
use crate::backend::{Backend, Endpoint};
use crate::{Error, Result};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(30);

/// A RabbitMQ broker or cluster, reached through one [`Backend`].
///
/// It connects on first use and again after a loss. Clones share their connections. Publishing
/// has a connection of its own, since the broker stops reading a publisher during an alarm and
/// acks must still get through.
#[derive(Clone)]
pub struct Broker(Arc<Inner>);

struct Inner {
    dialer: Arc<Dialer>,
    consuming: Connections,
    publisher: Publisher,
}

impl Broker {
    /// A broker at any of `endpoints`, which are tried in turn.
    pub fn new(backend: Arc<dyn Backend>, endpoints: Vec<Endpoint>) -> Result<Self> {
        if endpoints.is_empty() {
            return Err(Error::setting("url", "the list is empty; give at least one"));
        }
        endpoints.iter().try_for_each(Endpoint::check)?;
        Ok(Self::with_dialer(Arc::new(Dialer::new(backend, endpoints))))
    }

    /// The same broker, on connections that nobody else shares.
    pub(crate) fn apart(&self) -> Self {
        Self::with_dialer(self.0.dialer.clone())
    }

    /// The same broker, reached through `backend`.
    pub(crate) fn through(&self, backend: Arc<dyn Backend>) -> Self {
        Self::with_dialer(Arc::new(Dialer::new(backend, self.endpoints().to_vec())))
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.dialer.backend
    }

    pub(crate) fn endpoints(&self) -> &[Endpoint] {
        &self.0.dialer.endpoints
    }

    fn with_dialer(dialer: Arc<Dialer>) -> Self {
        Self(Arc::new(Inner {
            consuming: Connections::new(dialer.clone(), "consuming"),
            publisher: Publisher::new(Connections::new(dialer.clone(), "publishing")),
            dialer,
        }))
    }

    /// Publishes a message and waits until the broker has taken responsibility for it.
    ///
    /// After an error, or if the future is dropped, the message may or may not have arrived.
    pub async fn publish(&self, message: Publication) -> Result<()> {
        self.publish_all(&[message]).await
    }

    /// Publishes messages in order, and waits for all their confirms at once, which is much
    /// faster than one by one. After an error any of them may have arrived.
    pub async fn publish_all(&self, messages: &[Publication]) -> Result<()> {
        self.publish_within(messages, CONFIRM_TIMEOUT).await
    }

    pub(crate) async fn publish_within(
        &self,
        messages: &[Publication],
        patience: Duration,
    ) -> Result<()> {
        messages.iter().try_for_each(Publication::check).map_err(Error::Unpublishable)?;
        self.0.publisher.publish(messages, patience).await
    }

    /// Declares a queue, an exchange or a binding, once. To have it declared again whenever it
    /// vanishes, give it to a container instead.
    ///
    /// For a queue, it gives what the broker says of it.
    pub async fn declare(&self, declaration: impl Into<Declaration>) -> Result<Option<QueueInfo>> {
        let declaration = declaration.into();
        if matches!(&declaration, Declaration::Queue(queue) if queue.is_label) {
            let problem = "only a container can keep a broker-named queue; give it to one";
            return Err(Error::setting("declare", problem));
        }
        self.scout(async |scout| {
            let info = scout.declare(&declaration).await?;
            if matches!(&declaration, Declaration::Queue(queue) if queue.exclusive) {
                scout.keep_connection();
            }
            Ok(info)
        })
        .await
    }

    /// Counts a queue's ready messages and consumers. `None` if there is no such queue.
    pub async fn inspect_queue(&self, name: &str) -> Result<Option<QueueInfo>> {
        check_name("queue name", name).map_err(|problem| Error::setting("queue", problem))?;
        self.scout(async |scout| scout.inspect_queue(name).await).await
    }

    /// Deletes a queue with all that it holds.
    pub async fn delete_queue(&self, name: &str) -> Result<()> {
        check_name("queue name", name).map_err(|problem| Error::setting("queue", problem))?;
        self.scout(async |scout| scout.delete_queue(name).await).await
    }

    /// Opens a channel that must not publish outside a transaction.
    pub(crate) async fn open(&self) -> Result<Link> {
        self.0.consuming.open().await
    }

    /// Whether the queue is known to outlive its last consumer.
    ///
    /// AMQP cannot ask that. But RabbitMQ answers a declaration that differs by naming the first
    /// difference, and it compares the flags before the arguments. The invalid argument also
    /// keeps this from ever creating a queue.
    pub(crate) async fn outlives_consumers(&self, queue: &str) -> bool {
        let probe = self.declare(Queue::durable(queue).argument("x-max-length", -1)).await;
        probe.is_err_and(|refusal| refusal.to_string().contains("inequivalent arg 'x-"))
    }

    /// Closes the connections that nothing uses. They open again on demand.
    pub(crate) async fn close_idle(&self) {
        if self.0.consuming.close_idle().await {
            self.0.publisher.close_idle().await;
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker")
            .field("backend", &self.0.dialer.backend.name())
            .field("endpoints", &self.0.dialer.endpoints)
            .finish()
    }
}
