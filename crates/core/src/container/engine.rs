//! What all tasks of one container share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use super::health::Board;
use super::settings::Settings;
use super::topology::Topology;
use super::{Concurrency, Event};
use crate::amqp::Declaration;
use crate::consumer::KeyFn;
use crate::handler::{Erased, States};
use crate::{AckMode, Broker, Error};

/// An observer that falls further behind than this misses the oldest events.
const EVENTS: usize = 256;

/// The settings of a container that are code or objects.
#[derive(Default)]
pub(super) struct Parts {
    pub(super) topology: Vec<Declaration>,
    pub(super) states: States,
    pub(super) key: Option<KeyFn>,
}

/// The settings that can change while the container runs.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) concurrency: Concurrency,
    pub(super) queues: Arc<[Arc<str>]>,
    pub(super) paused: bool,
}

/// What a consumer tells the supervisor.
pub(super) enum Report {
    Ready(usize),
    Failed(Error),
    Round { consumer: usize, busy: bool },
}

pub(super) struct Engine {
    pub(super) name: String,
    pub(super) broker: Broker,
    pub(super) settings: Settings,
    pub(super) ack_mode: AckMode,
    pub(super) handler: Box<dyn Erased>,
    pub(super) states: Arc<States>,
    pub(super) key: Option<KeyFn>,
    /// Set if the scaler counts rounds.
    pub(super) receive_timeout: Option<Duration>,
    pub(super) topology: Topology,
    pub(super) gate: Gate,
    pub(super) board: Board,
    pub(super) plan: watch::Sender<Plan>,
    pub(super) events: broadcast::Sender<Event>,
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
        handler: Box<dyn Erased>,
        receive_timeout: Option<Duration>,
        reports: mpsc::UnboundedSender<Report>,
    ) -> Self {
        let mut queues: Vec<Arc<str>> = settings.queues.iter().map(|q| q.as_str().into()).collect();
        queues.sort();
        queues.dedup();
        let plan = Plan { concurrency: settings.concurrency, queues: queues.into(), paused: false };
        Self {
            name: settings.name.iter().chain(&settings.queues).next().cloned().unwrap_or_default(),
            ack_mode: settings.ack_mode.unwrap_or_default(),
            handler,
            states: Arc::new(parts.states),
            key: parts.key,
            receive_timeout,
            topology: Topology::new(broker.clone(), parts.topology),
            gate: Gate::new(&settings),
            board: Board::new(&plan.queues),
            plan: watch::Sender::new(plan),
            events: broadcast::Sender::new(EVENTS),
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
        let by_default = self.settings.on_failure == crate::OnFailure::Park;
        self.settings
            .parking_queue(queue)
            .filter(|_| !(by_default && self.topology.is_temporary(queue)))
    }

    pub(super) fn emit(&self, event: Event) {
        event.log(&self.name);
        self.events.send(event).ok();
    }

    pub(super) fn report(&self, report: Report) {
        self.reports.send(report).ok();
    }
}
