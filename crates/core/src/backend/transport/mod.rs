//! The way from an AMQP client to the broker: TCP, TLS, and the repair of frames.
//!
//! The protocol's strings are bytes, and its tables nest without limit. Clients read the former
//! as UTF-8 and the latter by recursion, so one odd message can end the connection or the process
//! each time that it is delivered. A [`Transport`] rewrites such a message before the client sees
//! it:
//!
//! - A string that the client could not take is [escaped](escape), and gets its bytes back when
//!   the client publishes it.
//! - A message that is past a limit gets the header [`DEFECT`], and carries what could not be
//!   read as plain bytes.

mod frames;
mod header;
mod pacer;
mod socket;
mod tcp;
#[cfg(test)]
mod tests;
mod text;

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use frames::Rewriter;
pub use header::DEFECT;
use pacer::Pacer;
use socket::Socket;
pub use socket::{Cutter, connect_error};
use text::Direction;
pub use text::{escape, unescape};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Endpoint, Result};

const READ_SIZE: usize = 64 * 1024;
/// A body that goes on for this long is read straight into the client's buffer.
const LONG_BODY: usize = 32 * 1024;

/// The strings that a client can take only as UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Utf8Only {
    /// Routing keys, text properties and header names.
    ShortStrings,
    /// Those, and the values of headers.
    AllStrings,
}

/// A socket to the broker, on which every message is one that the client can read.
///
/// Like a TLS stream, it may keep what was written until it is flushed.
pub struct Transport {
    socket: Socket,
    received: Box<[u8]>,
    inbound: Rewriter,
    outbound: Rewriter,
    pacer: Pacer,
}

impl Transport {
    /// Connects to `endpoint`, in TLS if it says so. The AMQP handshake is left to the client.
    pub async fn open(endpoint: &Endpoint, strings: Utf8Only) -> Result<Self> {
        Ok(Self {
            socket: Socket::open(endpoint).await.map_err(|error| connect_error(&error))?,
            received: vec![0; READ_SIZE].into(),
            inbound: Rewriter::new(Direction::In, strings),
            outbound: Rewriter::new(Direction::Out, strings),
            pacer: Pacer::new(),
        })
    }

    /// For a client that takes the transport, and may never let go of it.
    pub fn cutter(&self) -> Cutter {
        self.socket.cutter()
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbound.output().is_empty() {
            match ready!(Pin::new(&mut self.socket.stream).poll_write(cx, self.outbound.output()))?
            {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.outbound.consume(written),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, received, inbound, outbound, pacer } = self.get_mut();
        while inbound.output().is_empty() {
            ready!(pacer.poll_due(cx));
            if inbound.passing() >= LONG_BODY {
                let mut part =
                    ReadBuf::new(to.initialize_unfilled_to(inbound.passing().min(to.remaining())));
                ready!(Pin::new(&mut socket.stream).poll_read(cx, &mut part))?;
                let count = part.filled().len();
                inbound.passed(count);
                pacer.bytes += count;
                to.advance(count);
                break;
            }
            let mut received = ReadBuf::new(received);
            ready!(Pin::new(&mut socket.stream).poll_read(cx, &mut received))
                .inspect_err(|error| _ = socket.read_error.get_or_init(|| connect_error(error)))?;
            if received.filled().is_empty() {
                break;
            }
            inbound.feed(received.filled())?;
            pacer.bytes += received.filled().len();
            if received.remaining() > 0 && pacer.emptied(&mut inbound.flow, &outbound.flow) {
                socket.stream.tcp().mute();
            }
        }
        let count = inbound.output().len().min(to.remaining());
        to.put_slice(&inbound.output()[..count]);
        inbound.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_drain(cx))?;
        self.outbound.feed(bytes)?;
        let _ = self.poll_drain(cx)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket.stream).poll_shutdown(cx)
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
