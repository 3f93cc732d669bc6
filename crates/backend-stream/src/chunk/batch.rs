//! Sub-entry batches: messages that a producer packed into one entry, which the broker never opens.

use std::borrow::Cow;
use std::io::Read;
use std::iter;

use flate2::bufread::MultiGzDecoder;
use leveret_core::backend::{BackendError, ErrorKind, Result};

use crate::NativeMessage;
use crate::cursor::{Cursor, Malformed};
use crate::message::Defect;

pub(super) const MAX_UNPACKED: usize = 64 << 20;
const PLAIN: u8 = 0;
const GZIP: u8 = 1;

pub(super) struct Batch<'a> {
    /// How many offsets it takes, whatever it holds.
    pub(super) count: u16,
    compression: u8,
    packed: &'a [u8],
}

impl<'a> Batch<'a> {
    pub(super) fn read(entries: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let (compression, count) = (entries.u8()? >> 4 & 7, entries.u16()?);
        let (_unpacked_length, packed) = (entries.u32()?, entries.bytes()?);
        Ok(Self { count, compression, packed })
    }

    /// Refuses a compression that is not built in. Its messages may be sound, and all that follow
    /// are likely the same, so to park them would only move the stream into a queue.
    pub(super) fn check(&self, offset: u64) -> Result<()> {
        let name = match self.compression {
            PLAIN | GZIP => return Ok(()),
            2 => "Snappy",
            3 => "LZ4",
            4 => "Zstandard",
            _ => "an unknown method",
        };
        let text = format!(
            "the sub-entry batch at offset {offset} is compressed with {name}; have the producer \
             use gzip or no compression, and to pass it over, start at offset {} under a new name",
            offset + u64::from(self.count)
        );
        Err(BackendError::new(ErrorKind::PreconditionFailed, text))
    }

    /// Appends `count` messages, and says how many bytes that took. If the batch cannot be
    /// read, all have a defect, and the first has the batch as its body.
    pub(super) fn unpack(&self, messages: &mut Vec<NativeMessage<'a>>) -> usize {
        if self.count == 0 {
            return 0;
        }
        let (before, mut add) =
            (messages.len(), |bytes| NativeMessage::decode_into(bytes, messages));
        let split = match self.compression {
            GZIP => {
                gunzip(self.packed).and_then(|all| self.split(&all, |one| add(one.to_vec().into())))
            }
            PLAIN => self.split(self.packed, |one| add(one.into())),
            _ => Err(Defect::Batch),
        };
        split.unwrap_or_else(|defect| {
            messages.truncate(before);
            let bodies = iter::once(self.packed.into()).chain(iter::repeat(Cow::default()));
            let bodies = bodies.take(self.count.into());
            messages.extend(bodies.map(|body| NativeMessage::defective(body, defect)));
            MAX_UNPACKED
        })
    }

    /// Gives each message to `add`, and then the size of all.
    fn split<'b>(&self, bytes: &'b [u8], mut add: impl FnMut(&'b [u8])) -> Result<usize, Defect> {
        let mut rest = Cursor(bytes);
        let split = (0..self.count).try_for_each(|_| rest.bytes().map(&mut add));
        if split.is_ok() && rest.0.is_empty() { Ok(bytes.len()) } else { Err(Defect::Batch) }
    }
}

fn gunzip(packed: &[u8]) -> Result<Vec<u8>, Defect> {
    let mut bytes = Vec::new();
    match MultiGzDecoder::new(packed).take(MAX_UNPACKED as u64 + 1).read_to_end(&mut bytes) {
        Ok(..=MAX_UNPACKED) => Ok(bytes),
        Ok(_) => Err(Defect::LargeBatch),
        Err(_) => Err(Defect::Batch),
    }
}
