//! Makes sure that what a container reads and writes exists.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::amqp::{Binding, Declaration, Queue};
use crate::backend::ErrorKind;
use crate::broker::Scout;
use crate::{Broker, Error, Result};

/// Remembers what it has seen in place, so that many consumers make one check, until a fault
/// gives cause for doubt.
pub(super) struct Topology {
    broker: Broker,
    /// Bindings last.
    declarations: Vec<Declaration>,
    turn: tokio::sync::Mutex<()>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    declared: bool,
    queues: HashSet<Arc<str>>,
    /// The names that the broker gave to queues, by label.
    names: HashMap<String, String>,
    /// Queues for copies. They are not doubted: a copy that finds one gone has it forgotten.
    targets: HashSet<String>,
}

/// Whether a queue is known to end with its connection or its consumers.
pub(super) fn is_temporary(declarations: &[Declaration], name: &str) -> bool {
    let is_declared_so = |what: &Declaration| {
        let Declaration::Queue(queue) = what else { return false };
        queue.name == name && (queue.exclusive || queue.auto_delete)
    };
    // The broker's own names are those of temporary queues, with few exceptions.
    name.starts_with("amq.gen-") || declarations.iter().any(is_declared_so)
}

impl Topology {
    pub(super) fn new(broker: Broker, mut declarations: Vec<Declaration>) -> Self {
        declarations.sort_by_key(|what| matches!(what, Declaration::Binding(_)));
        Self { broker, declarations, turn: tokio::sync::Mutex::default(), known: Mutex::default() }
    }

    pub(super) fn is_temporary(&self, name: &str) -> bool {
        is_temporary(&self.declarations, name)
    }

    /// Whether a queue is sure to be there still after its last consumer has left.
    pub(super) async fn outlives_consumers(&self, name: &str) -> bool {
        match self.declared(name) {
            Some(queue) => !queue.auto_delete && !queue.exclusive,
            None => self.broker.outlives_consumers(name).await,
        }
    }

    /// What the broker calls `queue`.
    pub(super) fn name_of(&self, queue: &str) -> String {
        self.known.lock().names.get(queue).map_or(queue, String::as_str).to_owned()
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

    /// One that the container does not declare says nothing of those that it does.
    pub(super) fn doubt_queue(&self, queue: &str) {
        let mut known = self.known.lock();
        known.queues.remove(queue);
        known.declared &= self.declared(queue).is_none();
    }

    /// Gets `queue` ready to be consumed. Unless `is_strict`, whatever differs from its
    /// declaration is used as it is.
    pub(super) async fn prepare(
        &self,
        scout: &mut Scout<'_>,
        queue: &Arc<str>,
        is_strict: bool,
    ) -> Result<()> {
        let _turn = self.turn.lock().await;
        if !self.known.lock().declared {
            self.declare_all(scout, is_strict).await?;
            self.known.lock().declared = true;
        }
        if !self.known.lock().queues.contains(queue) && self.declared(queue).is_none() {
            match scout.inspect_queue(queue).await {
                Ok(None) => return Err(Error::MissingQueue(queue.to_string())),
                // Looking can take a right that consuming does not.
                Err(error) if error.kind() != Some(ErrorKind::AccessRefused) => return Err(error),
                _ => self.known.lock().queues.insert(queue.clone()),
            };
        }
        Ok(())
    }

    async fn declare_all(&self, scout: &mut Scout<'_>, is_strict: bool) -> Result<()> {
        for declaration in &self.declarations {
            let Some(named) = self.with_names(declaration).await else { continue };
            match (scout.declare(&named).await, declaration) {
                (Ok(Some(info)), Declaration::Queue(queue)) => {
                    self.known.lock().names.insert(queue.name.clone(), info.name);
                }
                (Err(error @ Error::Mismatch { .. }), _) if !is_strict => {
                    tracing::warn!(error = ?error.to_string(), "using it as it is");
                }
                (declared, _) => _ = declared?,
            }
        }
        Ok(())
    }

    /// The declaration as the broker must see it. `None` for a queue that it has named and kept.
    async fn with_names(&self, declaration: &Declaration) -> Option<Declaration> {
        Some(match declaration.clone() {
            Declaration::Queue(queue) if queue.is_label => {
                let name = self.known.lock().names.get(&queue.name).cloned();
                if let Some(name) = name
                    && matches!(self.broker.inspect_queue(&name).await, Ok(Some(_)))
                {
                    return None;
                }
                Queue { name: String::new(), ..queue }.into()
            }
            Declaration::Binding(binding) => {
                Binding { queue: self.name_of(&binding.queue), ..binding }.into()
            }
            other => other,
        })
    }

    /// Declares a queue for copies, or accepts the one that is there, whatever its arguments.
    pub(super) async fn ensure(&self, target: &Queue) -> Result<()> {
        self.broker.scout(async |scout| self.ensure_with(scout, target).await).await
    }

    pub(super) async fn ensure_with(&self, scout: &mut Scout<'_>, target: &Queue) -> Result<()> {
        let is_known = || self.known.lock().targets.contains(&target.name);
        if is_known() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        match if is_known() { Ok(None) } else { scout.declare(&target.clone().into()).await } {
            Ok(_) | Err(Error::Mismatch { .. }) => {}
            Err(Error::Broker { cause, .. })
                if cause.kind().is_refusal() && cause.kind() != ErrorKind::Login =>
            {
                match scout.inspect_queue(&target.name).await {
                    Ok(Some(_)) => {}
                    Err(error) if error.kind() != Some(ErrorKind::AccessRefused) => {
                        return Err(error);
                    }
                    _ => return Err(Error::Parking { queue: target.name.clone(), cause }),
                }
            }
            Err(error) => return Err(error),
        }
        self.known.lock().targets.insert(target.name.clone());
        Ok(())
    }

    pub(super) fn forget(&self, target: &Queue) {
        self.known.lock().targets.remove(&target.name);
    }
}
