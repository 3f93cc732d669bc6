//! How streams are read, up to the point where a container takes over.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::channel::StreamBackend;
use super::offsets::Tracking;
use super::protocol::Protocol;
use super::{Checkpoints, OffsetStore, Start};
use crate::amqp::check_name;
use crate::settings::{Settings, require};
use crate::{Broker, Container, ContainerBuilder, Error, Layout, OnFailure, Result, copies};

/// How to read streams: by which protocol, from where, and how progress is recorded.
/// [`read`](Self::read) and [`read_super_stream`](Self::read_super_stream) lead on to the
/// settings that streams share with queues.
#[derive(Clone)]
#[must_use = "nothing is read until a container starts"]
pub struct Streams {
    broker: Broker,
    settings: Settings,
    pub(super) protocol: Option<Arc<dyn Protocol>>,
    pub(super) name: Option<String>,
    start: Option<Start>,
    pub(super) tracking: Tracking,
    pub(super) store: Option<Arc<dyn OffsetStore>>,
    pub(super) single_active: bool,
    pub(super) super_stream: Option<String>,
}

impl Broker {
    /// Begins to configure the reading of streams.
    pub fn streams(&self) -> Streams {
        Streams {
            broker: self.clone(),
            settings: Settings::default(),
            protocol: None,
            name: None,
            start: None,
            tracking: Tracking::default(),
            store: None,
            single_active: false,
            super_stream: None,
        }
    }
}

impl Streams {
    /// Reads by RabbitMQ's stream protocol: `Native`, from leveret's feature `stream`. The
    /// in-memory broker stands in for it.
    ///
    /// The default is AMQP 0-9-1, which needs no plugin but is slower, and has neither offsets
    /// held by the broker nor single active consumer.
    pub fn protocol(mut self, protocol: impl Protocol) -> Self {
        let stand_in = self.broker.backend().stream_stand_in();
        let stand_in = stand_in.and_then(|any| any.downcast::<Arc<dyn Protocol>>().ok());
        self.protocol = Some(stand_in.map_or_else(|| Arc::new(protocol) as _, |found| *found));
        self
    }

    /// Names the consumer. Its offset is stored under this name, and it resumes after that.
    /// Without a name, progress lasts only as long as the container.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Where to begin when no offset is stored. The default is [`Start::First`] for a
    /// [named](Self::name) consumer, since retention also discards a stored offset that it passes,
    /// and otherwise [`Start::Next`].
    pub fn start_at(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    /// Stores the offset after this many messages or this much time, whichever comes first, and
    /// at a stop. The default is 10,000 messages or 5 s.
    pub fn store_every(mut self, messages: u64, interval: Duration) -> Self {
        (self.tracking.messages, self.tracking.interval) = (messages, interval);
        self
    }

    /// Stores only the offsets that the handler [marks](Checkpoints::mark).
    pub fn store_at(mut self, checkpoints: &Checkpoints) -> Self {
        self.tracking.checkpoints = Some(checkpoints.clone());
        self
    }

    /// Keeps offsets in `store`, and not in the broker.
    pub fn offset_store(mut self, store: impl OffsetStore) -> Self {
        self.store = Some(Arc::new(store));
        self
    }

    /// Lets only one consumer of this [name](Self::name) read a stream at a time, while the
    /// others stand by.
    pub fn single_active(mut self) -> Self {
        self.single_active = true;
        self
    }

    /// The settings that the container starts from, as with [`Container::configured`].
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// A container for `stream`. Its [`queue`](ContainerBuilder::queue) method adds more streams.
    pub fn read(self, stream: impl Into<String>) -> ContainerBuilder {
        self.container().queue(stream)
    }

    /// Looks up the partitions of a super stream, and gives a container for them all.
    ///
    /// Each partition gets a handler of its own, so it is read in order and beside the others.
    /// Failures are parked in `<name>.parked`. Consumers with the same [name](Self::name) share
    /// the partitions out, if the [protocol](Self::protocol) is the native one.
    ///
    /// The partitions replace any queues in the [settings](Self::settings). A name, a layout or
    /// another way to treat failures is kept.
    ///
    /// It waits a minute for an unreachable broker.
    pub async fn read_super_stream(mut self, name: impl Into<String>) -> Result<ContainerBuilder> {
        let name = name.into();
        let partitions = self.broker.partitions(self.protocol.as_deref(), &name).await?;
        self.single_active |= self.name.is_some() && self.protocol.is_some();
        self.super_stream = Some(name.clone());
        let settings = &mut self.settings;
        settings.queues = Some(partitions);
        settings.layout.get_or_insert(Layout::Direct);
        if settings.on_failure == OnFailure::Park {
            settings.on_failure = OnFailure::ParkIn(copies::default_parking_name(&name));
        }
        settings.name.get_or_insert(name);
        Ok(self.container())
    }

    pub(super) fn start(&self) -> Start {
        self.start.unwrap_or(if self.name.is_some() { Start::First } else { Start::Next })
    }

    fn container(self) -> ContainerBuilder {
        let backend = StreamBackend::new(self.broker.backend().clone(), self.clone());
        let (broker, checked) = (self.broker.through(Arc::new(backend)), self.check());
        Container::configured(&broker, Settings { is_stream: true, ..self.settings })
            .unless(checked.err())
    }

    /// Refuses settings that contradict each other.
    fn check(&self) -> Result<()> {
        let (named, native) = (self.name.is_some(), self.protocol.is_some());
        let name = self.name.as_deref().unwrap_or("unnamed");
        check_name("consumer name", name).map_err(|problem| Error::setting("name", problem))?;
        let Tracking { messages, interval, checkpoints } = &self.tracking;
        let needs_name = self.single_active || self.store.is_some() || checkpoints.is_some();
        require([
            (!name.is_empty(), "name", "it is empty"),
            (named || !needs_name, "name", "stored offsets and single active consumer need one"),
            (
                !named || native || self.store.is_some(),
                "name",
                "AMQP 0-9-1 cannot store an offset; give `protocol` or `offset_store`",
            ),
            (
                native || !self.single_active,
                "single_active",
                "AMQP 0-9-1 has none for streams; give `protocol`",
            ),
            (*messages > 0 && !interval.is_zero(), "store_every", "both must be above 0"),
        ])
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Streams")
            .field("name", &self.name)
            .field("start", &self.start)
            .field("single_active", &self.single_active)
            .finish_non_exhaustive()
    }
}
