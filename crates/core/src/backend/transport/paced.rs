//! A plain socket, with its reads paced.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pacer::{Pacer, TORRENT};
use super::socket::Stream;

pub(super) struct Paced {
    pub(super) stream: Box<dyn Stream>,
    pub(super) pacer: Pacer,
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        to: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, pacer } = &mut *self;
        loop {
            ready!(pacer.poll_due(cx));
            let room = to.remaining();
            let read = Pin::new(&mut *stream).poll_read(cx, to);
            // A large frame needs no company, and should not wait halfway.
            if room <= TORRENT / 2 {
                pacer.bytes += room - to.remaining();
            }
            if read.is_ready() || !pacer.emptied_of_bytes() {
                return read;
            }
            stream.tcp().mute();
        }
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
