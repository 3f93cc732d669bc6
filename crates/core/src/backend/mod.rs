//! The seam between leveret and an AMQP client.
//!
//! A backend is five small traits: a [`Backend`] opens a [`Connection`], which opens a
//! [`Channel`], which starts a [`Subscription`], which yields each [`Delivery`]. It holds no
//! policy. The core parses addresses, checks names and sizes, puts a deadline on each call,
//! reconnects and coalesces acks.
//!
//! # The contract
//!
//! - **Never recover.** A channel or connection that ends stays ended, and each later call on
//!   it fails without sending anything. A tag must never reach another channel.
//! - **Survive a dropped future.** The core may drop any call midway. It then closes or drops
//!   that channel, and the connection must go on working.
//! - **Keep order.** What is sent on a channel leaves in the order of the calls. Only a
//!   settlement may overtake a call that is still under way.
//! - **Never panic** on anything that the broker sends, and let no message end a connection. A
//!   [`transport::Transport`] sees to that for any client, and does TLS.
//! - **Classify errors** with an [`ErrorKind`], through [`BackendError::from_reply`] where the
//!   broker gave a code, and keep the password out of their text.
//! - **Clean up on drop.** Dropping a channel or a connection closes it in the background, and
//!   must not panic outside a runtime.
//!
//! In return, the core makes at most one async call at a time on a channel, apart from
//! [`Channel::close`] after a dropped call. Every name that it passes is at most 255 bytes
//! without NUL, and properties and headers fit in a frame of 128 KiB.
//!
//! `leveret-testkit` has a contract suite that checks a backend against all this.

mod credentials;
mod endpoint;
pub(crate) mod owned;
pub(crate) mod run;
mod tls;
pub mod transport;
mod url;

use std::any::Any;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::task::{Context, Poll};

/// The attribute that an implementation of these traits needs.
pub use async_trait::async_trait;
pub use credentials::{CredentialSource, Credentials};
pub use endpoint::Endpoint;
pub use tls::Tls;

use crate::amqp::{Binding, Exchange, Properties, Publication, Queue, QueueInfo, Table, Value};
pub use crate::error::{BackendError, ErrorKind};

/// The result of a call to a backend.
pub type Result<T, E = BackendError> = std::result::Result<T, E>;

/// A way to reach a broker: an AMQP client, or a stand-in for tests.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// A short name for logs, such as the client's.
    fn name(&self) -> &'static str;

    /// Makes one attempt to connect and log in.
    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>>;

    /// For a stand-in for the broker: what takes the place of the stream protocol, as an
    /// `Arc<dyn Protocol>`. The type is erased because streams are built on this module.
    #[doc(hidden)]
    fn stream_stand_in(&self) -> Option<Box<dyn Any>> {
        None
    }
}

/// One connection to a broker.
#[async_trait]
pub trait Connection: Send + Sync + 'static {
    /// Opens a channel. May be called by several tasks at once.
    async fn open_channel(&self) -> Result<Box<dyn Channel>>;

    /// How many channels may be open at once. The core opens another connection before it
    /// would pass this. It may fall over time, for a client that cannot reuse every channel id.
    fn channel_limit(&self) -> usize;

    /// False once the connection has ended. It must turn false before any of its channels or
    /// subscriptions reports the loss.
    fn is_open(&self) -> bool;

    /// `connection.update-secret`: goes on with another password or token. A refusal ends the
    /// connection. The default does nothing, so the broker ends the connection when the secret
    /// expires, and the core connects again.
    async fn update_secret(&self, _secret: &str) -> Result<()> {
        Ok(())
    }

    /// Closes the connection and its channels, and waits for the broker to agree.
    async fn close(&self) -> Result<()>;
}

/// One AMQP channel. A call that the broker refuses ends the channel, and fails with the
/// broker's code and text.
#[async_trait]
pub trait Channel: Send + Sync + 'static {
    /// `exchange.declare`.
    async fn declare_exchange(&self, exchange: &Exchange) -> Result<()>;

    /// `queue.declare`.
    async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo>;

    /// `queue.bind`.
    async fn bind(&self, binding: &Binding) -> Result<()>;

    /// A passive `queue.declare`. A missing queue is [`ErrorKind::NotFound`].
    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo>;

    /// `queue.delete`, whatever the queue holds.
    async fn delete_queue(&self, name: &str) -> Result<()>;

    /// `basic.qos`: how many unsettled deliveries each *later* subscription may hold, or with
    /// `global`, the whole channel.
    async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()>;

    /// `basic.consume`, always with acknowledgements.
    async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>>;

    /// `basic.cancel`. The subscription yields what it has received, then ends with
    /// [`End::Cancelled`]. Its deliveries stay unsettled. Cancelling a tag that the broker has
    /// cancelled is harmless.
    async fn cancel(&self, consumer_tag: &str) -> Result<()>;

    /// Queues a settlement behind every call that has returned, without waiting or blocking. It is
    /// called from any thread, also while an async call is under way. `Ok` means queued, not
    /// received; an error means that the channel has ended.
    fn settle(&self, settlement: Settlement) -> Result<()>;

    /// Publishes `batch` in order, and waits until the broker has confirmed all of it. The first
    /// call turns confirms on. If any message is returned, the error is
    /// [`ErrorKind::Unroutable`]; if any is nacked, [`ErrorKind::Nacked`]; either way the channel
    /// stays usable.
    ///
    /// After [`Tx::Select`] there are no confirms, and it returns once the batch is queued.
    async fn publish(&self, batch: &[Publication]) -> Result<()>;

    /// `tx.select` or `tx.commit`, behind all earlier settlements.
    async fn transact(&self, step: Tx) -> Result<()>;

    /// False once the channel or its connection has ended.
    fn is_open(&self) -> bool;

    /// Closes the channel behind all earlier settlements, and waits for the broker to agree: `Ok`
    /// means that they reached the channel. The broker requeues what is still unsettled.
    async fn close(&self) -> Result<()>;
}

/// The deliveries of one consumer tag.
pub trait Subscription: Send + 'static {
    /// Appends the deliveries that are ready to `out`, at least one, in the order received.
    /// When there will be no more it gives the reason, on this and every later call.
    ///
    /// A cancel is reported after the deliveries that came before it. A lost channel may be
    /// reported at once, since the broker requeues those.
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>>;

    /// For the core's own streams: what the last poll made ready, in place of appending it.
    #[doc(hidden)]
    fn take_run(&mut self) -> Option<run::Run> {
        None
    }
}

/// One delivered message. Wrap the client's own type, and convert only what is asked for.
pub trait Delivery: Send + Sync {
    /// The delivery tag: 1 for a channel's first delivery, and one more for each next.
    fn tag(&self) -> u64;

    /// Whether the broker may have delivered this message before.
    fn redelivered(&self) -> bool;

    /// The exchange that it was published to.
    fn exchange(&self) -> &str;

    /// The routing key that it was published with.
    fn routing_key(&self) -> &str;

    /// The body.
    fn body(&self) -> &[u8];

    /// The standard properties.
    fn properties(&self) -> Properties;

    /// One header. Must be cheap when there is no such header.
    fn header(&self, name: &str) -> Option<Value>;

    /// All headers.
    fn headers(&self) -> Table;

    /// The queue that was subscribed to. Saying so spares the core a wrapper for each message.
    fn queue(&self) -> Option<&str> {
        None
    }

    /// Why the message could not be read whole, if it could not. A container then gives up on it
    /// with this reason, without calling the handler.
    fn defect(&self) -> Option<&str> {
        None
    }

    /// Told of each retry in place, which no broker could see. Only a stand-in for tests cares.
    #[doc(hidden)]
    fn note_retry(&self) {}
}

/// The fields of `basic.consume`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Subscribe {
    /// The queue to read.
    pub queue: String,
    /// The consumer tag: never empty, and unique on its channel.
    pub consumer_tag: String,
    /// Whether to be the queue's only consumer.
    pub exclusive: bool,
    /// The protocol's `no-local` bit.
    pub no_local: bool,
    /// Arguments, such as `x-priority`.
    pub arguments: Table,
}

impl Subscribe {
    /// A plain subscription to `queue`.
    pub fn new(queue: impl Into<String>, consumer_tag: impl Into<String>) -> Self {
        Self { queue: queue.into(), consumer_tag: consumer_tag.into(), ..Self::default() }
    }
}

/// What to tell the broker about a delivery tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Settlement {
    /// `basic.ack` for this tag alone.
    Ack(u64),
    /// `basic.ack` with `multiple`: this tag and every unsettled one below it.
    AckUpTo(u64),
    /// `basic.nack` with `requeue`, for this tag alone: the message was not tried. From
    /// RabbitMQ 4.3 this does not count toward a delivery limit.
    HandBack(u64),
    /// `basic.reject` with `requeue`: the message was tried and should come again.
    Requeue(u64),
    /// `basic.reject` without `requeue`: the broker dead-letters or drops the message.
    Reject(u64),
}

/// A step of an AMQP transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tx {
    /// Makes the channel transactional for good.
    Select,
    /// Applies the publishes and settlements since the last commit. Closing the channel discards
    /// them.
    Commit,
}

/// Why a [`Subscription`] ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum End {
    /// By [`Channel::cancel`].
    Cancelled,
    /// By the broker, as when the queue is deleted. The channel is still open.
    CancelledByBroker,
    /// The channel or its connection ended, by a fault or by our own close.
    Closed(BackendError),
}
