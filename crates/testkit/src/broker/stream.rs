//! What a test asks about streams, and the stand-in for the stream protocol.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use leveret_core::backend::{BackendError, Connection, Endpoint, ErrorKind, Result, async_trait};
use leveret_core::stream::protocol::{AmqpFeed, Feed, Fetched, Protocol, Request};
use leveret_core::stream::{OffsetStore, Start, StoreError, SuperStream};

use super::MemoryBroker;
use crate::model::{Group, Model};

/// Streams. A message in one has no [fate](Self::fate), since it never leaves: wait for its
/// [offset](Self::stored), and look in the parking queue for failures.
impl MemoryBroker {
    /// Declares a super stream. Panics like [`declare`](Self::declare).
    #[track_caller]
    pub fn declare_super_stream(&self, super_stream: &SuperStream) {
        super_stream.declarations().into_iter().for_each(|declaration| self.declare(declaration));
    }

    /// The offset that is stored in `stream` for the consumer `name`.
    pub fn stored_offset(&self, name: &str, stream: &str) -> Option<u64> {
        self.shared.read(|model| model.log(stream)?.offsets.get(name).copied())
    }

    /// Waits until the consumer `name` has stored `offset` or a later one.
    pub async fn stored(&self, name: &str, stream: &str, offset: u64) {
        self.wait_until(|broker| broker.stored_offset(name, stream) >= Some(offset)).await;
    }
}

/// The offsets that the broker keeps. A test can also set them, or give them to a container that
/// reads over AMQP 0-9-1.
#[async_trait]
impl OffsetStore for MemoryBroker {
    async fn load(&self, name: &str, stream: &str) -> Result<Option<u64>, StoreError> {
        Ok(self.stored_offset(name, stream))
    }

    async fn store(&self, name: &str, stream: &str, offset: u64) -> Result<(), StoreError> {
        self.shared.update(|model| {
            model
                .log_mut(stream)
                .ok_or_else(|| missing(stream))?
                .offsets
                .insert(name.into(), offset);
            Ok(())
        })
    }
}

/// Messages come over the container's own connection, so every fault of that one applies.
#[async_trait]
impl Protocol for MemoryBroker {
    async fn open(&self, request: Request<'_>) -> Result<Box<dyn Feed>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let Request { stream, super_stream, group, connection, .. } = request;
        let member = self.shared.update(|model| {
            let partitions = super_stream.map(|name| model.partitions(name)).unwrap_or_default();
            let log = model.log_mut(stream).ok_or_else(|| missing(stream))?;
            Ok(group.map(|group| {
                let id = SERIAL.fetch_add(1, Relaxed);
                log.groups.entry(group.into()).or_default().members.push(id);
                let partition = partitions.iter().position(|name| name == stream).unwrap_or(0);
                Member { id, stream: stream.into(), group: group.into(), partition }
            }))
        })?;
        let (messages, connection) = (AmqpFeed::new(request), connection.clone());
        Ok(Box::new(MemoryFeed { broker: self.clone(), connection, messages, member }))
    }

    async fn partitions(&self, _: &Endpoint, super_stream: &str) -> Result<Vec<String>> {
        Ok(self.shared.read(|model| model.partitions(super_stream)))
    }
}

struct Member {
    id: u64,
    stream: String,
    group: String,
    partition: usize,
}

impl Member {
    fn group<'a>(&self, model: &'a mut Model) -> Option<&'a mut Group> {
        let group = model.log_mut(&self.stream)?.groups.get_mut(&self.group);
        group.filter(|group| group.members.contains(&self.id))
    }

    /// The change of turn that is due. As in RabbitMQ, the turn on a partition belongs to the
    /// member at its index, counted round in the order of joining.
    fn news(&self, model: &Model) -> Result<Option<Fetched>> {
        let group = model.log(&self.stream).and_then(|log| log.groups.get(&self.group));
        let group = group.filter(|group| group.members.contains(&self.id));
        let Group { members, active } = group.ok_or_else(|| missing(&self.stream))?;
        let is_due = members[self.partition % members.len()] == self.id;
        Ok(match active {
            None if is_due => Some(Fetched::Active),
            Some(active) if *active == self.id && !is_due => Some(Fetched::Inactive),
            _ => None,
        })
    }
}

struct MemoryFeed {
    broker: MemoryBroker,
    connection: Arc<dyn Connection>,
    messages: AmqpFeed,
    member: Option<Member>,
}

impl MemoryFeed {
    fn in_group(&self, change: impl FnOnce(&mut Group, u64)) {
        if let Some(member) = &self.member {
            self.broker.shared.update(|model| member.group(model).map(|it| change(it, member.id)));
        }
    }
}

#[async_trait]
impl Feed for MemoryFeed {
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>> {
        Some(Arc::new(self.broker.clone()))
    }

    async fn start(&mut self, start: Start) -> Result<()> {
        self.messages.start(start).await
    }

    async fn next(&mut self, room: BoxFuture<'_, ()>) -> Result<Fetched> {
        let Self { broker, connection, messages, member } = self;
        let mut messages = pin!(messages.next(room));
        let Some(member) = member else { return messages.await };
        loop {
            let change = broker.shared.next_change();
            if !connection.is_open() {
                return Err(BackendError::new(ErrorKind::Connection, "the connection was lost"));
            }
            match broker.shared.read(|model| member.news(model))? {
                Some(Fetched::Active) => {
                    let take_turn = |group: &mut Group| *group.active.get_or_insert(member.id);
                    let active = broker.shared.update(|model| member.group(model).map(take_turn));
                    if active == Some(member.id) {
                        return Ok(Fetched::Active);
                    }
                }
                Some(news) => return Ok(news),
                None => {}
            }
            tokio::select! {
                fetched = &mut messages => return fetched,
                _ = change => {}
            }
        }
    }

    async fn step_down(&mut self, _: Start) -> Result<()> {
        self.messages.close().await;
        self.in_group(|group, _| group.active = None);
        Ok(())
    }

    async fn close(&mut self) {
        self.messages.close().await;
    }
}

impl Drop for MemoryFeed {
    fn drop(&mut self) {
        self.in_group(|group, id| {
            group.members.retain(|member| *member != id);
            group.active.take_if(|active| *active == id);
        });
    }
}

fn missing(stream: &str) -> BackendError {
    BackendError::new(ErrorKind::NotFound, format!("there is no stream {stream:?}"))
}
