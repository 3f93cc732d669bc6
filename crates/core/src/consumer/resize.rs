//! Changing the prefetch of a live subscription.
//!
//! RabbitMQ fixes a prefetch when the subscription starts, so a resize is a new subscription.
//! The old one ends last, which keeps an auto-delete queue alive. Its window is sealed and full
//! by then, so the two never share the flow and no message is reordered or caught on its way.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{BlockingQueueConsumer, Together};
use crate::{Error, Result};

/// How long a broker with a backlog may take to fill a window, on top of the round trips.
const FILL_TIME: Duration = Duration::from_millis(50);
/// The longest that the acks of other queues wait for a resize.
const HOLD: Duration = Duration::from_millis(50);

impl BlockingQueueConsumer {
    /// Gives `queue` a new prefetch, and returns the old. If order matters and the window does
    /// not fill, it leaves things as they are: the window is not what limits that queue.
    ///
    /// It also gives up on `interrupted`, since the handlers that it waits for may be halted.
    /// If this is dropped midway, the channel is good only for closing.
    pub(crate) async fn resize(
        &mut self,
        queue: &Arc<str>,
        prefetch: NonZeroU16,
        ordered: bool,
        interrupted: impl Future,
    ) -> Result<Option<NonZeroU16>> {
        let Some(old) = self.subscriptions.get(queue) else { return Ok(None) };
        let (window, name, old_prefetch) = (old.window.clone(), old.name.clone(), old.prefetch);
        self.set_prefetch(prefetch).await?;
        let seal = window.seal();
        let patience = 2 * self.round_trip + FILL_TIME;
        if timeout(patience, seal.full(old_prefetch.get())).await.is_err() && ordered {
            return Ok(None);
        }
        // Behind the sealed messages, those of other queues would have to be acked one by one.
        let hold = (self.subscriptions.len() > 1).then(|| {
            let together = Together::new(&self.settler);
            AbortOnDropHandle::new(tokio::spawn(sleep(HOLD).map(|()| drop(together))))
        });
        let new = self.consume(queue, &name, prefetch).await?;
        // On a single-active-consumer queue the cancel lets another process take over, so all
        // that we hold must be finished first. A delivery to the new subscription proves that
        // this is no such queue.
        tokio::select! {
            () = new.window.first_delivery() => {}
            () = seal.finished() => {}
            () = self.found_empty(&name, patience), if !ordered => {}
            _ = interrupted => return self.end(new).await.map(|()| None),
            cause = self.settler.ended() => return Err(Error::broker("resize the prefetch", cause)),
        }
        let successor = new.window.clone();
        if let Some(old) = self.install(queue, new) {
            self.end(old).await?;
        }
        drop((seal, hold));
        // RabbitMQ 3.10 makes the next consumer of a classic queue active, but sends it nothing
        // until something else happens. Another subscription is enough.
        let is_stalled = tokio::select! {
            biased;
            () = successor.first_delivery() => false,
            has_backlog = self.has_backlog(&name, patience) => has_backlog,
        };
        if is_stalled && timeout(patience, successor.first_delivery()).await.is_err() {
            self.end(self.consume(queue, &name, prefetch).await?).await?;
        }
        Ok(Some(old_prefetch))
    }

    /// Ends if the queue has nothing for any consumer, which explains a silent subscription.
    async fn found_empty(&self, queue: &str, patience: Duration) {
        if self.has_backlog(queue, patience).await {
            std::future::pending::<()>().await;
        }
    }

    /// Whether messages are known to wait in the queue, after `patience`.
    async fn has_backlog(&self, queue: &str, patience: Duration) -> bool {
        sleep(patience).await;
        // Spawned, since a call that is dropped midway costs a channel.
        let (broker, queue) = (self.broker.clone(), queue.to_owned());
        let info = tokio::spawn(async move { broker.inspect_queue(&queue).await }).await;
        matches!(info, Ok(Ok(Some(info))) if info.ready > 0)
    }
}
