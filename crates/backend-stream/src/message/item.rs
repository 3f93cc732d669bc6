//! AMQP 1.0's type system. An item's first byte tells its length, so it is passed over unread.

use leveret_core::amqp::{Table, Value};

use crate::cursor::{Cursor, Malformed};

/// What nests deeper stays as bytes.
const MAX_DEPTH: u8 = 16;
pub(super) const DESCRIBED: u8 = 0x00;
const NULL: u8 = 0x40;
const EMPTY_LIST: u8 = 0x45;

/// One encoded value.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    code: u8,
    /// What follows the code and the length.
    data: &'a [u8],
}

impl<'a> Item<'a> {
    pub(super) const NULL: Self = Self { code: NULL, data: &[] };

    /// The next value, without its descriptors.
    pub(super) fn read(from: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let code = constructor(from)?;
        Self::read_as(code, from)
    }

    fn read_as(code: u8, from: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let length = match code >> 4 {
            0x4 => 0,
            width @ 0x5..=0x9 => 1 << (width - 5),
            0xa | 0xc | 0xe => from.u8()?.into(),
            0xb | 0xd | 0xf => from.u32()? as usize,
            _ => return Err(Malformed),
        };
        Ok(Self { code, data: from.take(length)? })
    }

    /// The list or map that `bytes` begin with, going by its count alone. RabbitMQ's client for
    /// Rust gives some sections a wrong length, which other clients do not look at.
    pub(super) fn open(mut bytes: Cursor<'a>) -> Result<Self, Malformed> {
        let code = bytes.u8()?;
        bytes.take(match code {
            NULL | EMPTY_LIST => 0,
            0xc0 | 0xc1 => 1,
            0xd0 | 0xd1 => 4,
            _ => return Err(Malformed),
        })?;
        Ok(Self { code, data: bytes.0 })
    }

    pub(super) fn is_null(self) -> bool {
        self.code == NULL
    }

    pub(super) fn is_simple(self) -> bool {
        self.code < 0xc0 && self.code != EMPTY_LIST
    }

    /// The content of a binary, a string or a symbol.
    pub(super) fn bytes(self) -> Option<&'a [u8]> {
        matches!(self.code, 0xa0 | 0xa1 | 0xa3 | 0xb0 | 0xb1 | 0xb3).then_some(self.data)
    }

    pub(super) fn str(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub(super) fn unsigned(self) -> Option<u64> {
        matches!(self.code, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| self.bits())
    }

    fn bits(self) -> u64 {
        self.data.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))
    }

    /// The number of elements in a list, a map or an array, and their bytes.
    fn counted(self) -> Result<(u32, Cursor<'a>), Malformed> {
        let mut data = Cursor(self.data);
        let count = match self.code {
            NULL | EMPTY_LIST => 0,
            0xc0 | 0xc1 | 0xe0 => data.u8()?.into(),
            0xd0 | 0xd1 | 0xf0 => data.u32()?,
            _ => return Err(Malformed),
        };
        Ok((count, data))
    }

    /// Checks that the elements of a list or a map are all there, and gives what follows them.
    pub(super) fn skip_elements(self) -> Result<Cursor<'a>, Malformed> {
        let (count, mut data) = self.counted()?;
        if matches!(self.code, 0xc1 | 0xd1) && count % 2 == 1 {
            return Err(Malformed);
        }
        (0..count).try_for_each(|_| Self::read(&mut data).map(drop)).map(|()| data)
    }

    /// The elements of a list, or a map's keys and values in turn.
    pub(super) fn elements(self) -> impl Iterator<Item = Self> {
        let (count, mut data) = self.counted().unwrap_or((0, Cursor(&[])));
        (0..count).map_while(move |_| Self::read(&mut data).ok())
    }

    pub(super) fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut elements = self.elements();
        std::iter::from_fn(move || elements.next().zip(elements.next()))
    }

    /// The value that a map has for `name`.
    pub(super) fn get(self, name: &str) -> Option<Self> {
        self.pairs().find(|(key, _)| key.bytes() == Some(name.as_bytes())).map(|(_, value)| value)
    }

    /// A string, or an id of any type, as text.
    pub(super) fn text(self) -> Option<String> {
        match self.value_at(MAX_DEPTH) {
            Value::Text(bytes) | Value::Bytes(bytes) => {
                Some(String::from_utf8_lossy(&bytes).into())
            }
            other => other.as_i64().map(|number| number.to_string()),
        }
    }

    /// The nearest value of AMQP 0-9-1. What has none stays as bytes.
    pub(super) fn value(self) -> Value {
        self.value_at(0)
    }

    fn value_at(self, depth: u8) -> Value {
        let raw = || Value::Bytes(self.data.into());
        if !self.is_simple() {
            let nested = (depth < MAX_DEPTH).then(|| self.nested(depth + 1).ok());
            return nested.flatten().unwrap_or_else(raw);
        }
        if matches!(self.code, 0xa1 | 0xa3 | 0xb1 | 0xb3) {
            return Value::Text(self.data.into());
        }
        let bits = if self.data.len() <= 8 { self.bits() } else { 0 };
        match self.code {
            NULL => Value::Null,
            0x41 => Value::Bool(true),
            0x42 | 0x56 => Value::Bool(bits != 0),
            0x50 => Value::U8(bits as u8),
            0x60 => Value::U16(bits as u16),
            0x43 | 0x52 | 0x70 => Value::U32(bits as u32),
            0x44 | 0x53 | 0x80 => {
                i64::try_from(bits).map_or_else(|_| bits.to_string().into(), Value::I64)
            }
            0x51 => Value::I8(bits as i8),
            0x61 => Value::I16(bits as i16),
            0x54 => Value::I32((bits as i8).into()),
            0x71 => Value::I32(bits as i32),
            0x55 => Value::I64((bits as i8).into()),
            0x81 => Value::I64(bits as i64),
            0x72 => Value::F32(f32::from_bits(bits as u32)),
            0x82 => Value::F64(f64::from_bits(bits)),
            0x73 => char::from_u32(bits as u32).map_or_else(raw, |c| c.to_string().into()),
            0x83 => Value::Timestamp(u64::try_from(bits as i64).unwrap_or(0) / 1000),
            0x98 => uuid(self.data).into(),
            _ => raw(),
        }
    }

    fn nested(self, depth: u8) -> Result<Value, Malformed> {
        if self.data.len() > 1 << 20 {
            return Err(Malformed);
        }
        if matches!(self.code, 0xe0 | 0xf0) {
            let (count, mut data) = self.counted()?;
            let code = constructor(&mut data)?;
            // Elements may have no width, and then a few bytes could ask for billions.
            if count as usize > self.data.len() {
                return Err(Malformed);
            }
            let elements = (0..count).map(|_| Ok(Self::read_as(code, &mut data)?.value_at(depth)));
            return elements.collect::<Result<_, _>>().map(Value::Array);
        }
        self.skip_elements()?;
        if !matches!(self.code, 0xc1 | 0xd1) {
            return Ok(Value::Array(self.elements().map(|item| item.value_at(depth)).collect()));
        }
        let pairs = self.pairs().map(|(key, value)| {
            Ok((key.text().filter(|key| fits(key)).ok_or(Malformed)?, value.value_at(depth)))
        });
        pairs.collect::<Result<Table, _>>().map(Value::Table)
    }
}

/// Whether AMQP 0-9-1 can carry this as a name or a property, as it must for a parked copy.
pub(super) fn fits(text: &str) -> bool {
    text.len() <= 255 && !text.contains('\0')
}

/// The code of the next value's type, behind any descriptors.
fn constructor(from: &mut Cursor<'_>) -> Result<u8, Malformed> {
    loop {
        match from.u8()? {
            DESCRIBED => Item::read_as(from.u8()?, from)?,
            code => return Ok(code),
        };
    }
}

fn uuid(bytes: &[u8]) -> String {
    let dash = |index| if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
    bytes.iter().enumerate().map(|(index, byte)| format!("{}{byte:02x}", dash(index))).collect()
}
