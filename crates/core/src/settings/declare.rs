//! Queues that are declared by a setting, not by code.

use super::Settings;
use crate::amqp::{Binding, Declaration, Queue, Table};
use crate::copies;

/// How each of a listener's queues is declared. They are always durable.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Declare {
    pub(super) kind: Option<String>,
    pub(super) arguments: Table,
    pub(super) bindings: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Route {
    pub(super) exchange: String,
    pub(super) routing_key: String,
}

impl Declare {
    pub(super) fn has_known_type(&self) -> bool {
        let is_known =
            |kind: &String| ["classic", "quorum", "stream"].contains(&&*kind.to_lowercase());
        self.kind.as_ref().is_none_or(is_known)
    }

    fn queue(&self, name: &str) -> Queue {
        let queue = Queue { arguments: self.arguments.clone(), ..Queue::durable(name) };
        match &self.kind {
            Some(kind) => queue.argument("x-queue-type", kind.to_lowercase()),
            None => queue,
        }
    }
}

impl Settings {
    /// What the `declare` key asks for: each queue, followed by its bindings.
    pub(crate) fn declarations(&self) -> Vec<Declaration> {
        let Some(declare) = &self.declare else { return Vec::new() };
        let mut all = Vec::new();
        for name in self.queues() {
            let bind = |route: &Route| Binding::new(&route.exchange, &route.routing_key, name);
            all.push(declare.queue(name).into());
            all.extend(declare.bindings.iter().map(bind).map(Declaration::from));
        }
        all
    }

    /// The queues that these settings have a container declare in order to consume `queue`:
    /// itself if the `declare` key is set, its parking queue, and its delay queues.
    pub fn declared_queues(&self, queue: &str) -> Vec<Queue> {
        let itself = self.declare.as_ref().map(|declare| declare.queue(queue));
        let for_copies = copies::queues(queue, self.parking_queue(queue), &self.retry.delays);
        itself.into_iter().chain(for_copies).collect()
    }
}
