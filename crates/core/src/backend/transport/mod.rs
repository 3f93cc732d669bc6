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

const READ_SIZE: usize = 64 * 1024;
/// A body that goes on for this long is read straight into the client's buffer.
const LONG_BODY: usize = 32 * 1024;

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
    received: Box<[u8]>,
    inbound: Rewriter,
    outbound: Rewriter,
    pacer: Pacer,
    /// For the next read, since the one that met it had bytes to give.
    error: Option<io::Error>,
}

/// What a read of the socket gave.
enum Received {
    /// All that there was room for.
    Full,
    /// All that the socket had.
    Rest,
    End,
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
            error: None,
        })
    }

    /// For a client that takes the transport, and may never let go of it.
    pub fn cutter(&self) -> Cutter {
        self.socket.cutter()
    }

    /// Reads the socket once: a long body straight into `to`, anything else through the rewriter.
    fn poll_receive(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<Received>> {
        let Self { socket, received, inbound, outbound, pacer, error } = self;
        error.take().map_or(Ok(()), Err)?;
        ready!(pacer.poll_due(cx));
        let is_direct = inbound.passing() >= LONG_BODY;
        let mut room = ReadBuf::new(match is_direct {
            true => to.initialize_unfilled_to(inbound.passing().min(to.remaining())),
            false => received,
        });
        ready!(Pin::new(&mut socket.stream).poll_read(cx, &mut room))
            .inspect_err(|error| _ = socket.read_error.get_or_init(|| connect_error(error)))?;
        let (count, is_full) = (room.filled().len(), room.remaining() == 0);
        if is_direct {
            inbound.passed(count);
            to.advance(count);
        } else {
            inbound.feed(room.filled())?;
        }
        pacer.bytes += count;
        if !is_full && pacer.emptied(&mut inbound.flow, &outbound.flow) {
            socket.stream.tcp().mute();
        }
        Poll::Ready(Ok(match count {
            0 => Received::End,
            _ if is_full => Received::Full,
            _ => Received::Rest,
        }))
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
        let mut has_more = true;
        loop {
            let count = this.inbound.output().len().min(to.remaining());
            to.put_slice(&this.inbound.output()[..count]);
            this.inbound.consume(count);
            let has_read = to.filled().len() > before;
            if to.remaining() == 0 || has_read && !has_more {
                return Poll::Ready(Ok(()));
            }
            match this.poll_receive(cx, to) {
                Poll::Ready(Ok(Received::Full)) => has_more = true,
                Poll::Ready(Ok(Received::Rest)) => has_more = false,
                Poll::Ready(Err(error)) if !has_read => return Poll::Ready(Err(error)),
                Poll::Pending if !has_read => return Poll::Pending,
                Poll::Ready(Err(error)) => {
                    this.error = Some(error);
                    return Poll::Ready(Ok(()));
                }
                Poll::Pending | Poll::Ready(Ok(Received::End)) => return Poll::Ready(Ok(())),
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
