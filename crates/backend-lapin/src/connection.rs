//! A connection, and the end of its socket.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_compat::Compat;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::uri::{AMQPAuthority, AMQPQueryString, AMQPScheme, AMQPUri, AMQPUserInfo};
use lapin::{AsyncTcpStream, ConnectionProperties};
use leveret_core::backend::{
    BackendError, Channel, Connection, Endpoint, ErrorKind, Result, async_trait,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::channel::LapinChannel;
use crate::error::{classify, classify_connect};

/// How long a dropped connection waits for the broker to agree to the close.
const CLOSE_GRACE: Duration = Duration::from_secs(10);

pub(crate) struct LapinConnection {
    link: Arc<Link>,
    /// Taken on drop.
    socket: Option<CutOnDrop>,
    runtime: Handle,
}

/// What a connection shares with its channels.
pub(crate) struct Link {
    client: lapin::Connection,
    /// lapin can fail a call before its own status shows the loss, so the first sign is kept here.
    loss: OnceLock<BackendError>,
}

/// lapin stops its heartbeat check when a close begins, so a silent broker would hold its thread
/// and its socket for ever. Shutting the socket down ends both.
struct CutOnDrop(Weak<TcpStream>);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        if let Some(socket) = self.0.upgrade() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl LapinConnection {
    pub(crate) async fn open(endpoint: &Endpoint) -> Result<Self> {
        let (stream, socket) = dial(endpoint).await.map_err(|e| classify_connect(e.into()))?;
        let socket = Arc::new(socket);
        let cut = CutOnDrop(Arc::downgrade(&socket));
        let stream = Mutex::new(Some(AsyncTcpStream::Plain(Compat::new(stream))));
        let take_stream = async move |_, _| {
            // lapin's thread owns this closure, so the second handle does not outlive the first.
            let _held = &socket;
            stream.lock().take().ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
        };
        let name = endpoint.connection_name.as_str();
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let runtime = lapin::runtime::default_runtime().map_err(classify_connect)?;
        let client = lapin::Connection::connector(uri(endpoint), runtime, take_stream, properties)
            .await
            .map_err(classify_connect)?;
        let link = Arc::new(Link { client, loss: OnceLock::new() });
        Ok(Self { link, socket: Some(cut), runtime: Handle::current() })
    }
}

/// Connects, and returns two handles to the one socket.
async fn dial(endpoint: &Endpoint) -> io::Result<(tokio::net::TcpStream, TcpStream)> {
    let address = format!("{}:{}", endpoint.host, endpoint.port);
    let socket = tokio::net::TcpStream::connect(address).await?.into_std()?;
    socket.set_nodelay(true)?;
    Ok((tokio::net::TcpStream::from_std(socket.try_clone()?)?, socket))
}

fn uri(endpoint: &Endpoint) -> AMQPUri {
    let userinfo =
        AMQPUserInfo { username: endpoint.username.clone(), password: endpoint.password().into() };
    AMQPUri {
        scheme: AMQPScheme::AMQP,
        authority: AMQPAuthority { userinfo, host: endpoint.host.clone(), port: endpoint.port },
        vhost: endpoint.vhost.clone(),
        query: AMQPQueryString { heartbeat: Some(endpoint.heartbeat), ..Default::default() },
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
