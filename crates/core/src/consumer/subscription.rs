//! One consumer tag, and the task that moves its deliveries into the buffer.

use std::future::poll_fn;
use std::num::NonZeroU16;
use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::backlog::Place;
use super::settler::Settler;
use super::window::{Traffic, Window};
use super::{Ack, Buffer, Job};
use crate::Message;
use crate::backend::{self, End, Subscribe};

pub(crate) struct Subscription {
    /// What the broker calls the queue.
    pub(super) name: String,
    pub(crate) tag: String,
    pub(crate) prefetch: NonZeroU16,
    pub(super) window: Arc<Window>,
    pub(super) pump: AbortOnDropHandle<()>,
    /// The windows that resizes have replaced, which may still have messages here.
    earlier: Vec<Arc<Window>>,
}

/// Where a subscription's deliveries and its end go.
pub(super) struct Outlet {
    pub(super) queue: Arc<str>,
    pub(super) buffer: Arc<Buffer>,
    pub(super) settler: Arc<Settler>,
    pub(super) cancels: Arc<Notify>,
}

impl Subscription {
    pub(super) fn start(
        source: Box<dyn backend::Subscription>,
        Subscribe { queue: name, consumer_tag: tag, .. }: Subscribe,
        prefetch: NonZeroU16,
        outlet: Outlet,
    ) -> Self {
        let window = Arc::new(Window::new(outlet.settler.clone()));
        let pump = tokio::spawn({
            let window = window.clone();
            async move {
                match pump(source, &window, &outlet).await {
                    End::Cancelled => {}
                    End::CancelledByBroker => {
                        window.cancelled_by_broker.cancel();
                        outlet.cancels.notify_one();
                    }
                    End::Closed(cause) => outlet.settler.end(cause),
                }
            }
        });
        Self {
            name,
            tag,
            prefetch,
            window,
            pump: AbortOnDropHandle::new(pump),
            earlier: Vec::new(),
        }
    }

    pub(super) fn is_cancelled_by_broker(&self) -> bool {
        self.window.cancelled_by_broker.is_cancelled()
    }

    pub(super) fn succeed(&mut self, old: &Self) {
        let windows = old.earlier.iter().chain([&old.window]);
        self.earlier =
            windows.filter(|window| window.traffic().unfinished() > 0).cloned().collect();
    }

    /// The queue's unfinished messages, through this window or an earlier one.
    pub(crate) fn unfinished(&self) -> u64 {
        self.earlier.iter().chain([&self.window]).map(|window| window.traffic().unfinished()).sum()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.window.traffic()
    }
}

async fn pump(
    mut source: Box<dyn backend::Subscription>,
    window: &Arc<Window>,
    Outlet { queue, buffer, .. }: &Outlet,
) -> End {
    let lane = buffer.lane(queue);
    let (mut deliveries, mut jobs) = (Vec::new(), Vec::new());
    loop {
        if let Err(end) = poll_fn(|cx| source.poll_deliveries(cx, &mut deliveries)).await {
            return end;
        }
        let (count, bytes) = (deliveries.len(), deliveries.iter().map(|d| d.body().len()).sum());
        let arrived = Instant::now();
        let arrivals = deliveries.drain(..).map(|delivery| {
            let ack = Ack::new(window.clone(), delivery.tag());
            let message = Message::new(delivery, queue);
            let key = buffer.key.as_ref().map(|key| key(&message));
            Job { message, ack, place: Place { lane, key }, arrived, progress: Default::default() }
        });
        let announce = || window.receive(count, bytes);
        if buffer.key.is_none() {
            buffer.extend(arrivals, announce);
        } else {
            // Built outside the buffer's lock, since the key comes from the user's code.
            jobs.extend(arrivals);
            buffer.extend(jobs.drain(..), announce);
        }
        tokio::task::coop::consume_budget().await;
    }
}
