//! Letting go of queues, for a pause or for good.

use std::time::Duration;

use tokio::time::sleep;

use super::Feeder;
use crate::{BlockingQueueConsumer, HealthState, Result};

/// How long a retiring consumer may work through its buffer, since handing back is not free.
const RETIRE_GRACE: Duration = Duration::from_secs(1);

impl Feeder {
    /// Waits out a pause, and says whether the channel should be closed for it. If leaving might
    /// delete a queue, the consumer stays subscribed and keeps its buffer.
    pub(super) async fn pause(&mut self, consumer: &mut BlockingQueueConsumer) -> Result<bool> {
        self.crew.halt();
        let leave = self.may_leave(consumer).await;
        if leave && !self.engine.is_ordered() {
            consumer.cancel_all().await?;
            self.crew.buffer.hand_back(|_| true);
        }
        let crew = self.crew.clone();
        let mut plan = self.plan.clone();
        let paused = async {
            crew.finish_work().await;
            if !leave {
                self.report_health(None, Some(HealthState::Paused), None);
                // An ack timeout would end the subscription too, so deliveries are renewed. Not
                // those of a quorum queue, which counts that and is never auto-delete.
                loop {
                    sleep(self.engine.settings.delivery_timeout / 2).await;
                    crew.buffer.hand_back(|job| job.message.returns() == 0);
                }
            }
        };
        tokio::select! {
            _ = plan.changed() => Ok(false),
            () = paused => Ok(true),
            trouble = consumer.trouble() => consumer.cancel(&trouble?).await.map(|()| false),
        }
    }

    pub(super) async fn may_leave(&self, consumer: &BlockingQueueConsumer) -> bool {
        for queue in consumer.subscriptions().keys() {
            if !self.engine.topology.outlives_consumers(queue).await {
                return false;
            }
        }
        true
    }

    /// Finishes running work, hands back the rest, and closes the channel behind the acks.
    pub(super) async fn wind_down(&mut self, mut consumer: BlockingQueueConsumer) -> Result<()> {
        let (crew, engine) = (&self.crew, &self.engine);
        let drains = engine.settings.shutdown.drain;
        // An ordered consumer keeps its queue, and its turn there, until it holds nothing.
        if engine.is_ordered() && !drains {
            consumer.keep_returns();
        } else {
            if !matches!(
                engine.abort.run_until_cancelled(consumer.cancel_all()).await,
                Some(Ok(()))
            ) {
                consumer.keep_returns();
            }
            match drains {
                true => crew.drain(engine.abort.cancelled()).await,
                false => crew.drain(engine.stop.run_until_cancelled(sleep(RETIRE_GRACE))).await,
            }
            crew.halt();
            crew.buffer.hand_back(|_| true);
        }
        crew.finish_work().await;
        consumer.close_channel().await
    }
}
