//! The transport as lapin must see it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};
use leveret_core::backend::transport::Transport;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::wakes::Wakes;

/// Reports a write only once it is flushed.
///
/// lapin repeats a pending write with the same bytes, but a pending flush only when it has more
/// to send. What the transport had kept would wait for that: in the handshake, for ever.
#[derive(Debug)]
pub(crate) struct Socket {
    transport: Compat<Transport>,
    /// The length of the write that is taken and not yet reported.
    unflushed: usize,
    wakes: Arc<Wakes>,
    /// Whether the last read gave anything.
    has_given: bool,
}

impl Socket {
    pub(crate) fn new(transport: Transport, wakes: Arc<Wakes>) -> Self {
        Self { transport: transport.compat(), unflushed: 0, wakes, has_given: false }
    }

    fn transport(&mut self) -> Pin<&mut Compat<Transport>> {
        Pin::new(&mut self.transport)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        // lapin parses only when it can read no more. Told so, it comes back once it has parsed.
        if std::mem::take(&mut self.has_given) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.wakes.release();
        let count = ready!(self.transport().poll_read(cx, to))?;
        if count > 0 {
            self.has_given = true;
            self.wakes.hold();
        }
        Poll::Ready(Ok(count))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.wakes.release();
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.unflushed == 0 {
            self.unflushed = ready!(self.transport().poll_write(cx, bytes))?;
        }
        ready!(self.transport().poll_flush(cx))?;
        Poll::Ready(Ok(std::mem::take(&mut self.unflushed)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport().poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.transport().poll_close(cx)
    }
}
