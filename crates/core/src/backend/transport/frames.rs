//! One direction of a connection, frame by frame.

use std::collections::BTreeMap;
use std::io;

use super::Utf8Only;
use super::header::{Copier, Defect, number, short, sized, take};
use super::pacer::Flow;
use super::text::Direction;
use crate::amqp::MAX_NAME;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const END: u8 = 0xce;
/// The type, the channel and the size.
const HEAD: usize = 7;
/// `AMQP` and the version, which a client sends before its first frame.
const GREETING: usize = 8;
/// A body frame of this size is within any `frame_max`.
const SMALL_BODY: usize = 4096 - HEAD - 1;
/// Far more than a broker sends. It bounds the memory of a frame that must be held whole.
const LARGEST_HELD: usize = 16 << 20;

/// The arguments of a method that may hold a producer's bytes.
enum Argument {
    Skip(usize),
    Text,
    RoutingKey,
}

fn arguments(method: &[u8]) -> &'static [Argument] {
    use Argument::{RoutingKey, Skip, Text};
    match method {
        // basic.deliver, basic.publish and basic.return.
        [0, 60, 0, 60, ..] => &[Skip(4), Text, Skip(9), Text, RoutingKey],
        [0, 60, 0, 40, ..] => &[Skip(6), Text, Text],
        [0, 60, 0, 50, ..] => &[Skip(6), Text, Text, RoutingKey],
        // connection.close and channel.close, whose text may be cut inside of a character.
        [0, 10, 0, 50, ..] | [0, 20, 0, 40, ..] => &[Skip(6), Text],
        _ => &[],
    }
}

/// Takes bytes in pieces of any size, and gives them with their strings converted. Methods and
/// content headers are held until they are whole; bodies pass as they come.
pub(super) struct Rewriter {
    direction: Direction,
    strings: Utf8Only,
    /// The beginning of a frame.
    held: Vec<u8>,
    /// How many more bytes pass unread.
    passing: usize,
    /// The routing keys that had to be cut, by channel, until the content header follows.
    cut_keys: BTreeMap<[u8; 2], Vec<u8>>,
    output: Vec<u8>,
    consumed: usize,
    pub(super) flow: Flow,
}

impl Rewriter {
    pub(super) fn new(direction: Direction, strings: Utf8Only) -> Self {
        Self {
            direction,
            strings,
            held: Vec::new(),
            passing: if direction == Direction::Out { GREETING } else { 0 },
            cut_keys: BTreeMap::new(),
            output: Vec::new(),
            consumed: 0,
            flow: Flow::default(),
        }
    }

    pub(super) fn output(&self) -> &[u8] {
        &self.output[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
        if self.consumed == self.output.len() {
            self.output.clear();
            self.consumed = 0;
        }
    }

    /// Takes all of `bytes` into the output.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        let unchanged = self.sift(bytes)?;
        self.output.splice(..0, bytes[..unchanged].iter().copied());
        Ok(())
    }

    /// Says how many of the first `bytes` can be used where they are, ahead of the output, and
    /// takes the others: from the first frame that changes, or all if they continue a held one.
    pub(super) fn sift(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut held, mut unchanged) = (std::mem::take(&mut self.held), 0);
        if held.is_empty() {
            held.extend(self.rewrite(bytes, Some(&mut unchanged))?);
        } else {
            held.extend(bytes);
            let done = held.len() - self.rewrite(&held, None)?.len();
            held.drain(..done);
        }
        self.held = held;
        Ok(unchanged)
    }

    /// Gives back what must wait for more. While there is no output, what stays as it is only
    /// adds to `unchanged`.
    fn rewrite<'a>(
        &mut self,
        mut bytes: &'a [u8],
        mut unchanged: Option<&mut usize>,
    ) -> io::Result<&'a [u8]> {
        loop {
            unchanged.take_if(|_| !self.output.is_empty());
            let (passed, rest) = bytes.split_at(self.passing.min(bytes.len()));
            match &mut unchanged {
                Some(count) => **count += passed.len(),
                None => self.output.extend(passed),
            }
            self.passing -= passed.len();
            bytes = rest;
            let Some(&[kind, high, low, ref size @ ..]) = bytes.first_chunk::<HEAD>() else {
                return Ok(bytes);
            };
            let size = number(size) as usize;
            if !matches!(kind, METHOD | HEADER) {
                self.passing = size.saturating_add(HEAD + 1);
                continue;
            }
            if size > LARGEST_HELD {
                let text = format!("a frame has {size} bytes; lower the broker's frame_max");
                return Err(io::Error::new(io::ErrorKind::InvalidData, text));
            }
            let Some((frame, rest)) = bytes.split_at_checked(HEAD + size + 1) else {
                return Ok(bytes);
            };
            match (kind, &frame[HEAD..]) {
                (METHOD, [payload @ .., END]) => self.method([high, low], payload),
                (HEADER, [payload @ .., END]) => self.header([high, low], payload),
                _ => self.output.extend(frame),
            }
            if let Some(count) = unchanged.as_mut().filter(|_| self.output == frame) {
                **count += frame.len();
                self.output.clear();
            }
            bytes = rest;
        }
    }

    fn method(&mut self, channel: [u8; 2], mut from: &[u8]) {
        self.flow.note(channel, from);
        write_frame(&mut self.output, METHOD, channel, |to| {
            for argument in arguments(from) {
                if let Argument::Skip(count) = argument {
                    let Ok(bytes) = take(&mut from, *count) else { break };
                    to.extend(bytes);
                    continue;
                }
                let Ok(bytes) = short(&mut from) else { break };
                // Only escaped text is too long, and that is ASCII but for its beginning.
                let text = self.direction.convert(bytes);
                if text.len() > MAX_NAME && matches!(argument, Argument::RoutingKey) {
                    self.cut_keys.insert(channel, bytes.into());
                }
                let text = &text[..text.len().min(MAX_NAME)];
                to.push(text.len() as u8);
                to.extend(text);
            }
            to.extend(from);
        });
    }

    fn header(&mut self, channel: [u8; 2], from: &[u8]) {
        let copier = || Copier::new(self.direction, self.strings);
        let key = self.cut_keys.remove(&channel);
        let before_body = write_frame(&mut self.output, HEADER, channel, |to| {
            let start = to.len();
            let copied = if key.is_some() { Err(Defect::TooLong) } else { copier().copy(from, to) };
            let Err(defect) = copied else { return &[][..] };
            to.truncate(start);
            if self.direction == Direction::Out {
                to.extend(from);
                return &[];
            }
            copier().salvage(from, key.as_deref(), defect, to)
        });
        for piece in before_body.chunks(SMALL_BODY) {
            write_frame(&mut self.output, BODY, channel, |to| to.extend(piece));
        }
    }
}

pub(super) fn write_frame<T>(
    to: &mut Vec<u8>,
    kind: u8,
    [high, low]: [u8; 2],
    payload: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    to.extend([kind, high, low]);
    let result = sized(to, payload);
    to.push(END);
    result
}
