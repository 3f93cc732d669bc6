//! A connection, and the task that owns it.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use amqprs::connection::OpenConnectionArguments;
use futures_util::FutureExt;
use leveret_core::backend::{
    BackendError, Channel, Connection, Endpoint, ErrorKind, Result, async_trait,
};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::callbacks::{ChannelEvents, ConnectionEvents};
use crate::channel::AmqprsChannel;
use crate::driver::Driver;
use crate::error;
use crate::relay::{Around, Relay};

/// How long an abandoned handshake may go on. Its last step must not be dropped midway.
const HANDSHAKE_GRACE: Duration = Duration::from_secs(1);

/// How long a closing connection waits for its channels to close.
const CLOSE_GRACE: Duration = Duration::from_secs(10);

/// How long the relay may take to pass on the last frames of a connection that has ended.
const RELAY_GRACE: Duration = Duration::from_secs(1);

type Reply<T> = oneshot::Sender<Result<T>>;

pub(crate) struct AmqprsConnection {
    link: Arc<Link>,
    requests: mpsc::UnboundedSender<Request>,
}

enum Request {
    OpenChannel(Reply<AmqprsChannel>),
    UpdateSecret(String, Reply<()>),
    Close(Reply<()>),
}

/// What a connection shares with its channels.
pub(crate) struct Link {
    cause: OnceLock<BackendError>,
    pub(crate) around: Arc<Around>,
    pub(crate) frame_max: usize,
    /// Tells the channels to close.
    pub(crate) closing: CancellationToken,
    /// amqprs's reader has exited.
    pub(crate) gone: CancellationToken,
    /// Channel ids that are free. Running out would panic amqprs's reader.
    free_ids: Semaphore,
    /// Channel ids that have not leaked.
    usable_ids: AtomicUsize,
}

impl Link {
    fn new(client: &amqprs::connection::Connection, around: Arc<Around>) -> Self {
        let (channel_max, frame_max) = (client.channel_max(), client.frame_max() as usize);
        let ids = usize::from(if channel_max == 0 { u16::MAX } else { channel_max });
        Self {
            cause: OnceLock::new(),
            around,
            // Zero is no limit, and then the least that any broker takes will do.
            frame_max: frame_max.clamp(4096, 128 * 1024),
            closing: CancellationToken::new(),
            gone: CancellationToken::new(),
            free_ids: Semaphore::new(ids),
            usable_ids: ids.into(),
        }
    }

    /// Why the connection has ended, if it has.
    pub(crate) fn cause(&self) -> Option<&BackendError> {
        self.cause.get()
    }

    /// Refuses all later calls. The first cause is the one that counts, and is returned.
    pub(crate) fn end(&self, cause: BackendError) -> BackendError {
        self.cause.get_or_init(|| cause).clone()
    }

    pub(crate) fn reader_exited(&self) {
        self.end(error::connection_lost());
        self.gone.cancel();
        self.closing.cancel();
    }

    pub(crate) fn leak_id(&self) {
        self.usable_ids.fetch_sub(1, Ordering::Relaxed);
    }
}

impl AmqprsConnection {
    pub(crate) async fn open(endpoint: &Endpoint) -> Result<Self> {
        let (relay, around) = (Relay::open(endpoint).await?, Arc::<Around>::default());
        let mut arguments = relay.arguments();
        arguments.virtual_host(&endpoint.vhost).heartbeat(endpoint.heartbeat);
        let relay = AbortOnDropHandle::new(tokio::spawn(relay.run(around.clone())));
        let (reply, opened) = oneshot::channel();
        tokio::spawn(async move {
            run_connection(arguments, around, reply).await;
            let _ = timeout(RELAY_GRACE, relay).await;
        });
        opened.await.unwrap_or_else(|_| Err(error::connection_lost()))
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(request(reply));
        answer.await.unwrap_or_else(|_| Err(self.link.end(error::connection_lost())))
    }

    fn check(&self) -> Result<()> {
        self.link.cause().cloned().map_or(Ok(()), Err)
    }

    fn refuse_later_calls(&self) {
        self.link.end(BackendError::new(ErrorKind::Connection, "the connection is closed"));
    }
}

#[async_trait]
impl Connection for AmqprsConnection {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        self.check()?;
        Ok(Box::new(self.ask(Request::OpenChannel).await?))
    }

    fn channel_limit(&self) -> usize {
        self.link.usable_ids.load(Ordering::Relaxed)
    }

    fn is_open(&self) -> bool {
        self.link.cause().is_none()
    }

    async fn update_secret(&self, secret: &str) -> Result<()> {
        self.check()?;
        self.ask(|reply| Request::UpdateSecret(secret.into(), reply)).await
    }

    async fn close(&self) -> Result<()> {
        self.check()?;
        self.refuse_later_calls();
        self.ask(Request::Close).await
    }
}

impl Drop for AmqprsConnection {
    fn drop(&mut self) {
        self.refuse_later_calls();
    }
}

/// The life of a connection.
async fn run_connection(
    arguments: OpenConnectionArguments,
    around: Arc<Around>,
    mut reply: Reply<AmqprsConnection>,
) {
    let mut handshake = pin!(amqprs::connection::Connection::open(&arguments));
    let opened = tokio::select! {
        opened = &mut handshake => opened,
        () = reply.closed() => return drop(timeout(HANDSHAKE_GRACE, handshake).await),
    };
    let client = match opened {
        Ok(client) => client,
        Err(error) => return drop(reply.send(Err(error::classify_connect(error)))),
    };
    let link = Arc::new(Link::new(&client, around));
    // If this fails the callback is dropped, which ends the link.
    let _ = client.register_callback(ConnectionEvents(link.clone())).await;
    let (requests, mut inbox) = mpsc::unbounded_channel();
    let _ = reply.send(Ok(AmqprsConnection { link: link.clone(), requests }));

    let channels = TaskTracker::new();
    let closed = loop {
        match link.gone.run_until_cancelled(inbox.recv()).await.flatten() {
            Some(Request::OpenChannel(reply)) => {
                channels.spawn(run_channel(client.clone(), link.clone(), reply));
            }
            Some(Request::UpdateSecret(secret, reply)) => {
                let update = client.update_secret(&secret, "renewal");
                let updated = link.gone.run_until_cancelled(update).await.and_then(Result::ok);
                let _ = reply.send(updated.ok_or_else(|| link.end(error::connection_lost())));
            }
            Some(Request::Close(reply)) => break Some(reply),
            None => break None,
        }
    };
    drop(inbox);
    let outcome = close(client, &link, channels).await;
    if let Some(reply) = closed {
        let _ = reply.send(outcome);
    }
}

/// Once it is closing, amqprs drops the socket on the next frame of any kind, which can lose
/// settlements that the broker has yet to read. So the channels close first.
async fn close(
    client: amqprs::connection::Connection,
    link: &Link,
    channels: TaskTracker,
) -> Result<()> {
    link.closing.cancel();
    channels.close();
    let flushed = timeout(CLOSE_GRACE, channels.wait()).await;
    if link.gone.is_cancelled() {
        // After a panic in amqprs's reader, only dropping the client still sends a close.
        return Err(error::connection_lost());
    }
    let mut failed = pin!(client.listen_network_io_failure());
    // It subscribes on its first poll.
    if failed.as_mut().now_or_never().is_some() {
        return Err(error::connection_lost());
    }
    link.gone.run_until_cancelled(client.clone().close()).await;
    link.gone.cancelled().await;
    match (failed.now_or_never(), flushed) {
        (Some(false), Ok(())) => Ok(()),
        (Some(false), Err(_)) => Err(BackendError::new(
            ErrorKind::TimedOut,
            "the broker did not confirm the close of every channel",
        )),
        _ => Err(error::connection_lost()),
    }
}

/// The life of a channel, and of its id.
async fn run_channel(
    connection: amqprs::connection::Connection,
    link: Arc<Link>,
    reply: Reply<AmqprsChannel>,
) {
    let Ok(id) = link.free_ids.try_acquire() else {
        let text = "the connection has no free channel id; open another connection";
        return drop(reply.send(Err(BackendError::new(ErrorKind::Channel, text))));
    };
    let opened = link.gone.run_until_cancelled(connection.open_channel(None)).await;
    drop(connection);
    let Some(Ok(client)) = opened else {
        return drop(reply.send(Err(link.end(error::connection_lost()))));
    };
    let (driver, jobs) = Driver::new(client.channel_id(), link.clone());
    // If this fails the callback is dropped, which ends the channel.
    let _ = client.register_callback(ChannelEvents(driver.clone())).await;
    let (report, closed) = oneshot::channel();
    // If the caller has gone the channel is dropped, which closes it.
    let _ = reply.send(Ok(AmqprsChannel::new(driver.clone(), closed)));
    let outcome = driver.run(client, jobs).await;
    // amqprs frees an id only when a close of ours completes.
    match outcome {
        Ok(()) => drop(id),
        Err(_) => id.forget(),
    }
    let _ = report.send(outcome);
}
