//! A connection, and the end of its socket.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::uri::{
    AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo, SASLMechanism,
};
use lapin::{AsyncTcpStream, ConnectionProperties};
use leveret_core::backend::transport::{Cutter, Transport, Utf8Only};
use leveret_core::backend::{
    BackendError, Channel, Connection, Endpoint, ErrorKind, Result, async_trait,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::channel::LapinChannel;
use crate::error::{classify, classify_connect};
use crate::runtime;
use crate::socket::Socket;
use crate::wakes::Wakes;

/// How long a dropped connection waits for the broker to agree to the close.
const CLOSE_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct LapinConnection {
    link: Arc<Link>,
    /// Taken on drop. lapin stops its heartbeat check when a close begins, so a silent broker
    /// would hold its thread and its socket for ever. Shutting the socket down ends both.
    socket: Option<Cutter>,
    runtime: Handle,
}

/// What a connection shares with its channels.
pub(crate) struct Link {
    client: lapin::Connection,
    /// lapin can fail a call before its own status shows the loss, so the first sign is kept here.
    loss: OnceLock<BackendError>,
    pub(crate) wakes: Arc<Wakes>,
}

impl LapinConnection {
    pub(crate) async fn open(endpoint: &Endpoint) -> Result<Self> {
        let transport = Transport::open(endpoint, Utf8Only::ShortStrings).await?;
        let (cutter, wakes) = (transport.cutter(), Arc::<Wakes>::default());
        let stream = Mutex::new(Some(AsyncTcpStream::Plain(Socket::new(transport, wakes.clone()))));
        let take_stream = async move |_, _| {
            stream.lock().take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        let name = endpoint.connection_name.as_str();
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let client = lapin::Connection::connector(
            uri(endpoint),
            runtime::current(),
            take_stream,
            properties,
        )
        .await
        .map_err(|error| match cutter.read_error() {
            Some(refusal) if refusal.kind() == ErrorKind::Tls => refusal,
            _ => classify_connect(error),
        })?;
        let link = Arc::new(Link { client, loss: OnceLock::new(), wakes });
        Ok(Self { link, socket: Some(cutter), runtime: Handle::current() })
    }
}

fn uri(endpoint: &Endpoint) -> AMQPUri {
    let userinfo =
        AMQPUserInfo { username: endpoint.username.clone(), password: endpoint.password().into() };
    AMQPUri {
        scheme: AMQPScheme::AMQP,
        authority: AMQPAuthority { userinfo, host: endpoint.host.clone(), port: endpoint.port },
        vhost: endpoint.vhost.clone(),
        query: AMQPQueryString {
            heartbeat: Some(endpoint.heartbeat),
            auth_mechanism: endpoint.external_login.then_some(SASLMechanism::External),
            ..Default::default()
        },
    }
}

impl Link {
    pub(crate) fn is_open(&self) -> bool {
        self.loss.get().is_none() && self.client.status().connected()
    }

    /// Why the connection has ended, if it has.
    pub(crate) fn loss(&self) -> Option<BackendError> {
        let unexplained = || BackendError::new(ErrorKind::Connection, "the connection has ended");
        (!self.is_open()).then(|| self.loss.get().cloned().unwrap_or_else(unexplained))
    }

    /// Classifies `error`, and notes whether it is the end of the connection.
    pub(crate) fn explain(&self, error: lapin::Error) -> BackendError {
        let error = classify(error);
        match error.kind() {
            ErrorKind::Connection => self.loss.get_or_init(|| error).clone(),
            ErrorKind::Channel => self.loss().unwrap_or(error),
            _ => error,
        }
    }

    async fn close(&self) -> Result<()> {
        self.loss().map_or(Ok(()), Err)?;
        let _ = self.loss.set(BackendError::new(ErrorKind::Connection, "the connection is closed"));
        self.client.close(REPLY_SUCCESS, "OK".into()).await.map_err(classify)
    }
}

#[async_trait]
impl Connection for LapinConnection {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        self.link.loss().map_or(Ok(()), Err)?;
        let client = self.link.client.create_channel().await.map_err(|e| self.link.explain(e))?;
        Ok(Box::new(LapinChannel::new(client, self.link.clone())))
    }

    fn channel_limit(&self) -> usize {
        self.link.client.configuration().channel_max().into()
    }

    fn is_open(&self) -> bool {
        self.link.is_open()
    }

    async fn update_secret(&self, secret: &str) -> Result<()> {
        self.link.loss().map_or(Ok(()), Err)?;
        let update = self.link.client.update_secret(secret.into(), "renewal".into());
        update.await.map_err(|error| self.link.explain(error))
    }

    async fn close(&self) -> Result<()> {
        self.link.close().await
    }
}

impl Drop for LapinConnection {
    fn drop(&mut self) {
        let (link, socket) = (self.link.clone(), self.socket.take());
        self.runtime.spawn(async move {
            let _ = tokio::time::timeout(CLOSE_GRACE, link.close()).await;
            drop(socket);
        });
    }
}
