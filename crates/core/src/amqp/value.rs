//! Values of headers and arguments.

use std::collections::BTreeMap;

use super::check_name;

/// Headers or arguments, by name.
pub type Table = BTreeMap<String, Value>;

/// Deeper nesting is a parse error that ends a consumer's connection.
pub(crate) const MAX_DEPTH: usize = 64;

/// The value of a header or an argument. Each wire type has its own variant, so
/// that a copy of a message keeps what the producer set.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value.
    Null,
    /// A boolean.
    Bool(bool),
    /// A signed 8-bit integer.
    I8(i8),
    /// An unsigned 8-bit integer.
    U8(u8),
    /// A signed 16-bit integer.
    I16(i16),
    /// An unsigned 16-bit integer.
    U16(u16),
    /// A signed 32-bit integer.
    I32(i32),
    /// An unsigned 32-bit integer.
    U32(u32),
    /// A signed 64-bit integer.
    I64(i64),
    /// A single-precision float.
    F32(f32),
    /// A double-precision float.
    F64(f64),
    /// The number `digits` / 10^`scale`.
    Decimal {
        /// How many of the digits stand after the point.
        scale: u8,
        /// The digits, without the point.
        digits: u32,
    },
    /// A string. Usually UTF-8, but the protocol does not promise it.
    Text(Vec<u8>),
    /// A byte array.
    Bytes(Vec<u8>),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// A list of values.
    Array(Vec<Value>),
    /// A nested table.
    Table(Table),
}

impl Value {
    /// The text, if this is a string in UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// The bytes, if this is a byte array or a string in any encoding.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The truth value, if this is a boolean.
    pub fn as_bool(&self) -> Option<bool> {
        match *self {
            Self::Bool(value) => Some(value),
            _ => None,
        }
    }

    /// The number, if this is an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        Some(match *self {
            Self::I8(n) => n.into(),
            Self::U8(n) => n.into(),
            Self::I16(n) => n.into(),
            Self::U16(n) => n.into(),
            Self::I32(n) => n.into(),
            Self::U32(n) => n.into(),
            Self::I64(n) => n,
            _ => return None,
        })
    }

    pub(super) fn wire_size(&self) -> usize {
        1 + match self {
            Self::Null => 0,
            Self::Bool(_) | Self::I8(_) | Self::U8(_) => 1,
            Self::I16(_) | Self::U16(_) => 2,
            Self::I32(_) | Self::U32(_) | Self::F32(_) => 4,
            Self::Decimal { .. } => 5,
            Self::I64(_) | Self::F64(_) | Self::Timestamp(_) => 8,
            Self::Text(bytes) | Self::Bytes(bytes) => 4 + bytes.len(),
            Self::Array(items) => 4 + items.iter().map(Self::wire_size).sum::<usize>(),
            Self::Table(table) => wire_size(table),
        }
    }

    /// Escapes the names in nested tables, cuts off what lies too deep, and spells out what is not
    /// a number.
    fn mend(&mut self, depth: usize) {
        match self {
            Self::Array(_) | Self::Table(_) if depth >= MAX_DEPTH => *self = Self::Null,
            Self::Array(items) => items.iter_mut().for_each(|item| item.mend(depth + 1)),
            Self::Table(table) => mend_at(table, depth + 1),
            Self::F32(number) if !number.is_finite() => *self = number.to_string().into(),
            Self::F64(number) if !number.is_finite() => *self = number.to_string().into(),
            _ => {}
        }
    }

    fn check(&self, depth: usize) -> Result<(), String> {
        match self {
            Self::Array(_) | Self::Table(_) if depth >= MAX_DEPTH => {
                Err(format!("a value is nested more than {MAX_DEPTH} levels deep; flatten it"))
            }
            Self::Array(items) => items.iter().try_for_each(|item| item.check(depth + 1)),
            Self::Table(table) => check_at(table, depth + 1),
            Self::F32(number) => Self::F64((*number).into()).check(depth),
            // Erlang has no such float, and the channel would crash on it.
            Self::F64(number) if !number.is_finite() => {
                Err(format!("RabbitMQ cannot take the float {number}; send it as text"))
            }
            _ => Ok(()),
        }
    }
}

/// The bytes that `table` takes in a frame.
pub(crate) fn wire_size(table: &Table) -> usize {
    4 + table.iter().map(|(name, value)| 1 + name.len() + value.wire_size()).sum::<usize>()
}

/// Says why `table` cannot be sent.
pub(crate) fn check(table: &Table) -> Result<(), String> {
    check_at(table, 1)
}

fn check_at(table: &Table, depth: usize) -> Result<(), String> {
    table.iter().try_for_each(|(name, value)| {
        check_name("header or argument name", name)?;
        value.check(depth)
    })
}

/// Makes `table` pass [`check`].
pub(super) fn mend(table: &mut Table) {
    mend_at(table, 1);
}

fn mend_at(table: &mut Table, depth: usize) {
    for (mut name, mut value) in std::mem::take(table) {
        mend_name(&mut name);
        value.mend(depth);
        table.insert(name, value);
    }
}

/// Clients receive NUL in a short string, but do not send it.
pub(super) fn mend_name(name: &mut String) {
    if name.contains('\0') {
        *name = name.replace('\0', "\\0");
    }
    name.truncate(name.floor_char_boundary(255));
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    f32 => F32, f64 => F64, &str => Text, String => Text, Vec<u8> => Bytes,
    Vec<Value> => Array, Table => Table
);
