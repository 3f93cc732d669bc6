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
mod paced;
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

/// The most to read at once, which also bounds what the rewriter may have to keep.
const READ_SIZE: usize = 256 * 1024;

/// The strings that a client can take only as UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
    inbound: Rewriter,
    outbound: Rewriter,
    pacer: Pacer,
}

impl Transport {
    /// Connects to `endpoint`, in TLS if it says so. The AMQP handshake is left to the client.
    pub async fn open(endpoint: &Endpoint, strings: Utf8Only) -> Result<Self> {
        Ok(Self {
            socket: Socket::open(endpoint).await.map_err(|error| connect_error(&error))?,
            inbound: Rewriter::new(Direction::In, strings),
            outbound: Rewriter::new(Direction::Out, strings),
            pacer: Pacer::new(),
        })
    }

    /// For a client that takes the transport, and may never let go of it.
    pub fn cutter(&self) -> Cutter {
        self.socket.cutter()
    }

    /// Reads the socket once, into `to`, and says how much. What cannot stay there as it came is
    /// left with the rewriter.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<usize>> {
        let Self { socket, inbound, outbound, pacer } = self;
        ready!(pacer.poll_due(cx));
        let mut room = ReadBuf::new(to.initialize_unfilled_to(to.remaining().min(READ_SIZE)));
        ready!(Pin::new(&mut socket.stream).poll_read(cx, &mut room))
            .inspect_err(|error| _ = socket.read_error.get_or_init(|| connect_error(error)))?;
        let (count, is_full) = (room.filled().len(), room.remaining() == 0);
        let unchanged = inbound.sift(room.filled())?;
        to.advance(unchanged);
        pacer.bytes += count;
        if !is_full && pacer.emptied(&mut inbound.flow, &outbound.flow) {
            socket.stream.tcp().mute();
        }
        Poll::Ready(Ok(count))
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
        let (this, before) = (self.get_mut(), to.filled().len());
        loop {
            let count = this.inbound.output().len().min(to.remaining());
            to.put_slice(&this.inbound.output()[..count]);
            this.inbound.consume(count);
            let is_done = to.filled().len() > before || to.remaining() == 0;
            if is_done || ready!(this.poll_receive(cx, to))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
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
