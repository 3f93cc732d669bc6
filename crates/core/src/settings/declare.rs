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

impl Settings {
    /// What the `declare` key asks for: each queue, followed by its bindings.
    pub fn declarations(&self) -> Vec<Declaration> {
        let Some(Declare { kind, arguments, bindings }) = &self.declare else { return Vec::new() };
        let declare = |name: &String| {
            let mut queue = Queue { arguments: arguments.clone(), ..Queue::durable(name) };
            if let Some(kind) = kind {
                queue = queue.argument("x-queue-type", kind.to_lowercase());
            }
            let bind =
                |route: &Route| Binding::new(&route.exchange, &route.routing_key, name).into();
            [queue.into()].into_iter().chain(bindings.iter().map(bind)).collect::<Vec<_>>()
        };
        self.queues().iter().flat_map(declare).collect()
    }

    /// The parking and delay queues that a container declares for the failures of `queue`.
    pub fn failure_queues(&self, queue: &str) -> Vec<Queue> {
        let parking = self.parking_queue(queue).map(|name| copies::parking_queue(&name));
        let delays = self.retry.delays.iter().map(|delay| copies::delay_queue(queue, *delay));
        parking.into_iter().chain(delays).collect()
    }
}
