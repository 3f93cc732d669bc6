//! Applies new sizes to a consumer's windows.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Feeder;
use crate::policy::prefetch::Resize;
use crate::{AckMode, BlockingQueueConsumer, Event, Result};

impl Feeder {
    /// Resizes what needs it. Says whether the channel must be replaced for that.
    pub(super) async fn tune(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<bool> {
        let ordered = self.engine.is_ordered();
        for (queue, change) in self.tuner.review(consumer) {
            if self.plan.has_changed().unwrap_or(true) {
                break;
            }
            let (Resize::To(to) | Resize::Shed(to)) = change;
            let (shed, mut plan) = (change == Resize::Shed(to), self.plan.clone());
            if shed && ordered && self.may_return_in_order() {
                let leave = self.may_leave(consumer).await;
                self.crew.finish_work().await;
                if leave {
                    // A close returns them all at once, and so in order.
                    return Ok(true);
                }
                self.shed_in_place(consumer, &queue, to).await?;
            } else if self.resize(consumer, &queue, to, ordered, plan.changed()).await?
                && shed
                && !ordered
            {
                let mut waiting = 0;
                self.crew.buffer.hand_back(|job| {
                    let fresh = job.message.queue() == &*queue && job.message.attempt == 1;
                    waiting += usize::from(fresh);
                    fresh && waiting > to.get().into()
                });
            }
        }
        Ok(false)
    }

    /// Widens fixed windows that a higher maximum concurrency has outgrown.
    pub(super) async fn widen(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<()> {
        let Some(to) = self.tuner.fixed().filter(|_| self.engine.settings.can_resize()) else {
            return Ok(());
        };
        let narrow = consumer.subscriptions().iter().filter(|(_, s)| s.prefetch < to);
        for queue in narrow.map(|(queue, _)| queue.clone()).collect::<Vec<_>>() {
            let (ordered, mut plan) = (self.engine.is_ordered(), self.plan.clone());
            self.resize(consumer, &queue, to, ordered, plan.changed()).await?;
        }
        Ok(())
    }

    /// For a halted, ordered consumer whose queue might not outlive a close. The new window is
    /// left to fill first, so that all goes back together and then comes again from the head.
    async fn shed_in_place(
        &mut self,
        consumer: &mut BlockingQueueConsumer,
        queue: &Arc<str>,
        to: NonZeroU16,
    ) -> Result<()> {
        let patience = 4 * consumer.round_trip() + Duration::from_millis(250);
        if self.resize(consumer, queue, to, false, sleep(4 * patience)).await? {
            sleep(patience).await;
            self.crew.buffer.hand_back(|job| job.message.queue() == &**queue);
        }
        self.crew.resume();
        Ok(())
    }

    /// Says whether it did.
    async fn resize(
        &mut self,
        consumer: &mut BlockingQueueConsumer,
        queue: &Arc<str>,
        to: NonZeroU16,
        ordered: bool,
        interrupted: impl Future,
    ) -> Result<bool> {
        let resized = consumer.resize(queue, to, ordered, interrupted).await?;
        let Some(from) = resized else { return Ok(false) };
        self.tuner.resized(queue, to);
        self.engine.emit(Event::PrefetchChanged {
            queue: queue.to_string(),
            from: from.get(),
            to: to.get(),
        });
        Ok(true)
    }

    /// A handler that gathers ack handles may need more messages before it can finish. And a
    /// quorum queue puts returned messages behind those returned before, so they go back a second
    /// time only to escape the ack timeout.
    fn may_return_in_order(&self) -> bool {
        let is_urgent = self.tuner.longest_wait() > self.engine.settings.delivery_timeout;
        self.engine.ack_mode != AckMode::Manual
            && (is_urgent || !self.crew.buffer.holds(|job| job.message.returns() > 0))
    }
}
