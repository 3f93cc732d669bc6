//! Makes one channel's subscriptions match the plan, as far as the broker allows.

use std::num::NonZeroU16;
use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::Feeder;
use crate::amqp::MAX_DELAY;
use crate::backend::ErrorKind;
use crate::broker::Scout;
use crate::container::engine::{Plan, Report};
use crate::{BlockingQueueConsumer, Error, Event, HealthState, Result, Severity, copies};

impl Feeder {
    /// If some queues cannot be had while others can, says when to try those again.
    pub(super) async fn reconcile(
        &mut self,
        consumer: &mut BlockingQueueConsumer,
        plan: &Plan,
    ) -> Result<Option<Instant>> {
        let mut wanted = self.only.clone().map_or_else(|| plan.queues.to_vec(), |only| vec![only]);
        wanted.retain(|queue| !plan.suspended.contains(queue));
        let mut unwanted: Vec<_> = consumer.subscriptions().keys().cloned().collect();
        unwanted.retain(|queue| wanted.binary_search(queue).is_err());
        // A standby consumer must not start on a queue while we still run its earlier messages.
        if self.engine.is_ordered() && unwanted.iter().any(|queue| !plan.suspended.contains(queue))
        {
            self.crew.halt();
            self.crew.idle().await;
        }
        for queue in unwanted {
            consumer.cancel(&queue).await?;
            self.crew.buffer.hand_back(|job| job.message.queue() == &*queue);
        }
        self.crew.resume();
        let new = wanted.iter().filter(|queue| !consumer.subscriptions().contains_key(*queue));
        let (new, mut found, mut refused) = (Vec::from_iter(new), Vec::new(), Vec::new());
        let prepared = self.engine.broker.scout(async |scout| {
            for queue in new {
                match self.prepare(scout, queue).await {
                    Ok(()) => found.push(queue),
                    Err(fault) if fault.kind().is_some_and(ErrorKind::is_refusal) => {
                        refused.push((queue, fault))
                    }
                    Err(fault) => return Err(fault),
                }
            }
            Ok(())
        });
        prepared.await?;
        // Judged before anything is subscribed: a start that fails must not handle messages first.
        let mut retry_at = None;
        if let Some((_, fault)) = refused.first() {
            let pause = self.judge(fault.clone(), refused.len() < wanted.len());
            retry_at = Some(Instant::now() + pause.ok_or_else(|| fault.clone())?.min(MAX_DELAY));
        }
        for (queue, fault) in refused {
            self.report_health(
                Some(queue),
                Some(HealthState::Recovering),
                Some(&fault.to_string()),
            );
            if let Error::MissingQueue(queue) = fault {
                self.engine.emit(Event::QueueMissing { queue });
            }
        }
        // The first to be subscribed is served first, and that must not be the same each time.
        let served = self.crew.handled() as usize % found.len().max(1);
        found.rotate_left(served);
        for queue in found {
            self.subscribe(consumer, queue, wanted.len()).await?;
        }
        // A suspended queue is blocked by its copy, and no longer by an earlier fault.
        let is_ours = |queue: &&Arc<str>| self.only.as_ref().is_none_or(|only| only == *queue);
        for queue in consumer.subscriptions().keys().chain(plan.suspended.iter().filter(is_ours)) {
            self.report_health(Some(queue), Some(HealthState::Consuming), None);
        }
        if retry_at.is_none()
            && let Some(recovered) = self.faults.up(Instant::now(), self.crew.handled())
        {
            self.engine.emit(Event::ConsumerStarted { consumer: self.crew.id, recovered });
            self.engine.report(Report::Ready(self.crew.id));
        }
        Ok(retry_at)
    }

    /// Gets `queue` ready to be consumed, and the queues that its failures go to.
    async fn prepare(&self, scout: &mut Scout<'_>, queue: &Arc<str>) -> Result<()> {
        let (engine, settings) = (&self.engine, &self.engine.settings);
        let is_strict = match settings.recovery.mismatch {
            Severity::Fatal => true,
            Severity::FailStart => engine.is_starting(),
            Severity::Tolerate => false,
        };
        engine.topology.prepare(scout, queue, is_strict).await?;
        for target in copies::queues(queue, engine.parking_queue(queue), &settings.retry.delays) {
            engine.topology.ensure_with(scout, &target).await?;
        }
        // Another refusal would end the channel that the other queues need.
        if self.refused.contains(queue) && !engine.topology.is_temporary(queue) {
            let options = engine.consumer.clone();
            let mut spare =
                BlockingQueueConsumer::open(&engine.broker, Arc::default(), options).await?;
            spare.subscribe(queue, &engine.topology.name_of(queue), NonZeroU16::MIN).await?;
            spare.close_channel().await?;
        }
        Ok(())
    }

    async fn subscribe(
        &mut self,
        consumer: &mut BlockingQueueConsumer,
        queue: &Arc<str>,
        queues: usize,
    ) -> Result<()> {
        let (engine, delay) = (&self.engine, self.engine.settings.consume.delay);
        let _turn = match delay.is_zero() {
            true => None,
            false => {
                let turn = engine.subscribing.lock().await;
                sleep(delay).await;
                Some(turn)
            }
        };
        let name = engine.topology.name_of(queue);
        let prefetch = self.tuner.initial(consumer, queue, queues);
        let subscribed = consumer.subscribe(queue, &name, prefetch).await;
        self.refused.retain(|other| other != queue);
        let kind = subscribed.as_ref().err().and_then(Error::kind);
        if queues > 1 && kind == Some(ErrorKind::AccessRefused) {
            self.refused.push(queue.clone());
        }
        subscribed?;
        let consumer_tag = consumer.subscriptions()[queue].tag.clone();
        engine.emit(Event::Subscribed { queue: name, consumer_tag });
        Ok(())
    }
}
