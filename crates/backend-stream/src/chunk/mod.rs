//! The broker's chunks: a header, then entries that each hold a message or a batch of them.

mod batch;
mod piece;
#[cfg(test)]
mod tests;

use bytes::Bytes;
use leveret_core::backend::{BackendError, ErrorKind, Result};

use self::batch::Batch;
use self::piece::{Decoded, Piece};
use crate::NativeMessage;
use crate::cursor::{Cursor, Malformed};

/// The magic number, in the first half of a chunk's first byte.
const MAGIC: u8 = 5;
/// The other types of chunk hold stored offsets.
const MESSAGES: u8 = 0;
/// A piece ends once it has this many messages, or has unpacked this many bytes.
const PIECE_MESSAGES: usize = 1024;
const PIECE_BYTES: usize = 1 << 20;

/// Hands a chunk out in pieces, so that however much it unpacks to, little is in memory at once.
pub(crate) struct Unpacker {
    entries: Bytes,
    /// The offset of the first message in `entries`.
    pub(crate) offset: u64,
    /// The offset after its last, by its header.
    end: u64,
    /// Tells this chunk from one at the same offset of another stream.
    fingerprint: u64,
}

enum Entry<'a> {
    Message(&'a [u8]),
    Batch(Batch<'a>),
}

impl<'a> Entry<'a> {
    fn read(entries: &mut Cursor<'a>) -> Result<Self, Malformed> {
        match entries.0.first() {
            Some(0x80..) => Batch::read(entries).map(Self::Batch),
            _ => entries.bytes().map(Self::Message),
        }
    }

    fn count(&self) -> u64 {
        match self {
            Self::Message(_) => 1,
            Self::Batch(batch) => batch.count.into(),
        }
    }
}

impl Unpacker {
    /// Checks a chunk. If it holds the offset `from`, the entries before that are left out.
    pub(crate) fn new(chunk: &Bytes, from: u64) -> Result<Self> {
        let mut fields = Cursor(chunk);
        let (magic, kind, _entries) = (fields.u8()? >> 4, fields.u8()?, fields.u16()?);
        let (count, written, _epoch) = (fields.u32()?, fields.u64()?, fields.u64()?);
        let (mut offset, checksum, length) = (fields.u64()?, fields.u32()?, fields.u32()?);
        // The lengths of a trailer and of a filter, neither of which a consumer is sent.
        fields.take(8)?;
        let mut entries = Cursor(fields.take(length as usize)?);
        // An offset is signed in a header, and that leaves room to count on from any.
        if magic != MAGIC || i64::try_from(offset).is_err() {
            return Err(Malformed.into());
        }
        if crc32fast::hash(entries.0) != checksum {
            let text = format!(
                "the chunk at offset {offset} fails its checksum; if that persists, this replica \
                 of the stream is damaged"
            );
            return Err(BackendError::new(ErrorKind::Connection, text));
        }
        let end = offset + u64::from(count);
        if kind != MESSAGES {
            entries = Cursor(&[]);
        } else if from < end {
            let mut ahead = entries;
            while let Ok(entry) = Entry::read(&mut ahead)
                && offset + entry.count() <= from
            {
                (entries, offset) = (ahead, offset + entry.count());
            }
        }
        let fingerprint = written.rotate_left(32) ^ u64::from(checksum);
        Ok(Self { entries: chunk.slice_ref(entries.0), offset, end, fingerprint })
    }

    /// The next messages, if there are any more. If `is_lenient`, an unknown compression is a defect.
    pub(crate) fn next_piece(&mut self, is_lenient: bool) -> Result<Option<Piece>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let decoded = Decoded::try_new(self.entries.clone(), |entries| {
            let mut entries = Cursor(entries);
            let messages = self.decode(&mut entries, is_lenient);
            self.entries = self.entries.slice_ref(entries.0);
            messages
        })?;
        let offsets = self.offset..self.offset + decoded.borrow_dependent().len() as u64;
        self.offset = offsets.end;
        let fingerprint = self.fingerprint;
        Ok((!offsets.is_empty()).then_some(Piece {
            offsets,
            decoded,
            converted: Vec::new(),
            fingerprint,
        }))
    }

    /// Takes as many messages from `entries` as make a piece.
    fn decode<'a>(
        &self,
        entries: &mut Cursor<'a>,
        is_lenient: bool,
    ) -> Result<Vec<NativeMessage<'a>>> {
        let expected = self.end.saturating_sub(self.offset).min(PIECE_MESSAGES as u64);
        let (mut messages, mut unpacked) = (Vec::with_capacity(expected as usize), 0);
        while !entries.0.is_empty() && messages.len() < PIECE_MESSAGES && unpacked < PIECE_BYTES {
            let mut ahead = *entries;
            match Entry::read(&mut ahead)? {
                Entry::Message(bytes) => NativeMessage::decode_into(bytes.into(), &mut messages),
                Entry::Batch(batch) => match batch.check(self.offset) {
                    Err(error) if !is_lenient && messages.is_empty() => return Err(error),
                    // The messages before it go first.
                    Err(_) if !is_lenient => break,
                    _ => unpacked += batch.unpack(&mut messages),
                },
            }
            *entries = ahead;
        }
        Ok(messages)
    }
}
