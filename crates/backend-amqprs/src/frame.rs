//! The little that the relay must know of frames.

use std::ops::Range;

use tokio::io::{AsyncRead, AsyncReadExt};

pub(crate) const METHOD: u8 = 1;
pub(crate) const HEADER: u8 = 2;
pub(crate) const BODY: u8 = 3;
/// The type, the channel and the size.
const HEAD: usize = 7;
const END: u8 = 0xce;
/// What a frame takes beside its payload.
pub(crate) const OVERHEAD: usize = HEAD + 1;
/// To begin with. It doubles until it holds two frames.
const BUFFER_SIZE: usize = 64 * 1024;

/// One whole frame.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a>(pub(crate) &'a [u8]);

impl<'a> Frame<'a> {
    /// Takes the first frame off `bytes`, if it is whole.
    pub(crate) fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let [_, _, _, size @ ..] = *bytes.first_chunk::<HEAD>()?;
        bytes.split_off(..OVERHEAD + u32::from_be_bytes(size) as usize).map(Self)
    }

    pub(crate) fn kind(self) -> u8 {
        self.0[0]
    }

    pub(crate) fn channel(self) -> u16 {
        u16::from_be_bytes([self.0[1], self.0[2]])
    }

    pub(crate) fn payload(self) -> &'a [u8] {
        &self.0[HEAD..self.0.len() - 1]
    }
}

/// Appends a frame whose payload is all of `parts`.
pub(crate) fn write(to: &mut Vec<u8>, kind: u8, channel: u16, parts: &[&[u8]]) {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    to.push(kind);
    to.extend(channel.to_be_bytes());
    to.extend((size as u32).to_be_bytes());
    parts.iter().for_each(|part| to.extend(*part));
    to.push(END);
}

/// Keeps what a socket gave until it makes whole frames.
pub(crate) struct Reader<R> {
    socket: R,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub(crate) fn new(socket: R) -> Self {
        Self { socket, buffer: vec![0; BUFFER_SIZE], unread: 0..0 }
    }

    /// Reads once, and says whether there may be more. Cancel safe.
    pub(crate) async fn fill(&mut self) -> bool {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end > self.buffer.len() / 2 {
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        let count = self.socket.read(&mut self.buffer[self.unread.end..]).await.unwrap_or(0);
        self.unread.end += count;
        count > 0
    }

    /// Takes the frames that are whole.
    pub(crate) fn frames(&mut self) -> impl Iterator<Item = Frame<'_>> {
        let (mut rest, start) = (&self.buffer[self.unread.clone()], &mut self.unread.start);
        std::iter::from_fn(move || Frame::take(&mut rest)).inspect(|frame| *start += frame.0.len())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    pub(crate) fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        write(&mut frame, kind, channel, &[payload]);
        frame
    }

    pub(crate) fn header(channel: u16, size: u8) -> Vec<u8> {
        frame(HEADER, channel, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, size, 0, 0])
    }

    pub(crate) fn frames(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
        std::iter::from_fn(move || Frame::take(&mut bytes))
    }

    #[tokio::test]
    async fn frames_come_whole_however_reads_split_them() {
        for (piece, size) in (1..30).map(|piece| (piece, 20)).chain([(5000, 3 * BUFFER_SIZE)]) {
            let sent = [header(1, 9), frame(BODY, 1, &vec![7; size]), frame(BODY, 2, b"")];
            let ((mut near, far), bytes) = (tokio::io::duplex(piece), sent.concat());
            tokio::spawn(async move { near.write_all(&bytes).await });
            let (mut reader, mut received) = (Reader::new(far), Vec::new());
            while reader.fill().await {
                received.extend(reader.frames().map(|frame| frame.0.to_vec()));
            }
            assert_eq!(received, sent);
        }
    }
}
