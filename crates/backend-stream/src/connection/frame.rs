//! Frames: a length, a key, a version and the command's fields.

use std::time::Duration;

use bytes::Bytes;
use leveret_core::backend::transport::connect_error;
use leveret_core::backend::{BackendError, ErrorKind, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::cursor::Cursor;

pub(super) mod key {
    pub(crate) const SUBSCRIBE: u16 = 0x07;
    pub(crate) const DELIVER: u16 = 0x08;
    pub(crate) const CREDIT: u16 = 0x09;
    pub(crate) const STORE_OFFSET: u16 = 0x0a;
    pub(crate) const QUERY_OFFSET: u16 = 0x0b;
    pub(crate) const UNSUBSCRIBE: u16 = 0x0c;
    pub(crate) const METADATA: u16 = 0x0f;
    pub(crate) const METADATA_UPDATE: u16 = 0x10;
    pub(crate) const PEER_PROPERTIES: u16 = 0x11;
    pub(crate) const SASL_HANDSHAKE: u16 = 0x12;
    pub(crate) const SASL_AUTHENTICATE: u16 = 0x13;
    pub(crate) const TUNE: u16 = 0x14;
    pub(crate) const OPEN: u16 = 0x15;
    pub(crate) const CLOSE: u16 = 0x16;
    pub(crate) const HEARTBEAT: u16 = 0x17;
    pub(crate) const PARTITIONS: u16 = 0x19;
    pub(crate) const CONSUMER_UPDATE: u16 = 0x1a;
    pub(crate) const STREAM_STATS: u16 = 0x1c;
    /// Set in the key of an answer.
    pub(crate) const ANSWER: u16 = 0x8000;
}

const VERSION: u16 = 1;
/// The broker sends a chunk whole, whatever frame size was agreed. This is twice the largest
/// message that it can be set to take.
const MAX_LENGTH: usize = 1 << 30;
/// A longer frame gets its memory only as its bytes arrive.
const TRUSTED_LENGTH: usize = 4 << 20;

/// A frame to send.
#[must_use]
pub(super) struct Frame {
    bytes: Vec<u8>,
    has_long_text: bool,
}

impl Frame {
    pub(super) fn new(key: u16) -> Self {
        Self { bytes: Vec::with_capacity(64), has_long_text: false }.u32(0).u16(key).u16(VERSION)
    }

    pub(super) fn raw(mut self, bytes: &[u8]) -> Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub(super) fn u8(self, number: u8) -> Self {
        self.raw(&[number])
    }

    pub(super) fn u16(self, number: u16) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub(super) fn u32(self, number: u32) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub(super) fn u64(self, number: u64) -> Self {
        self.raw(&number.to_be_bytes())
    }

    pub(super) fn text(mut self, text: &str) -> Self {
        self.has_long_text |= i16::try_from(text.len()).is_err();
        self.u16(text.len() as u16).raw(text.as_bytes())
    }

    pub(super) fn map<T: AsRef<str>>(self, pairs: impl ExactSizeIterator<Item = (T, T)>) -> Self {
        let frame = self.u32(pairs.len() as u32);
        pairs.fold(frame, |frame, (name, value)| frame.text(name.as_ref()).text(value.as_ref()))
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        let Self { mut bytes, has_long_text: false } = self else {
            let text = "the stream protocol takes no name or property above 32,767 bytes";
            return Err(BackendError::new(ErrorKind::PreconditionFailed, text));
        };
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        Ok(bytes)
    }
}

pub(super) async fn write(socket: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> Result<()> {
    socket.write_all(frame).await.map_err(|error| connect_error(&error))?;
    socket.flush().await.map_err(|error| connect_error(&error))
}

/// The next frame's key and fields. It fails if no byte comes for as long as `patience`.
pub(super) async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    patience: Duration,
) -> Result<(u16, Bytes)> {
    let head = read_exactly(socket, 8, patience).await?;
    let mut head = Cursor(&head);
    let (length, key, version) = (head.u32()? as usize, head.u16()?, head.u16()?);
    if !(4..=MAX_LENGTH).contains(&length) || version != VERSION {
        let text = "the peer does not speak the stream protocol; check the port, and TLS";
        return Err(BackendError::new(ErrorKind::Connection, text));
    }
    Ok((key, read_exactly(socket, length - 4, patience).await?.into()))
}

async fn read_exactly(
    socket: &mut (impl AsyncRead + Unpin),
    length: usize,
    patience: Duration,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(TRUSTED_LENGTH));
    let mut socket = socket.take(length as u64);
    while bytes.len() < length {
        let read = timeout(patience, socket.read_buf(&mut bytes)).await;
        if read.map_err(|_| silence(patience))?.map_err(|error| connect_error(&error))? == 0 {
            return Err(lost());
        }
    }
    Ok(bytes)
}

pub(super) fn silence(patience: Duration) -> BackendError {
    let text = format!("the stream connection did not answer within {patience:?}");
    BackendError::new(ErrorKind::TimedOut, text)
}

pub(super) fn lost() -> BackendError {
    BackendError::new(ErrorKind::Connection, "the stream connection was lost")
}
