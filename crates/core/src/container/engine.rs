//! What all tasks of one container share.

use std::any::TypeId;
use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::Event;
use super::copying::Copying;
use super::event::Audience;
use super::gate::Gate;
use super::health::Board;
use super::memory::Memory;
use super::topology::Topology;
use crate::amqp::Declaration;
use crate::consumer::{KeyFn, Options};
use crate::handler::{Middleware, Needs, Stack, States};
use crate::scaler::Scaler;
use crate::settings::Settings;
use crate::transform::{PostProcessor, Splitter, SpringBatches};
use crate::{AckMode, Broker, Concurrency, Error, Failure, Message, OnFailure, Outcome};

pub(super) type ErrorFn = Box<dyn Fn(&Message, Failure) -> Outcome + Send + Sync>;

/// The settings of a container that are code or objects.
#[derive(Default)]
pub(super) struct Parts {
    pub(super) topology: Vec<Declaration>,
    pub(super) states: States,
    pub(super) key: Option<KeyFn>,
    pub(super) scaler: Option<Box<dyn Scaler>>,
    pub(super) post_processors: Vec<Box<dyn PostProcessor>>,
    pub(super) splitter: Option<Box<dyn Splitter>>,
    pub(super) middleware: Vec<Box<dyn Middleware>>,
    /// The type of the manager's transactions, and the manager as middleware.
    pub(super) transactions: Option<(TypeId, Box<dyn Middleware>)>,
    pub(super) on_error: Option<ErrorFn>,
    pub(super) consumer: Options,
    pub(super) runtime: Option<Handle>,
}

/// The settings that can change while the container runs.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) concurrency: Concurrency,
    /// Sorted.
    pub(super) queues: Arc<[Arc<str>]>,
    /// Those whose failed messages cannot be copied.
    pub(super) suspended: BTreeSet<Arc<str>>,
    pub(super) paused: bool,
}

/// What a consumer tells the supervisor.
pub(super) enum Report {
    Ready(usize),
    /// It will try again.
    Failed(Error),
    /// The container must stop.
    Fatal(Error),
    Round {
        consumer: usize,
        busy: bool,
    },
}

pub(super) struct Engine {
    pub(super) name: String,
    pub(super) broker: Broker,
    pub(super) settings: Settings,
    pub(super) ack_mode: AckMode,
    pub(super) stack: Stack,
    pub(super) needs: Needs,
    pub(super) states: Option<Arc<States>>,
    pub(super) post_processors: Vec<Box<dyn PostProcessor>>,
    pub(super) splitter: Box<dyn Splitter>,
    pub(super) on_error: Option<ErrorFn>,
    pub(super) consumer: Arc<Options>,
    pub(super) key: Option<KeyFn>,
    /// Set if the scaler counts rounds.
    pub(super) receive_timeout: Option<Duration>,
    /// Whether a slot is free for the next message as soon as its handler has succeeded.
    pub(super) may_be_brisk: bool,
    /// Whether an attempt then also needs nothing but its message.
    pub(super) may_sprint: bool,
    pub(super) topology: Topology,
    pub(super) gate: Gate,
    pub(super) copying: Copying,
    pub(super) memory: Memory,
    /// Held through the consume delay.
    pub(super) subscribing: tokio::sync::Mutex<()>,
    /// Connections of its own, once a message that it reads seems to end the shared ones.
    pub(super) apart: OnceLock<Broker>,
    pub(super) board: Board,
    pub(super) plan: watch::Sender<Plan>,
    pub(super) events: Mutex<Audience>,
    pub(super) reports: mpsc::UnboundedSender<Report>,
    /// Tells an idle supervisor that there is work to watch.
    pub(super) activity: Notify,
    /// Cancelled once the start has succeeded.
    pub(super) started: CancellationToken,
    /// A stop has begun.
    pub(super) stop: CancellationToken,
    /// The stop has run out of time for handlers.
    pub(super) abort: CancellationToken,
}

impl Engine {
    pub(super) fn new(
        broker: Broker,
        settings: Settings,
        parts: Parts,
        (stack, needs): (Stack, Needs),
        receive_timeout: Option<Duration>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Self {
        let queues: BTreeSet<Arc<str>> =
            settings.queues().iter().map(|q| q.as_str().into()).collect();
        let plan = Plan {
            concurrency: settings.concurrency,
            queues: queues.into_iter().collect(),
            suspended: BTreeSet::new(),
            paused: false,
        };
        let consumer = Options {
            consume: settings.consume.clone(),
            transacted: settings.transacted,
            is_tuned: settings.fixed_prefetch(1).is_none(),
            ack_batch: settings.ack_batch,
            ..parts.consumer
        };
        let ack_mode = settings.ack_mode.unwrap_or_default();
        let may_be_brisk = ack_mode != AckMode::Manual
            && settings.batch.is_none()
            && settings.ack_batch.is_none()
            && settings.rate_limit.is_none()
            && receive_timeout.is_none();
        let may_sprint = may_be_brisk
            && ack_mode == AckMode::Auto
            && !needs.cancellation
            && !needs.thread
            && parts.key.is_none()
            && parts.post_processors.is_empty();
        Self {
            name: settings.name.iter().chain(settings.queues()).next().cloned().unwrap_or_default(),
            ack_mode,
            may_be_brisk,
            may_sprint,
            stack,
            needs,
            states: (!parts.states.is_empty()).then(|| Arc::new(parts.states)),
            post_processors: parts.post_processors,
            splitter: parts.splitter.unwrap_or_else(|| Box::new(SpringBatches)),
            on_error: parts.on_error,
            consumer: Arc::new(consumer),
            key: parts.key,
            receive_timeout,
            copying: Copying::default(),
            memory: Memory::default(),
            subscribing: tokio::sync::Mutex::default(),
            apart: OnceLock::new(),
            topology: Topology::new(broker.clone(), parts.topology),
            gate: Gate::new(&settings),
            board: Board::new(&plan.queues),
            plan: watch::Sender::new(plan),
            events: Audience::Absent(VecDeque::new()).into(),
            reports,
            activity: Notify::new(),
            started: CancellationToken::new(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            broker,
            settings,
        }
    }

    /// Whether messages must be handled in the order of their queue, or of their key.
    pub(super) fn is_ordered(&self) -> bool {
        self.key.is_some() || self.plan.borrow().concurrency.max == 1
    }

    /// Where failures from `queue` are parked, if they are.
    pub(super) fn parking_queue(&self, queue: &str) -> Option<String> {
        let by_default = self.settings.on_failure == OnFailure::Park;
        self.settings
            .parking_queue(queue)
            .filter(|_| !(by_default && self.topology.is_temporary(queue)))
    }

    pub(super) fn is_starting(&self) -> bool {
        !self.started.is_cancelled()
    }

    pub(super) fn is_suspended(&self, queue: &str) -> bool {
        self.plan.borrow().suspended.contains(queue)
    }

    /// Stops or resumes consuming `queue`, and says whether that is a change.
    pub(super) fn suspend(&self, queue: &Arc<str>, suspend: bool) -> bool {
        self.plan.send_if_modified(|plan| match suspend {
            true => plan.suspended.insert(queue.clone()),
            false => plan.suspended.remove(queue),
        })
    }

    pub(super) fn emit(&self, event: Event) {
        event.log(&self.name);
        event.count(&self.name);
        self.events.lock().tell(event);
    }

    pub(super) fn report(&self, report: Report) {
        self.reports.send(report).ok();
    }
}
