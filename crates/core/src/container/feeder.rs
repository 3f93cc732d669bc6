//! The life of one consumer: get a channel, keep it subscribed, wind it down, or recover.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::ExponentialBackoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::crew::Crew;
use super::engine::{Engine, Plan, Report};
use super::health::Witness;
use super::tuner::Tuner;
use super::{Event, HealthState};
use crate::backend::ErrorKind;
use crate::consumer::cancelled_by_broker;
use crate::policy::backoff;
use crate::policy::prefetch::Resize;
use crate::{BlockingQueueConsumer, Error, Result};

/// After this long without a fault, the next one is retried at once.
const QUIET: Duration = Duration::from_secs(2);
/// How long a retiring consumer may work through its buffer, since handing back is not free.
const RETIRE_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Feeder {
    engine: Arc<Engine>,
    crew: Arc<Crew>,
    /// In the direct layout, its one queue.
    only: Option<Arc<str>>,
    /// Cancelled when this consumer must end, alone or with the container.
    end: CancellationToken,
    plan: watch::Receiver<Plan>,
    tuner: Tuner,
    pauses: ExponentialBackoff,
    last_fault: Option<Instant>,
    /// Whether it has reported that it reads all its queues, since the last fault.
    ready: bool,
}

impl Feeder {
    pub(super) fn new(crew: Arc<Crew>, only: Option<Arc<str>>, end: CancellationToken) -> Self {
        Self {
            engine: crew.engine.clone(),
            plan: crew.engine.plan.subscribe(),
            tuner: Tuner::new(crew.clone()),
            pauses: backoff::recovery(),
            last_fault: None,
            ready: false,
            crew,
            only,
            end,
        }
    }

    /// Runs until it is told to end. Fails if its last acks may not have reached the broker.
    pub(super) async fn run(mut self) -> Result<()> {
        let end = self.end.clone();
        let mut result = Ok(());
        while let Some(opened) = end.run_until_cancelled(self.open()).await {
            let fault = match opened {
                Err(fault) => Some(fault),
                Ok(mut consumer) => {
                    match end.run_until_cancelled(self.serve(&mut consumer)).await {
                        Some(Ok(())) => consumer.close_channel().await.err(),
                        Some(Err(fault)) => Some(fault),
                        None => {
                            result = self.wind_down(consumer).await;
                            break;
                        }
                    }
                }
            };
            self.crew.prefetch.store(0, Relaxed);
            if let Some(fault) = fault {
                let pause = self.note_fault(None, fault);
                end.run_until_cancelled(sleep(pause)).await;
            }
        }
        self.crew.halt();
        self.crew.finished().await;
        self.report_health(None, None, None);
        self.engine.emit(Event::ConsumerStopped { consumer: self.crew.id });
        result
    }

    async fn open(&mut self) -> Result<BlockingQueueConsumer> {
        while self.plan.borrow_and_update().paused {
            self.report_health(None, Some(HealthState::Paused), None);
            self.plan.changed().await.ok();
        }
        BlockingQueueConsumer::open(&self.engine.broker, self.crew.buffer.clone()).await
    }

    /// Follows the plan on one channel. `Ok` asks for that channel to be closed.
    async fn serve(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<()> {
        loop {
            let plan = self.plan.borrow_and_update().clone();
            if plan.paused {
                if self.pause(consumer).await? {
                    return Ok(());
                }
                continue;
            }
            self.crew.resume();
            let retry_at = self.reconcile(consumer, &plan).await?;
            loop {
                let windows =
                    consumer.subscriptions().values().map(|s| usize::from(s.prefetch.get()));
                self.crew.prefetch.store(windows.sum(), Relaxed);
                tokio::select! {
                    _ = self.plan.changed() => break,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
                    trouble = consumer.trouble() => {
                        let queue = trouble?;
                        consumer.cancel(&queue).await?;
                        sleep(self.note_fault(Some(&queue), cancelled_by_broker(&queue))).await;
                        break;
                    }
                    () = self.tuner.due() => if self.tune(consumer).await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Makes the subscriptions match the plan. If a queue is missing, says when to look again.
    async fn reconcile(
        &mut self,
        consumer: &mut BlockingQueueConsumer,
        plan: &Plan,
    ) -> Result<Option<Instant>> {
        let queues = self.only.clone().map_or_else(|| plan.queues.to_vec(), |only| vec![only]);
        let mut unwanted: Vec<_> = consumer.subscriptions().keys().cloned().collect();
        unwanted.retain(|queue| queues.binary_search(queue).is_err());
        for queue in unwanted {
            consumer.cancel(&queue).await?;
            self.crew.buffer.hand_back(|job| job.message.queue() == &*queue);
        }
        let mut missing = Vec::new();
        for queue in &queues {
            if !consumer.subscriptions().contains_key(queue) {
                match self.engine.topology.prepare(queue, self.engine.parking_queue(queue)).await {
                    Ok(()) => {}
                    Err(fault) if fault.kind().is_some_and(ErrorKind::is_refusal) => {
                        missing.push((queue, fault));
                        continue;
                    }
                    Err(fault) => return Err(fault),
                }
            }
        }
        // A start that is about to fail must not handle messages first.
        let starting = !self.engine.started.is_cancelled();
        for queue in queues.iter().filter(|queue| missing.iter().all(|(other, _)| other != queue)) {
            if starting && !missing.is_empty() {
                break;
            }
            if !consumer.subscriptions().contains_key(queue) {
                consumer.subscribe(queue, self.tuner.initial(queue, queues.len())).await?;
            }
            self.report_health(Some(queue), Some(HealthState::Consuming), None);
        }
        if missing.is_empty() && !std::mem::replace(&mut self.ready, true) {
            let (consumer, recovered) = (self.crew.id, self.last_fault.is_some());
            self.engine.emit(Event::ConsumerStarted { consumer, recovered });
            self.engine.report(Report::Ready(consumer));
        }
        let pauses = missing.into_iter().map(|(queue, fault)| self.note_fault(Some(queue), fault));
        Ok(pauses.max().map(|pause| Instant::now() + pause))
    }

    /// Resizes what needs it. Says whether the channel must be replaced for that.
    async fn tune(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<bool> {
        let ordered = self.engine.is_ordered();
        for (queue, change) in self.tuner.review(consumer) {
            let (Resize::To(to) | Resize::Shed(to)) = change;
            let shed = change == Resize::Shed(to);
            if shed && ordered && self.may_leave(consumer).await {
                // Only a close returns messages in order.
                self.crew.halt();
                self.crew.finished().await;
                return Ok(true);
            }
            let mut plan = self.plan.clone();
            let resized = consumer.resize(&queue, to, ordered, plan.changed()).await?;
            let Some(from) = resized else { continue };
            self.tuner.resized(&queue);
            if shed && !ordered {
                let mut waiting = 0;
                self.crew.buffer.hand_back(|job| {
                    let fresh = job.message.queue() == &*queue && job.message.attempt == 1;
                    waiting += usize::from(fresh);
                    fresh && waiting > to.get().into()
                });
            }
            let (queue, from, to) = (queue.to_string(), from.get(), to.get());
            self.engine.emit(Event::PrefetchChanged { queue, from, to });
        }
        Ok(false)
    }

    /// Waits out a pause, and says whether the channel should be closed for it. If leaving might
    /// delete a queue, the consumer stays subscribed and keeps its buffer.
    async fn pause(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<bool> {
        self.crew.halt();
        let leave = self.may_leave(consumer).await;
        if leave && !self.engine.is_ordered() {
            consumer.cancel_all().await?;
            self.crew.buffer.hand_back(|_| true);
        }
        let crew = self.crew.clone();
        let mut plan = self.plan.clone();
        let paused = async {
            crew.finished().await;
            if !leave {
                self.report_health(None, Some(HealthState::Paused), None);
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            _ = plan.changed() => Ok(false),
            () = paused => Ok(true),
            trouble = consumer.trouble() => consumer.cancel(&trouble?).await.map(|()| false),
        }
    }

    async fn may_leave(&self, consumer: &BlockingQueueConsumer) -> bool {
        for queue in consumer.subscriptions().keys() {
            if !self.engine.topology.outlives_consumers(queue).await {
                return false;
            }
        }
        true
    }

    /// Finishes running work, hands back the rest, and closes the channel behind the acks.
    async fn wind_down(&mut self, mut consumer: BlockingQueueConsumer) -> Result<()> {
        let (crew, engine) = (&self.crew, &self.engine);
        // An ordered consumer keeps its queue, and its turn there, until it holds nothing.
        if engine.is_ordered() {
            consumer.keep_returns();
        } else {
            if !matches!(
                engine.abort.run_until_cancelled(consumer.cancel_all()).await,
                Some(Ok(()))
            ) {
                consumer.keep_returns();
            }
            let retiring = tokio::time::timeout(RETIRE_GRACE, crew.buffer.emptied());
            engine.stop.run_until_cancelled(retiring).await;
            crew.halt();
            crew.buffer.hand_back(|_| true);
        }
        crew.halt();
        crew.finished().await;
        consumer.close_channel().await
    }

    /// Reports a fault of one queue or of all, and gives the pause before the next try.
    fn note_fault(&mut self, queue: Option<&str>, fault: Error) -> Duration {
        let now = Instant::now();
        let was_quiet = self.ready && self.last_fault.is_none_or(|last| now - last > QUIET);
        (self.ready, self.last_fault) = (false, Some(now));
        self.engine.topology.doubt();
        self.report_health(queue, Some(HealthState::Recovering), Some(&fault.to_string()));
        self.engine.emit(Event::ConsumerFailed { consumer: self.crew.id, error: fault.clone() });
        self.engine.report(Report::Failed(fault));
        if was_quiet {
            self.pauses = backoff::recovery();
            return Duration::ZERO;
        }
        self.pauses.next().unwrap_or_default()
    }

    fn report_health(&self, queue: Option<&str>, state: Option<HealthState>, cause: Option<&str>) {
        let queue = queue.or(self.only.as_deref());
        self.engine.board.report(Witness::Consumer(self.crew.id), queue, state, cause);
    }
}
