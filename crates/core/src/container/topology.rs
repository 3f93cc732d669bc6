//! Makes sure that what a container reads and writes exists.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::amqp::{Declaration, Queue};
use crate::backend::ErrorKind;
use crate::{Broker, Error, Result};

/// Remembers what it has seen in place, so that many consumers make one check, until a fault
/// gives cause for doubt.
pub(super) struct Topology {
    broker: Broker,
    declarations: Vec<Declaration>,
    turn: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    declared: bool,
    queues: HashSet<Arc<str>>,
    /// Kept through faults: a copy that finds its queue gone has it declared again.
    parking: HashSet<String>,
}

impl Topology {
    pub(super) fn new(broker: Broker, declarations: Vec<Declaration>) -> Self {
        Self { broker, declarations, turn: tokio::sync::Mutex::default(), known: Mutex::default() }
    }

    /// Whether the container declares `queue` as one that ends with its consumers.
    pub(super) fn is_temporary(&self, name: &str) -> bool {
        // The broker's own names are those of temporary queues, with few exceptions.
        name.starts_with("amq.gen-")
            || self.declared(name).is_some_and(|queue| queue.exclusive || queue.auto_delete)
    }

    /// Whether `queue` is sure to be there still after its last consumer has left.
    pub(super) async fn outlives_consumers(&self, name: &str) -> bool {
        match self.declared(name) {
            Some(queue) => !queue.auto_delete,
            None => self.broker.outlives_consumers(name).await,
        }
    }

    fn declared(&self, name: &str) -> Option<&Queue> {
        self.declarations.iter().find_map(|declaration| match declaration {
            Declaration::Queue(queue) if queue.name == name => Some(queue),
            _ => None,
        })
    }

    pub(super) fn doubt(&self) {
        let mut known = self.known.lock();
        known.declared = false;
        known.queues.clear();
    }

    /// Gets `queue` ready to be consumed. It works on spare channels, since a refusal ends one.
    pub(super) async fn prepare(&self, queue: &Arc<str>, parking: Option<String>) -> Result<()> {
        let _turn = self.turn.lock().await;
        if !self.known.lock().declared {
            self.declare_all().await?;
            self.known.lock().declared = true;
        }
        if !self.known.lock().queues.contains(queue) {
            if self.declared(queue).is_none() && self.is_missing(queue).await? {
                return Err(Error::MissingQueue(queue.to_string()));
            }
            self.known.lock().queues.insert(queue.clone());
        }
        if let Some(parking) = parking.filter(|name| !self.known.lock().parking.contains(name)) {
            self.declare_parking(&parking).await?;
            self.known.lock().parking.insert(parking);
        }
        Ok(())
    }

    async fn is_missing(&self, queue: &str) -> Result<bool> {
        match self.broker.inspect_queue(queue).await {
            // Looking can take a right that consuming does not.
            Err(error) if error.kind() == Some(ErrorKind::AccessRefused) => Ok(false),
            found => found.map(|info| info.is_none()),
        }
    }

    async fn declare_all(&self) -> Result<()> {
        if self.declarations.is_empty() {
            return Ok(());
        }
        let link = self.broker.open().await?;
        let is_binding = |what: &&Declaration| matches!(what, Declaration::Binding(_));
        let (bindings, ends): (Vec<_>, Vec<_>) = self.declarations.iter().partition(is_binding);
        link.closing(async {
            for declaration in ends.into_iter().chain(bindings) {
                link.declare(declaration).await?;
            }
            Ok(())
        })
        .await
    }

    /// Declares a parking queue, or accepts the one that is there, whatever its arguments.
    pub(super) async fn declare_parking(&self, name: &str) -> Result<()> {
        // Before RabbitMQ 4.0, -1 does not mean "no limit". This does in effect, on any version.
        let queue = Queue::quorum(name).argument("x-delivery-limit", i32::MAX);
        match self.broker.declare(queue).await {
            Err(Error::Broker { cause, .. })
                if matches!(
                    cause.kind(),
                    ErrorKind::PreconditionFailed | ErrorKind::AccessRefused
                ) =>
            {
                match self.broker.inspect_queue(name).await {
                    Ok(Some(_)) => Ok(()),
                    Err(error) if error.kind() != Some(ErrorKind::AccessRefused) => Err(error),
                    _ => Err(Error::Parking { queue: name.into(), cause }),
                }
            }
            declared => declared,
        }
    }
}
