//! Declaring, binding and deleting.

use leveret_core::amqp::{Binding, Exchange, Queue, QueueInfo};
use leveret_core::backend::{End, Result};

use super::arguments::{self, Rules, check_argument, check_field};
use super::queue::{Place, QueueState};
use super::refusal::{self, ACCESS_REFUSED, PRECONDITION_FAILED, RESOURCE_LOCKED, Resource};
use super::routing::{self, ExchangeState};
use super::{Event, Model, QueueId};
use crate::{Cause, ConnectionId, Fate, Permission, Version};

impl Model {
    pub(crate) fn declare_exchange(&mut self, by: ConnectionId, new: Exchange) -> Result<()> {
        let resource = Resource::Exchange(&new.name);
        if !["direct", "fanout", "headers", "topic"].contains(&new.kind.as_str()) {
            let old = self.version == Version::V3_10;
            let code = if old { refusal::COMMAND_INVALID } else { PRECONDITION_FAILED };
            return Err(code.because(format_args!("unknown exchange type '{}'", new.kind)));
        }
        check_not_default(&new.name)?;
        self.check_access(by, Permission::Declare, resource)?;
        let Some(ExchangeState { declared: current, .. }) = self.exchanges.get(&new.name) else {
            check_not_reserved(resource)?;
            self.exchanges.insert(new.name.clone(), ExchangeState::new(new));
            return Ok(());
        };
        check_field(resource, "type", &new.kind, &current.kind)?;
        check_field(resource, "durable", &new.durable, &current.durable)?;
        let name = "alternate-exchange";
        check_argument(resource, name, new.arguments.get(name), current.arguments.get(name))
    }

    pub(crate) fn declare_queue(&mut self, by: ConnectionId, mut new: Queue) -> Result<QueueInfo> {
        check_not_reserved(Resource::Queue(&new.name))?;
        if new.name.is_empty() {
            if arguments::is_quorum(&new.arguments) {
                let reason = "Cannot declare a server-named queue for type rabbit_quorum_queue";
                return Err(PRECONDITION_FAILED.because(reason));
            }
            let mut random = fastrand::Rng::with_seed(self.new_id());
            new.name = "amq.gen-".chars().chain((0..22).map(|_| random.alphanumeric())).collect();
        }
        let resource = Resource::Queue(&new.name);
        self.check_access(by, Permission::Declare, resource)?;
        new.durable &= !new.exclusive;
        let owner = new.exclusive.then_some(by);
        if let Some(&id) = self.queue_ids.get(&new.name) {
            let current = &self.queues[&id];
            check_owner(resource, current.owner == owner)?;
            arguments::check_redeclare(&current.declared, &new, self.version)?;
            return Ok(self.touch(id));
        }
        let rules = Rules::of(&new, self.version)?;
        if self.version >= Version::V4_3 && !new.durable && !new.exclusive {
            return Err(refusal::INTERNAL_ERROR.because(
                "Feature `transient_nonexcl_queues` is deprecated.\n\
                 By default, this feature is not permitted anymore.",
            ));
        }
        let id = QueueId(self.new_id());
        self.queue_ids.insert(new.name.clone(), id);
        self.queues.insert(id, QueueState::new(new, rules, owner));
        Ok(self.touch(id))
    }

    pub(crate) fn bind(&mut self, by: ConnectionId, binding: Binding) -> Result<()> {
        let source = Resource::Exchange(&binding.exchange);
        self.check_access(by, Permission::Publish, Resource::Queue(&binding.queue))?;
        check_not_default(&binding.exchange)?;
        self.check_access(by, Permission::Consume, source)?;
        let queue = self.find_queue(by, &binding.queue);
        let exchange = self.exchanges.get_mut(&binding.exchange);
        let bindings = &mut exchange.ok_or_else(|| source.not_found())?.bindings;
        let entry = (binding, queue?);
        if !bindings.contains(&entry) {
            bindings.push(entry);
        }
        Ok(())
    }

    /// A queue that `by` may use.
    pub(super) fn find_queue(&self, by: ConnectionId, name: &str) -> Result<QueueId> {
        let resource = Resource::Queue(name);
        let id = self.queue_ids.get(name).ok_or_else(|| resource.not_found())?;
        check_owner(resource, self.queues[id].owner.is_none_or(|owner| owner == by))?;
        Ok(*id)
    }

    /// Starts the queue's `x-expires` afresh, and describes it.
    pub(super) fn touch(&mut self, id: QueueId) -> QueueInfo {
        let queue = self.queues.get_mut(&id).expect("the caller has found the queue");
        self.timers.clear(&mut queue.unused_timer);
        if let Some(life) = queue.rules.expires.filter(|_| queue.consumers.is_empty()) {
            self.timers.set_by(&mut queue.unused_timer, self.now + life, Event::QueueExpires(id));
        }
        let count = |n: usize| n.try_into().unwrap_or(u32::MAX);
        QueueInfo::new(
            queue.declared.name.clone(),
            count(queue.ready.len()),
            count(queue.consumers.len() + queue.leaving.len()),
        )
    }

    /// `queue.delete`, for which a missing queue is no error.
    pub(super) fn delete_by_name(&mut self, by: ConnectionId, name: &str) -> Result<()> {
        self.check_access(by, Permission::Declare, Resource::Queue(name))?;
        if self.queue_ids.contains_key(name) {
            self.delete_queue(self.find_queue(by, name)?);
        }
        Ok(())
    }

    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        let Some(mut queue) = self.queues.remove(&id) else { return };
        self.queue_ids.remove(&queue.declared.name);
        self.timers.clear(&mut queue.head_timer);
        self.timers.clear(&mut queue.unused_timer);
        for exchange in self.exchanges.values_mut() {
            exchange.bindings.retain(|(_, queue)| *queue != id);
        }
        for message in queue.ready.iter() {
            self.history.end(message, Fate::Dropped(Cause::QueueDeleted));
        }
        for consumer in queue.consumers {
            self.end_consumer(consumer, End::CancelledByBroker);
        }
    }

    pub(super) fn delete_queues(&mut self, doomed: impl Fn(&QueueState) -> bool) {
        let ids = self.queues.iter().filter(|(_, queue)| doomed(queue)).map(|(id, _)| *id);
        for id in ids.collect::<Vec<_>>() {
            self.delete_queue(id);
        }
    }

    /// Closes every connection, and forgets what is not on disk.
    pub(crate) fn shut_down(&mut self) {
        let reason = "broker forced connection closure with reason 'shutdown'";
        self.end_connections(&refusal::CONNECTION_FORCED.because(reason));
        self.delete_queues(|queue| !queue.declared.durable);
        self.exchanges.retain(|_, exchange| exchange.declared.durable);
        // A quorum queue stores every message, whatever its delivery mode.
        for queue in self.queues.values_mut().filter(|queue| !queue.rules.quorum) {
            for message in std::iter::from_fn(|| queue.ready.pop()).collect::<Vec<_>>() {
                if message.content.properties.persistent {
                    queue.ready.insert(message, &Place::Back);
                } else {
                    self.history.end(&message, Fate::Dropped(Cause::Restart));
                }
            }
        }
        for id in self.queues.keys().copied().collect::<Vec<_>>() {
            self.stir(id);
        }
    }

    pub(crate) fn wipe(&mut self) {
        self.shut_down();
        self.delete_queues(|_| true);
        self.exchanges = routing::built_in_exchanges();
    }
}

fn check_not_default(exchange: &str) -> Result<()> {
    if exchange.is_empty() {
        return Err(ACCESS_REFUSED.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

fn check_not_reserved(resource: Resource<'_>) -> Result<()> {
    let (kind, name) = (resource.kind(), resource.name());
    if name.starts_with("amq.") {
        let reason = format_args!("{kind} name '{name}' contains reserved prefix 'amq.*'");
        return Err(ACCESS_REFUSED.because(reason));
    }
    Ok(())
}

fn check_owner(queue: Resource<'_>, allowed: bool) -> Result<()> {
    if allowed {
        return Ok(());
    }
    Err(RESOURCE_LOCKED.because(format_args!(
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on \
         another connection or the exclusive property value does not match that of the original \
         declaration."
    )))
}
