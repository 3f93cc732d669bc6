//! One channel's worth of consuming: subscriptions in, settlements out.

mod ack;
mod backlog;
mod buffer;
mod committer;
mod job;
mod ledger;
mod options;
mod origin;
mod resize;
mod settler;
mod subscription;
mod window;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

pub use ack::Ack;
pub(crate) use ack::{Loan, ack_all};
pub(crate) use buffer::{Buffer, KeyFn};
pub(crate) use job::{Job, Progress};
pub(crate) use options::Options;
pub(crate) use origin::{Origin, Together};
use settler::Settler;
use subscription::Outlet;
pub(crate) use subscription::Subscription;
use tokio::sync::Notify;
use tokio::time::Instant;
pub(crate) use window::Traffic;

use crate::backend::{BackendError, ErrorKind, Tx};
use crate::settings::check_queue;
use crate::{Broker, Error, Message, Result};

/// Reads queues on one channel, for code that would rather pull messages than be called.
///
/// It has one subscription for each queue, and a buffer that holds at most prefetch × queues
/// messages, in which the queues take turns. Acks are coalesced. It does not retry, scale or
/// reconnect: a [`Container`](crate::Container) adds that on top of it.
///
/// ```
/// # use std::time::Duration;
/// # use leveret_core::{BlockingQueueConsumer, Broker};
/// # async fn drain(broker: &Broker) -> leveret_core::Result<()> {
/// let mut consumer = BlockingQueueConsumer::start(broker, ["orders"], 100).await?;
/// while let Some((message, ack)) = consumer.next_message(Duration::from_secs(1)).await? {
///     println!("{} bytes", message.body().len());
///     ack.ack();
/// }
/// consumer.close().await
/// # }
/// ```
pub struct BlockingQueueConsumer {
    broker: Broker,
    options: Arc<Options>,
    settler: Arc<Settler>,
    buffer: Arc<Buffer>,
    subscriptions: BTreeMap<Arc<str>, Subscription>,
    cancels: Arc<Notify>,
    /// The quickest answer seen on this channel.
    round_trip: Duration,
    /// What the next subscription would get.
    prefetch: Option<NonZeroU16>,
}

impl BlockingQueueConsumer {
    /// Opens a channel and subscribes to each of `queues`, with at most `prefetch` unsettled
    /// messages from each.
    pub async fn start(
        broker: &Broker,
        queues: impl IntoIterator<Item = impl AsRef<str>>,
        prefetch: u16,
    ) -> Result<Self> {
        let prefetch = NonZeroU16::new(prefetch)
            .ok_or_else(|| Error::setting("prefetch", "0 would mean no limit; give 1 or more"))?;
        let queues: Vec<Arc<str>> = queues.into_iter().map(|queue| queue.as_ref().into()).collect();
        queues.iter().try_for_each(|queue| check_queue(queue))?;
        let mut consumer = Self::open(broker, Arc::default(), Arc::default()).await?;
        for queue in queues {
            consumer.subscribe(&queue, &queue, prefetch).await?;
        }
        Ok(consumer)
    }

    /// Waits up to `timeout` for the next message, and gives `None` if none came.
    ///
    /// It fails once the channel is lost, and from then on. It also fails once for each queue
    /// whose subscription the broker cancelled, and then goes on with the others.
    ///
    /// Cancel safe: a dropped call takes no message.
    pub async fn next_message(&mut self, timeout: Duration) -> Result<Option<(Message, Ack)>> {
        let buffer = self.buffer.clone();
        let ready = if self.settler.is_void() { None } else { buffer.try_take() };
        let job = match ready {
            Some(job) => job,
            None => tokio::select! {
                biased;
                trouble = self.trouble() => {
                    let queue = trouble?;
                    self.cancel(&queue).await?;
                    return Err(cancelled_by_broker(&queue));
                }
                job = buffer.take() => job,
                () = tokio::time::sleep(timeout) => return Ok(None),
            },
        };
        Ok(Some((job.message, job.ack)))
    }

    /// Sends the outstanding acks and closes the channel. `Ok` means that the broker received them.
    /// Unsettled messages go back to their queues.
    pub async fn close(self) -> Result<()> {
        let broker = self.broker.clone();
        let closed = self.close_channel().await;
        broker.close_idle().await;
        closed
    }

    /// Opens a channel that will fill `buffer`.
    pub(crate) async fn open(
        broker: &Broker,
        buffer: Arc<Buffer>,
        options: Arc<Options>,
    ) -> Result<Self> {
        let link = broker.open().await?;
        if options.transacted {
            let selected = link.call(|channel| channel.transact(Tx::Select)).await;
            selected.map_err(|cause| Error::broker("make the channel transacted", cause))?;
        }
        Ok(Self {
            broker: broker.clone(),
            settler: Settler::start(link, options.clone()),
            options,
            buffer,
            subscriptions: BTreeMap::new(),
            cancels: Arc::default(),
            round_trip: Duration::MAX,
            prefetch: None,
        })
    }

    pub(crate) fn subscriptions(&self) -> &BTreeMap<Arc<str>, Subscription> {
        &self.subscriptions
    }

    pub(crate) fn round_trip(&self) -> Duration {
        self.round_trip
    }

    /// Subscribes to the queue that the broker calls `name` and everyone else `queue`. The two
    /// differ only if the broker made the name up.
    pub(crate) async fn subscribe(
        &mut self,
        queue: &Arc<str>,
        name: &str,
        prefetch: NonZeroU16,
    ) -> Result<()> {
        if !self.subscriptions.contains_key(queue) {
            self.set_prefetch(prefetch).await?;
            let subscription = self.consume(queue, name, prefetch).await?;
            self.install(queue, subscription);
        }
        Ok(())
    }

    /// Ends a subscription. When this returns, all that it received is in the buffer.
    pub(crate) async fn cancel(&mut self, queue: &str) -> Result<()> {
        match self.subscriptions.remove(queue) {
            Some(subscription) => self.end(subscription).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn cancel_all(&mut self) -> Result<()> {
        while let Some(queue) = self.subscriptions.keys().next().cloned() {
            self.cancel(&queue).await?;
        }
        Ok(())
    }

    /// Waits until the channel is lost, or until the broker cancels a subscription, whose queue
    /// it gives. That one must then be cancelled, since RabbitMQ 4.3 keeps it registered.
    pub(crate) async fn trouble(&self) -> Result<Arc<str>> {
        loop {
            let cancelled = self.subscriptions.iter().find(|(_, s)| s.is_cancelled_by_broker());
            if let Some((queue, _)) = cancelled {
                return Ok(queue.clone());
            }
            tokio::select! {
                cause = self.settler.ended() => return Err(Error::broker(match cause.is_ack_timeout() {
                    true => "go on consuming, since a delivery passed the broker's ack timeout (consumer_timeout)",
                    false => "go on consuming",
                }, cause)),
                () = self.cancels.notified() => {}
            }
        }
    }

    /// Keeps every unsettled message, and so this consumer's turn on its queues, until the close.
    pub(crate) fn keep_returns(&self) {
        self.settler.keep_returns();
    }

    pub(crate) async fn close_channel(self) -> Result<()> {
        // With a subscription left, the broker would send handed-back messages here again.
        if !self.subscriptions.is_empty() {
            self.keep_returns();
        }
        self.buffer.hand_back(|_| true);
        let closed = self.settler.close().await;
        closed.map_err(|cause| Error::broker("close the channel", cause))
    }

    async fn set_prefetch(&mut self, prefetch: NonZeroU16) -> Result<()> {
        if self.prefetch.replace(prefetch) == Some(prefetch) {
            return Ok(());
        }
        let asked = Instant::now();
        let global = self.options.consume.global_prefetch;
        let set = self.settler.link.call(|channel| channel.set_prefetch(prefetch, global)).await;
        self.round_trip = self.round_trip.min(asked.elapsed());
        set.map_err(|cause| Error::broker("set the prefetch", cause))
    }

    async fn consume(
        &self,
        queue: &Arc<str>,
        name: &str,
        prefetch: NonZeroU16,
    ) -> Result<Subscription> {
        let is_taken = |tag: &str| self.subscriptions.values().any(|other| other.tag == tag);
        let request = self.options.request(name, is_taken);
        let source = self.settler.link.call(|channel| channel.subscribe(&request)).await;
        let source = source.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::MissingQueue(queue.to_string()),
            // The code is that of a missing permission, so only the text tells them apart.
            ErrorKind::AccessRefused if cause.to_string().contains("in exclusive use") => {
                Error::QueueInUse(queue.to_string())
            }
            _ => Error::broker(format!("consume from queue {queue:?}"), cause),
        })?;
        let outlet = Outlet {
            queue: queue.clone(),
            buffer: self.buffer.clone(),
            settler: self.settler.clone(),
            cancels: self.cancels.clone(),
        };
        Ok(Subscription::start(source, request, prefetch, outlet))
    }

    fn install(
        &mut self,
        queue: &Arc<str>,
        mut subscription: Subscription,
    ) -> Option<Subscription> {
        if let Some(old) = self.subscriptions.get(queue) {
            subscription.succeed(old);
        }
        let replaced = self.subscriptions.insert(queue.clone(), subscription);
        let windows = self.subscriptions.values().map(|s| usize::from(s.prefetch.get()));
        // A tuned window that runs short will grow. A fixed one must be spared that.
        let credit = if self.options.is_tuned { windows.sum() } else { windows.min().unwrap_or(1) };
        self.settler.fit_to(credit, self.subscriptions.len());
        replaced
    }

    async fn end(&self, subscription: Subscription) -> Result<()> {
        let cancelled = self.settler.link.call(|channel| channel.cancel(&subscription.tag)).await;
        cancelled.map_err(|cause| Error::broker("cancel a subscription", cause))?;
        subscription.pump.await.ok();
        Ok(())
    }
}

impl Drop for BlockingQueueConsumer {
    fn drop(&mut self) {
        self.settler.flush();
        self.settler.end(BackendError::new(ErrorKind::Channel, "the consumer was closed"));
        self.buffer.hand_back(|_| true);
        self.settler.link.release();
        // A handle that someone keeps would keep the channel open, and its messages with it.
        if self.settler.link.is_open()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let settler = self.settler.clone();
            runtime.spawn(async move { settler.link.close().await });
        }
    }
}

impl fmt::Debug for BlockingQueueConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockingQueueConsumer")
            .field("queues", &self.subscriptions.keys())
            .finish_non_exhaustive()
    }
}

pub(crate) fn cancelled_by_broker(queue: &str) -> Error {
    let text = "the broker cancelled the subscription, as it does when the queue is deleted, its \
                node is lost or a delivery passes the ack timeout";
    let cause = BackendError::new(ErrorKind::Channel, text);
    Error::broker(format!("go on consuming from queue {queue:?}"), cause)
}
