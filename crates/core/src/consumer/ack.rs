//! The right to settle one delivery.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::window::Window;
use crate::backend::Settlement;

/// Who settles a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckMode {
    /// The container, by what the handler returns.
    #[default]
    Auto,
    /// The handler, through its [`Ack`] argument. Taking one selects this mode.
    Manual,
    /// Nobody: a message is acked as its handler starts, so a failure or a crash loses it.
    ///
    /// This is not the protocol's no-ack, under which the broker ignores the prefetch and the
    /// client buffers without limit.
    None,
}

/// The right to settle one message. Each method consumes it, so settling twice does not compile.
///
/// Settling never waits; the frame leaves within about a millisecond. If the channel is gone by
/// then, the broker delivers the message again.
///
/// Dropping it unsettled counts as a failed attempt in a container, and returns the message to
/// its queue in a [`BlockingQueueConsumer`](super::BlockingQueueConsumer).
///
/// ```compile_fail,E0382
/// # fn twice(ack: leveret_core::Ack) {
/// ack.ack();
/// ack.reject();
/// # }
/// ```
#[must_use = "a message stays with this consumer until it is settled"]
pub struct Ack {
    /// `None` once settled.
    window: Option<Arc<Window>>,
    tag: u64,
    /// Where the right goes if it is dropped unused.
    lender: Option<oneshot::Sender<Ack>>,
}

impl Ack {
    pub(super) fn new(window: Arc<Window>, tag: u64) -> Self {
        Self { window: Some(window), tag, lender: None }
    }

    /// The message is done: the broker forgets it.
    pub fn ack(mut self) {
        self.settle(Settlement::Ack);
    }

    /// Puts the message back in its queue, to be delivered again at once. A quorum queue drops
    /// a message that has come back too often: 20 times, by default.
    pub fn requeue(mut self) {
        self.settle(Settlement::Requeue);
    }

    /// Refuses the message: the broker dead-letters it, or **drops** it if its queue has no
    /// dead-letter exchange.
    pub fn reject(mut self) {
        self.settle(Settlement::Reject);
    }

    /// Whether settling would do nothing, because the channel is gone. The broker will deliver
    /// the message again.
    pub fn is_void(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.settler.is_void())
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.window.is_none()
    }

    pub(crate) async fn voided(&self) {
        match &self.window {
            Some(window) => drop(window.settler.ended().await),
            None => std::future::pending().await,
        }
    }

    /// Moves the right out, and leaves a handle that does nothing.
    pub(crate) fn take(&mut self) -> Self {
        Self { window: self.window.take(), tag: self.tag, lender: self.lender.take() }
    }

    /// Moves the right into a handle for a handler. The receiver gets it back if that is dropped
    /// unsettled, and an error once it is settled.
    pub(crate) fn lend(&mut self) -> (Self, oneshot::Receiver<Self>) {
        let (lender, returned) = oneshot::channel();
        let mut lent = self.take();
        lent.lender = Some(lender);
        (lent, returned)
    }

    fn settle(&mut self, settlement: fn(u64) -> Settlement) {
        if let Some(window) = self.window.take() {
            window.settle(settlement(self.tag));
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        match self.lender.take() {
            Some(lender) if self.window.is_some() => drop(lender.send(self.take())),
            _ => self.settle(Settlement::HandBack),
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").field("tag", &self.tag).finish_non_exhaustive()
    }
}
