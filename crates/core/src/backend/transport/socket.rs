//! TCP and TLS.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, OnceLock, Weak};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::paced::Paced;
use super::pacer::Pacer;
use super::tcp::Tcp;
use crate::backend::{BackendError, Endpoint, ErrorKind, Tls};

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    fn tcp(&mut self) -> &mut Tcp;
}

impl Stream for Tcp {
    fn tcp(&mut self) -> &mut Tcp {
        self
    }
}

#[cfg(feature = "tls")]
impl Stream for tokio_rustls::client::TlsStream<Tcp> {
    fn tcp(&mut self) -> &mut Tcp {
        self.get_mut().0
    }
}

pub(super) struct Socket {
    pub(super) stream: Box<dyn Stream>,
    handle: Arc<std::net::TcpStream>,
    pub(super) read_error: Arc<OnceLock<BackendError>>,
}

/// Shuts a [`Transport`](super::Transport) down when it is dropped, whoever holds that.
#[derive(Debug)]
pub struct Cutter {
    socket: Weak<std::net::TcpStream>,
    read_error: Arc<OnceLock<BackendError>>,
}

impl Cutter {
    /// Why a read failed, as by [`connect_error`]. A client may lose that if it comes early.
    pub fn read_error(&self) -> Option<BackendError> {
        self.read_error.get().cloned()
    }
}

impl Drop for Cutter {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.upgrade() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Endpoint {
    /// Connects to the host and port, in TLS if that is set, for a protocol other than AMQP 0-9-1.
    /// What is written may be kept until it is flushed. [`connect_error`] classifies its errors.
    pub async fn open_socket(
        &self,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>, BackendError> {
        let Socket { stream, .. } =
            Socket::open(self).await.map_err(|error| connect_error(&error))?;
        Ok(Paced { stream, pacer: Pacer::new() })
    }
}

impl Socket {
    pub(super) async fn open(endpoint: &Endpoint) -> io::Result<Self> {
        let host = endpoint.host.trim_matches(['[', ']']);
        let handle = Arc::new(TcpStream::connect((host, endpoint.port)).await?.into_std()?);
        handle.set_nodelay(true)?;
        let plain = Tcp::new(handle.clone());
        let stream = match &endpoint.tls {
            Some(tls) => secure(tls, host, plain).await?,
            None => Box::new(plain),
        };
        Ok(Self { stream, handle, read_error: Arc::default() })
    }

    pub(super) fn cutter(&self) -> Cutter {
        Cutter { socket: Arc::downgrade(&self.handle), read_error: self.read_error.clone() }
    }
}

#[cfg(feature = "tls")]
async fn secure(tls: &Tls, host: &str, plain: Tcp) -> io::Result<Box<dyn Stream>> {
    let connector = tokio_rustls::TlsConnector::from(tls.config().map_err(io::Error::other)?);
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    Ok(Box::new(connector.connect(name, plain).await?))
}

#[cfg(not(feature = "tls"))]
async fn secure(_: &Tls, _: &str, _: Tcp) -> io::Result<Box<dyn Stream>> {
    Err(io::Error::other(crate::backend::tls::NOT_BUILT_IN))
}

/// Classifies an error of a [`Transport`](super::Transport) before the end of the login. In
/// TLS 1.3 it is only the first read that learns of a refused client certificate.
pub fn connect_error(error: &io::Error) -> BackendError {
    #[cfg(feature = "tls")]
    if let Some(refusal) = error.get_ref().and_then(|inner| inner.downcast_ref())
        && let Some(remedy) = remedy(refusal)
    {
        return BackendError::new(ErrorKind::Tls, format!("TLS failed: {refusal}; {remedy}"));
    }
    BackendError::new(ErrorKind::Connection, error.to_string())
}

/// `None` for what may pass by itself.
#[cfg(feature = "tls")]
fn remedy(error: &rustls::Error) -> Option<&'static str> {
    use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

    Some(match error {
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "connect by a name that the broker's certificate has"
        }
        InvalidCertificate(_) => "check that certificate, and that `ca_file` has its authority",
        AlertReceived(rustls::AlertDescription::InternalError) => return None,
        AlertReceived(_) => "the broker may want a client certificate from an authority it trusts",
        InvalidMessage(_) => "check that this is the broker's TLS port",
        _ => return None,
    })
}
