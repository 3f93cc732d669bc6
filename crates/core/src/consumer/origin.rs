//! What a container may ask of the channel that a delivery came from.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Job;
use super::settler::Settler;
use super::window::Window;
use crate::amqp::Publication;
use crate::backend::{BackendError, ErrorKind};

/// RabbitMQ supports no ack timeout below a minute. The rest allows for the delivery's journey.
const SHORTEST_ACK_TIMEOUT: Duration = Duration::from_secs(55);

/// The channel that a delivery came from.
pub(crate) struct Origin(pub(super) Arc<Window>);

impl Origin {
    /// Waits until the channel has ended, for a delivery that `arrived` then.
    ///
    /// From RabbitMQ 4.3 the ack timeout takes the message back and cancels its consumer, with no
    /// reason given. If the delivery is old enough for that, this ends the channel as 4.2 does.
    pub(crate) async fn lost(&self, arrived: Instant) -> BackendError {
        let Window { settler, cancelled_by_broker, .. } = &*self.0;
        settler.ended.run_until_cancelled(cancelled_by_broker.cancelled()).await;
        if arrived.elapsed() >= SHORTEST_ACK_TIMEOUT {
            let text = "the broker cancelled the subscription, so a delivery has likely timed out";
            settler.end(BackendError::new(ErrorKind::PreconditionFailed, text));
        }
        settler.ended().await
    }

    pub(crate) fn token(&self) -> CancellationToken {
        self.0.settler.ended.clone()
    }

    /// On a transacted channel: commits `publications` together with whatever `settle` settles.
    pub(crate) fn commit_with(&self, publications: Vec<Publication>, settle: impl FnOnce()) {
        match &self.0.settler.committer {
            Some(committer) => committer.add(publications, settle),
            None => unreachable!("only a transacted container commits"),
        }
    }
}

/// All that is settled on a channel while this lives leaves together.
pub(crate) struct Together(Arc<Settler>);

impl Together {
    pub(super) fn new(settler: &Arc<Settler>) -> Self {
        settler.hold();
        Self(settler.clone())
    }

    /// `None` if there are not several jobs.
    pub(crate) fn of(jobs: &[Job]) -> Option<Self> {
        Some(Self::new(&jobs.get(1)?.ack.window()?.settler))
    }
}

impl Drop for Together {
    fn drop(&mut self) {
        self.0.release();
    }
}
