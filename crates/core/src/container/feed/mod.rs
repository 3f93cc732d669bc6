//! The life of one consumer: get a channel, keep it subscribed, wind it down, or recover.

mod leave;
mod resize;
mod subscribe;
mod tuner;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tuner::Tuner;

use super::engine::{Engine, Plan, Report};
use super::health::Witness;
use super::work::Crew;
use super::{Event, HealthState};
use crate::consumer::cancelled_by_broker;
use crate::policy::recovery::{Faults, Scene, Verdict};
use crate::{BlockingQueueConsumer, Error, Result};

/// After this many subscriptions in a row with no attempt ended, the next waits for a slot.
const IN_VAIN: u32 = 3;

pub(super) struct Feeder {
    engine: Arc<Engine>,
    crew: Arc<Crew>,
    /// In the direct layout, its one queue.
    only: Option<Arc<str>>,
    /// Cancelled when this consumer must end, alone or with the container.
    end: CancellationToken,
    plan: watch::Receiver<Plan>,
    tuner: Tuner,
    faults: Faults,
    gave_up: bool,
    /// Queues whose last subscription was refused.
    refused: Vec<Arc<str>>,
    /// How many attempts had ended at the last subscription, and how many in a row saw no more.
    in_vain: (u64, u32),
}

impl Feeder {
    pub(super) fn new(crew: Arc<Crew>, only: Option<Arc<str>>, end: CancellationToken) -> Self {
        Self {
            engine: crew.engine.clone(),
            plan: crew.engine.plan.subscribe(),
            tuner: Tuner::new(crew.clone()),
            faults: Faults::new(crew.engine.settings.recovery.clone()),
            gave_up: false,
            refused: Vec::new(),
            in_vain: (0, 0),
            crew,
            only,
            end,
        }
    }

    /// Runs until it is told to end. Fails if its last acks may not have reached the broker.
    ///
    /// Its larger steps are boxed, or every idle consumer would keep room for them.
    pub(super) async fn run(mut self) -> Result<()> {
        let end = self.end.clone();
        let mut result = Ok(());
        while let Some(opened) = end.run_until_cancelled(Box::pin(self.open())).await {
            let fault = match opened {
                Err(fault) => Some(fault),
                Ok(mut consumer) => {
                    match end.run_until_cancelled(self.serve(&mut consumer)).await {
                        Some(Ok(())) => consumer.close_channel().await.err(),
                        Some(Err(fault)) => Some(fault),
                        None => {
                            result = Box::pin(self.wind_down(consumer)).await;
                            break;
                        }
                    }
                }
            };
            self.publish_windows(None);
            if let Some(fault) = fault {
                end.run_until_cancelled(self.recover(None, fault)).await;
            }
        }
        self.crew.finish_work().await;
        self.report_health(None, None, None);
        self.engine.emit(Event::ConsumerStopped { consumer: self.crew.id });
        result
    }

    async fn open(&mut self) -> Result<BlockingQueueConsumer> {
        while self.plan.borrow_and_update().paused {
            self.report_health(None, Some(HealthState::Paused), None);
            self.plan.changed().await.ok();
        }
        let engine = &self.engine;
        // An exclusive queue can be read only on the connection that declared it.
        let is_bound =
            self.plan.borrow().queues.iter().any(|queue| engine.topology.is_temporary(queue));
        if self.faults.suspects_a_message() && !is_bound {
            engine.apart.get_or_init(|| engine.broker.apart());
        }
        let broker = engine.apart.get().unwrap_or(&engine.broker);
        BlockingQueueConsumer::open(broker, self.crew.buffer.clone(), engine.consumer.clone()).await
    }

    /// Follows the plan on one channel. `Ok` asks for that channel to be closed.
    async fn serve(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<()> {
        loop {
            let plan = self.plan.borrow_and_update().clone();
            if plan.paused {
                if Box::pin(self.pause(consumer)).await? {
                    return Ok(());
                }
                continue;
            }
            self.crew.resume();
            if consumer.subscriptions().is_empty() && !self.await_use().await {
                continue;
            }
            let retry_at = Box::pin(self.reconcile(consumer, &plan)).await?;
            Box::pin(self.widen(consumer)).await?;
            loop {
                self.publish_windows(Some(consumer));
                tokio::select! {
                    _ = self.plan.changed() => break,
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
                    trouble = consumer.trouble() => {
                        let queue = trouble?;
                        consumer.cancel(&queue).await?;
                        self.recover(Some(&queue), cancelled_by_broker(&queue)).await;
                        break;
                    }
                    () = self.tuner.due() => if Box::pin(self.tune(consumer)).await? {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// While one long job holds every slot, each new subscription only takes messages to return
    /// them, and so toward their delivery limit. After a few of those, this waits for a slot. It
    /// says whether the plan still stands.
    async fn await_use(&mut self) -> bool {
        let handled = self.crew.handled();
        self.in_vain = (handled, if self.in_vain.0 == handled { self.in_vain.1 + 1 } else { 0 });
        let mut plan = self.plan.clone();
        self.in_vain.1 <= IN_VAIN
            || tokio::select! {
                biased;
                () = self.crew.vacancy() => true,
                _ = plan.changed() => false,
            }
    }

    fn publish_windows(&self, consumer: Option<&BlockingQueueConsumer>) {
        let windows = || consumer.into_iter().flat_map(BlockingQueueConsumer::subscriptions);
        self.crew
            .prefetch
            .store(windows().map(|(_, s)| usize::from(s.prefetch.get())).sum(), Relaxed);
        *self.crew.subscribed.lock() = windows().map(|(queue, _)| queue.clone()).collect();
    }

    /// Reports a fault of one queue or of all, and waits until it is time to try again.
    async fn recover(&mut self, queue: Option<&str>, fault: Error) {
        let mut cause = fault.to_string();
        let timed_out = matches!(&fault, Error::Broker { cause, .. } if cause.is_ack_timeout());
        let pause = self.judge(fault, false);
        if self.faults.suspects_a_message() {
            cause += "; the connection keeps ending just after subscribing, so the queue may hold \
                      a message that this client cannot read, such as one with text that is not UTF-8";
        }
        self.report_health(queue, Some(HealthState::Recovering), Some(&cause));
        match pause {
            Some(pause) => sleep(pause).await,
            None => pending().await,
        }
        if timed_out {
            // Deliveries that waited for a slot would time out too.
            self.in_vain = (self.crew.handled(), IN_VAIN);
        }
    }

    /// Gives the pause before the next try, or has the container stopped.
    fn judge(&mut self, fault: Error, partial: bool) -> Option<Duration> {
        if self.gave_up {
            return None;
        }
        let (engine, consumer) = (&self.engine, self.crew.id);
        let scene = Scene { starting: engine.is_starting(), partial, handled: self.crew.handled() };
        let verdict = self.faults.judge(Instant::now(), &fault, scene);
        self.gave_up = verdict == Verdict::GiveUp;
        match &fault {
            Error::MissingQueue(queue) => engine.topology.doubt_queue(queue),
            _ => engine.topology.doubt(),
        }
        engine.emit(Event::ConsumerFailed { consumer, error: fault.clone(), fatal: self.gave_up });
        let (report, pause) = match verdict {
            Verdict::Retry(pause) => (Report::Failed(fault), Some(pause)),
            Verdict::Tolerate(pause) => (Report::Ready(consumer), Some(pause)),
            Verdict::GiveUp => (Report::Fatal(fault), None),
        };
        engine.report(report);
        pause
    }

    fn report_health(&self, queue: Option<&str>, state: Option<HealthState>, cause: Option<&str>) {
        let queue = queue.or(self.only.as_deref());
        self.engine.board.report(Witness::Consumer(self.crew.id), queue, state, cause);
    }
}
