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
use crate::message::headers::QUEUE;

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
        let arrived = Instant::now();
        // Made outside the buffer's lock, since the key comes from the user's code.
        let mut add = |message: Message, tag, count| {
            let place = Place { lane, key: buffer.key.as_ref().map(|key| key(&message)) };
            let ack = Ack::new(window.clone(), tag, count);
            jobs.push(Job { message, ack, place, arrived, progress: Default::default() });
        };
        let (mut count, mut bytes) = (deliveries.len(), 0);
        for delivery in deliveries.drain(..) {
            bytes += delivery.body().len();
            let tag = delivery.tag();
            add(Message::new(delivery, queue), tag, 1);
        }
        if let Some(run) = source.take_run().map(Arc::new) {
            let (size, has_copy) = run.chunk.survey(run.indices.clone(), QUEUE);
            (count, bytes) = (count + run.indices.len(), bytes + size);
            // One job will do for all, unless they differ in their keys or their pasts.
            let each = if buffer.key.is_some() || has_copy { 1 } else { run.indices.len() };
            for (index, tag) in run.indices.clone().zip(run.first_tag..).step_by(each) {
                add(Message::of_run(&run, index), tag, each);
            }
        }
        buffer.extend(jobs.drain(..), || window.receive(count, bytes));
        tokio::task::coop::consume_budget().await;
    }
}
