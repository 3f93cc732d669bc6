//! Tells a handler that its work is no longer wanted.

use tokio_util::sync::CancellationToken;

use super::call::provided;
use super::{Call, Extract, Failure, Needs};

/// Fires when the container begins to stop, or when the delivery becomes void. A long handler can
/// then wind up early, and return [`Outcome::Requeue`](super::Outcome::Requeue).
#[derive(Clone, Debug, Default)]
pub struct Cancellation {
    pub(crate) stop: CancellationToken,
    pub(crate) void: CancellationToken,
}

impl Cancellation {
    /// Waits until it fires.
    pub async fn cancelled(&self) {
        self.stop.run_until_cancelled(self.void.cancelled()).await;
    }

    /// Whether it has fired.
    pub fn is_cancelled(&self) -> bool {
        self.stop.is_cancelled() || self.is_void()
    }

    /// Whether the message's channel is gone. The broker will deliver it again, whatever the
    /// handler returns.
    pub fn is_void(&self) -> bool {
        self.void.is_cancelled()
    }
}

impl Extract for Cancellation {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        provided(call.get().cloned())
    }

    fn declare(needs: &mut Needs) {
        needs.cancellation = true;
    }
}
