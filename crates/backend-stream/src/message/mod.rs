//! A stream's AMQP 1.0 messages. One pass finds their sections, and the rest waits to be asked for.

mod converted;
mod delivery;
mod item;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use leveret_core::amqp::Value;

use self::item::{DESCRIBED, Item};
use crate::cursor::{Cursor, Malformed};

/// A message as the stream holds it, in AMQP 1.0 format.
#[derive(Clone)]
pub struct NativeMessage<'a> {
    /// It lies in its chunk, unless that was compressed.
    encoded: Cow<'a, [u8]>,
    /// Where the last section of each kind has its value in `encoded`, or 0 if there is none.
    sections: [u32; SECTIONS.len()],
    body: Body,
    /// The converter has panicked on it.
    is_inconvertible: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Header,
    DeliveryAnnotations,
    Annotations,
    Properties,
    ApplicationProperties,
    Data,
    Sequence,
    Value,
    Footer,
}

impl Section {
    fn is_body(self) -> bool {
        matches!(self, Self::Data | Self::Sequence | Self::Value)
    }
}

/// In the order of their codes, each with the symbol that may stand for its code.
const SECTIONS: [(Section, &str); 9] = [
    (Section::Header, "amqp:header:list"),
    (Section::DeliveryAnnotations, "amqp:delivery-annotations:map"),
    (Section::Annotations, "amqp:message-annotations:map"),
    (Section::Properties, "amqp:properties:list"),
    (Section::ApplicationProperties, "amqp:application-properties:map"),
    (Section::Data, "amqp:data:binary"),
    (Section::Sequence, "amqp:amqp-sequence:list"),
    (Section::Value, "amqp:amqp-value:*"),
    (Section::Footer, "amqp:footer:map"),
];
const FIRST_CODE: u64 = 0x70;
const SMALL_ULONG: u8 = 0x53;
/// The most bytes beside the body, as in a queue. Each may become a value of 32.
const MAX_HEADERS: u32 = 128 << 10;

#[derive(Clone)]
enum Body {
    /// A range of the encoded message.
    Within(u32, u32),
    /// Several data sections.
    Joined(Vec<u8>),
    /// The encoded message stands in for the body, so that its parked copy lacks nothing.
    Defective(Defect),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defect {
    Encoding,
    LargeHeaders,
    NotBytes,
    Batch,
    LargeBatch,
}

impl Defect {
    fn text(self) -> &'static str {
        match self {
            Self::Encoding => "the message is not valid AMQP 1.0; this body is all of it",
            Self::LargeHeaders => {
                "its properties and annotations take over 128 KiB; this body is all of it"
            }
            Self::NotBytes => {
                "the body is an AMQP 1.0 value, not bytes or text; give `Native::converter`"
            }
            Self::Batch => "its sub-entry batch is malformed, and is the body of its first message",
            Self::LargeBatch => {
                "its sub-entry batch unpacks to over 64 MiB, and is the body of its first message"
            }
        }
    }
}

impl<'a> NativeMessage<'a> {
    /// Appends one to `messages`. It is filled in there, since moving it would take as long again.
    #[inline]
    pub(crate) fn decode_into(encoded: Cow<'a, [u8]>, messages: &mut Vec<Self>) {
        let (sections, body) = (Default::default(), Body::Within(0, 0));
        messages.push(Self { encoded, sections, body, is_inconvertible: false });
        let Some(Self { encoded, sections, body, .. }) = messages.last_mut() else { return };
        *body = scan(encoded, sections).unwrap_or(Body::Defective(Defect::Encoding));
        if matches!(body, Body::Defective(Defect::Encoding | Defect::LargeHeaders)) {
            *sections = Default::default();
        }
    }

    pub(crate) fn defective(encoded: Cow<'a, [u8]>, defect: Defect) -> Self {
        Self {
            encoded,
            sections: [0; SECTIONS.len()],
            body: Body::Defective(defect),
            is_inconvertible: false,
        }
    }

    /// The whole message, for an AMQP 1.0 decoder of your own.
    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }

    /// The body, if it is made of data sections.
    pub fn data(&self) -> Option<&[u8]> {
        self.section(Section::Data).bytes().map(|_| self.content())
    }

    /// The body, if it is a value. A list or an array becomes an array, and a map a table. What
    /// AMQP 0-9-1 has no type for, nests over 16 deep or takes over 1 MiB stays as bytes.
    pub fn value(&self) -> Option<Value> {
        Some(self.section(Section::Value)).filter(|value| !value.is_null()).map(Item::value)
    }

    /// A message annotation, converted like a [`value`](Self::value).
    pub fn annotation(&self, name: &str) -> Option<Value> {
        self.section(Section::Annotations).get(name).map(Item::value)
    }

    /// Null if there is none.
    fn section(&self, section: Section) -> Item<'_> {
        let start = self.sections[section as usize] as usize;
        if start == 0 {
            return Item::NULL;
        }
        let mut bytes = Cursor(&self.encoded[start..]);
        let item = if section.is_body() { Item::read(&mut bytes) } else { Item::open(bytes) };
        item.unwrap_or(Item::NULL)
    }

    fn content(&self) -> &[u8] {
        match &self.body {
            Body::Within(start, end) => &self.encoded[*start as usize..*end as usize],
            Body::Joined(bytes) => bytes,
            Body::Defective(_) => &self.encoded,
        }
    }
}

/// Notes where each section is, checks its outline, and finds the body.
#[inline]
fn scan(encoded: &[u8], sections: &mut [u32; SECTIONS.len()]) -> Result<Body, Malformed> {
    let (mut rest, mut body, mut headers) = (Cursor(encoded), None, 0);
    let place = |rest: Cursor<'_>| (encoded.len() - rest.0.len()) as u32;
    while !rest.0.is_empty() {
        let section = descriptor(&mut rest)?;
        sections[section as usize] = place(rest);
        if !section.is_body() {
            rest = Item::open(rest)?.skip_elements()?;
            headers += place(rest) - sections[section as usize];
            if headers > MAX_HEADERS {
                return Ok(Body::Defective(Defect::LargeHeaders));
            }
            continue;
        }
        let item = Item::read(&mut rest)?;
        let end = place(rest);
        body = Some(match (body, item.bytes()) {
            (None, Some(bytes)) => Body::Within(end - bytes.len() as u32, end),
            (None, None) if item.is_null() => Body::Within(0, 0),
            (Some(Body::Within(start, end)), Some(more)) => {
                Body::Joined([&encoded[start as usize..end as usize], more].concat())
            }
            (Some(Body::Joined(mut bytes)), Some(more)) => {
                bytes.extend_from_slice(more);
                Body::Joined(bytes)
            }
            _ if section == Section::Data => return Err(Malformed),
            _ => Body::Defective(Defect::NotBytes),
        });
    }
    Ok(body.unwrap_or(Body::Within(0, 0)))
}

#[inline]
fn descriptor(from: &mut Cursor<'_>) -> Result<Section, Malformed> {
    // As every client writes it.
    if let [DESCRIBED, SMALL_ULONG, code, rest @ ..] = from.0 {
        from.0 = rest;
        return numbered((*code).into()).ok_or(Malformed);
    }
    if from.u8()? != DESCRIBED {
        return Err(Malformed);
    }
    let descriptor = Item::read(from)?;
    let named = || SECTIONS.iter().find(|(_, symbol)| descriptor.str() == Some(symbol));
    descriptor.unsigned().map_or_else(|| Some(named()?.0), numbered).ok_or(Malformed)
}

fn numbered(code: u64) -> Option<Section> {
    Some(SECTIONS.get(usize::try_from(code.checked_sub(FIRST_CODE)?).ok()?)?.0)
}

impl fmt::Debug for NativeMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NativeMessage").field("bytes", &self.encoded.len()).finish_non_exhaustive()
    }
}
