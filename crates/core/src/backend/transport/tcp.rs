//! A TCP stream that can stop waking the runtime.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// The runtime is woken by each packet for a socket that it watches, read or not. So this is
/// watched only from when a call would block until it is muted.
pub(super) struct Tcp {
    socket: Arc<std::net::TcpStream>,
    watched: Option<TcpStream>,
    is_write_pending: bool,
    /// A client may poll from a thread of its own.
    runtime: Handle,
}

impl Tcp {
    /// `socket` must not block.
    pub(super) fn new(socket: Arc<std::net::TcpStream>) -> Self {
        Self { socket, watched: None, is_write_pending: false, runtime: Handle::current() }
    }

    /// For a reader that will come back by itself.
    pub(super) fn mute(&mut self) {
        self.watched.take_if(|_| !self.is_write_pending);
    }

    /// Gives `None` if the call must be made through the runtime.
    fn directly<T>(
        &self,
        call: impl FnOnce(&std::net::TcpStream) -> io::Result<T>,
    ) -> Option<io::Result<T>> {
        let would_wait = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
        };
        self.watched
            .is_none()
            .then(|| call(&self.socket))
            .filter(|result| !result.as_ref().is_err_and(would_wait))
    }

    fn watch(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        let stream = match self.watched.take() {
            Some(stream) => stream,
            None => {
                let _context = self.runtime.enter();
                TcpStream::from_std(self.socket.try_clone()?)?
            }
        };
        Ok(Pin::new(self.watched.insert(stream)))
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.directly(|mut socket| socket.read(to.initialize_unfilled())) {
            Some(read) => Poll::Ready(read.map(|count| to.advance(count))),
            None => self.watch()?.poll_read(cx, to),
        }
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = match self.directly(|mut socket| socket.write(bytes)) {
            Some(written) => Poll::Ready(written),
            None => self.watch()?.poll_write(cx, bytes),
        };
        self.is_write_pending = written.is_pending();
        written
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}
