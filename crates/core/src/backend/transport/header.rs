//! The rewriting of a content header: a message's properties and headers.

use super::Utf8Only;
use super::text::Direction;
use crate::amqp::{COUNTERS, MAX_DEPTH, MAX_FRAME};

/// The header that says why a message could not be read whole. Its text is the message's
/// [`defect`](crate::backend::Delivery::defect).
pub const DEFECT: &str = "x-leveret-defect";
/// The content header as it came, or its length if it stands in front of the body.
const ORIGINAL: &str = "x-leveret-original-properties";
const ORIGINAL_KEY: &str = "x-leveret-original-routing-key";

/// The most that can be published again: a frame, less its framing and the room that a copy keeps
/// for the delivery mode, the priority and the timestamp.
const MAX_SIZE: usize = MAX_FRAME - 8 - 1 - 1 - 8;
/// What a damaged message keeps of its readable headers, and of the original in a header.
const KEPT_HEADERS: usize = 32 * 1024;
const KEPT_ORIGINAL: usize = 64 * 1024;

/// The class, the weight, the body size and the flags.
const PREFIX: usize = 14;
const HEADERS_FLAG: u16 = 1 << 13;

#[derive(Clone, Copy)]
enum Property {
    Text,
    Headers,
    Fixed(usize),
}

/// In the order of their flags, from the top bit down.
const PROPERTIES: [Property; 14] = {
    use Property::{Fixed, Headers, Text};
    let (octet, time) = (Fixed(1), Fixed(8));
    [Text, Text, Headers, octet, octet, Text, Text, Text, Text, time, Text, Text, Text, Text]
};

/// Why a message cannot be read whole.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Defect {
    #[error("its headers are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("its properties and headers take more than {} KiB", MAX_FRAME / 1024)]
    TooLarge,
    #[error("a property, header name or routing key is not UTF-8, and over 255 bytes once escaped")]
    TooLong,
    #[error("its properties or headers are malformed")]
    Malformed,
}

type Result<T = ()> = std::result::Result<T, Defect>;

pub(super) fn take<'a>(from: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    from.split_off(..count).ok_or(Defect::Malformed)
}

pub(super) fn short<'a>(from: &mut &'a [u8]) -> Result<&'a [u8]> {
    let count = take(from, 1)?[0];
    take(from, count.into())
}

fn long<'a>(from: &mut &'a [u8]) -> Result<&'a [u8]> {
    let count = u32::from_be_bytes(take(from, 4)?.try_into().or(Err(Defect::Malformed))?);
    take(from, count as usize)
}

pub(super) fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

/// Splits off a value's type and its bytes, without looking into them.
fn value<'a>(from: &mut &'a [u8]) -> Result<(u8, &'a [u8])> {
    let kind = take(from, 1)?[0];
    let bytes = match kind {
        b'V' => take(from, 0),
        b't' | b'b' | b'B' => take(from, 1),
        b's' | b'u' => take(from, 2),
        b'I' | b'i' | b'f' => take(from, 4),
        b'D' => take(from, 5),
        b'l' | b'L' | b'd' | b'T' => take(from, 8),
        b'S' | b'x' | b'A' | b'F' => long(from),
        _ => Err(Defect::Malformed),
    };
    // RabbitMQ reads both as a signed number, and amqprs knows only one.
    Ok((if kind == b'L' { b'l' } else { kind }, bytes?))
}

/// Puts its length in front of what `write` appends.
pub(super) fn sized<T>(to: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    to.extend([0; 4]);
    let start = to.len();
    let result = write(to);
    let size = (to.len() - start) as u32;
    to[start - 4..start].copy_from_slice(&size.to_be_bytes());
    result
}

fn add_header(to: &mut Vec<u8>, name: &str, kind: u8, bytes: &[u8]) {
    to.push(name.len() as u8);
    to.extend(name.as_bytes());
    to.push(kind);
    match kind {
        b'S' | b'x' => sized(to, |to| to.extend(bytes)),
        _ => to.extend(bytes),
    }
}

fn flagged(flags: u16) -> impl Iterator<Item = (u16, Property)> {
    (0..16).rev().map(|bit| 1 << bit).zip(PROPERTIES).filter(move |(flag, _)| flags & flag != 0)
}

/// Copies a content header, with each string converted.
pub(super) struct Copier {
    direction: Direction,
    strings: Utf8Only,
    /// The bytes written that do not count toward [`MAX_SIZE`].
    uncounted: usize,
}

impl Copier {
    pub(super) fn new(direction: Direction, strings: Utf8Only) -> Self {
        Self { direction, strings, uncounted: 0 }
    }

    pub(super) fn copy(mut self, mut from: &[u8], to: &mut Vec<u8>) -> Result {
        let (start, prefix) = (to.len(), take(&mut from, PREFIX)?);
        to.extend(prefix);
        for (_, property) in flagged(number(&prefix[12..]) as u16) {
            match property {
                Property::Text => self.name(short(&mut from)?, to)?,
                Property::Headers => self.value((b'F', long(&mut from)?), 0, to)?,
                Property::Fixed(size) => {
                    to.extend(take(&mut from, size)?);
                    self.uncounted += size;
                }
            }
        }
        let size = (to.len() - start).saturating_sub(self.uncounted);
        if self.direction == Direction::In && size > MAX_SIZE {
            return Err(Defect::TooLarge);
        }
        Ok(())
    }

    /// Writes a header that any client can read and that loses nothing: what is readable of
    /// `original`, the defect, and all of `original` as bytes. If those are too many for a
    /// header, it gives them back, to go in front of the body.
    pub(super) fn salvage<'a>(
        mut self,
        original: &'a [u8],
        routing_key: Option<&[u8]>,
        defect: Defect,
        to: &mut Vec<u8>,
    ) -> &'a [u8] {
        let (start, mut from) = (to.len(), original);
        let prefix = take(&mut from, PREFIX).unwrap_or(&[0; PREFIX]);
        let in_body = if original.len() > KEPT_ORIGINAL { original } else { &[] };
        to.extend(&prefix[..4]);
        to.extend(number(&prefix[4..12]).saturating_add(in_body.len() as u64).to_be_bytes());
        to.extend([0; 2]);
        let (given, mut kept) = (number(&prefix[12..]) as u16, 0);
        for (flag, property) in flagged(given | HEADERS_FLAG) {
            let copied = match property {
                Property::Text => short(&mut from).and_then(|text| self.name(text, to)),
                Property::Fixed(size) => take(&mut from, size).map(|bytes| to.extend(bytes)),
                Property::Headers => sized(to, |to| {
                    if given & HEADERS_FLAG != 0 {
                        self.readable_headers(long(&mut from).unwrap_or_default(), to);
                    }
                    let reason = format!("the message cannot be read whole: {defect}");
                    add_header(to, DEFECT, b'S', reason.as_bytes());
                    match in_body.len() as u64 {
                        0 => add_header(to, ORIGINAL, b'x', original),
                        size => add_header(to, ORIGINAL, b'l', &size.to_be_bytes()),
                    }
                    routing_key.inspect(|key| add_header(to, ORIGINAL_KEY, b'x', key));
                    Ok(())
                }),
            };
            kept |= copied.map_or(0, |()| flag);
        }
        to[start + 12..start + PREFIX].copy_from_slice(&kept.to_be_bytes());
        in_body
    }

    fn readable_headers(&mut self, mut from: &[u8], to: &mut Vec<u8>) {
        let limit = to.len() + KEPT_HEADERS;
        while let Ok(name) = short(&mut from)
            && let Ok(value) = value(&mut from)
        {
            let before = to.len();
            let is_ours = [DEFECT, ORIGINAL, ORIGINAL_KEY].iter().any(|own| own.as_bytes() == name);
            if is_ours || self.field(name, value, 1, to).is_err() || to.len() > limit {
                to.truncate(before);
            }
        }
    }

    fn name(&self, name: &[u8], to: &mut Vec<u8>) -> Result {
        let name = self.direction.convert(name);
        to.push(name.len().try_into().or(Err(Defect::TooLong))?);
        to.extend(&*name);
        Ok(())
    }

    fn field(&mut self, name: &[u8], value: (u8, &[u8]), depth: usize, to: &mut Vec<u8>) -> Result {
        let before = to.len();
        self.name(name, to)?;
        to.push(value.0);
        self.value(value, depth, to)?;
        // The broker adds these to a frame that may be full, and no copy has them.
        if depth == 1 && value.1.len() <= 8 && COUNTERS.map(str::as_bytes).contains(&name) {
            self.uncounted += to.len() - before;
        }
        Ok(())
    }

    /// Writes a value without its type. It is inside of `depth` tables and arrays.
    fn value(&mut self, (kind, mut from): (u8, &[u8]), depth: usize, to: &mut Vec<u8>) -> Result {
        match kind {
            b'A' | b'F' if depth >= MAX_DEPTH => return Err(Defect::TooDeep),
            b'A' | b'F' => sized(to, |to| {
                while !from.is_empty() {
                    if kind == b'F' {
                        self.field(short(&mut from)?, value(&mut from)?, depth + 1, to)?;
                    } else {
                        let item = value(&mut from)?;
                        to.push(item.0);
                        self.value(item, depth + 1, to)?;
                    }
                }
                Ok(())
            })?,
            b'S' if self.strings == Utf8Only::AllStrings => {
                let text = self.direction.convert(from);
                self.uncounted += text.len().saturating_sub(from.len());
                sized(to, |to| to.extend(&*text));
            }
            b'S' | b'x' => sized(to, |to| to.extend(from)),
            _ => to.extend(from),
        }
        Ok(())
    }
}
