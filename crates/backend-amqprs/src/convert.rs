//! Properties and tables, to and from amqprs's types.

use std::num::TryFromIntError;

use amqprs::{
    BasicProperties, DELIVERY_MODE_PERSISTENT, DELIVERY_MODE_TRANSIENT, DecimalValue, FieldTable,
    FieldValue,
};
use leveret_core::amqp::{Properties, Publication, Table, Value};
use leveret_core::backend::transport::{escape, unescape};

/// Whether the relay will unescape the string values of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Texts {
    /// Those of arguments go as they are, so only if they are UTF-8.
    Plain,
    /// Those of headers can be any bytes.
    Escaped,
}

pub(crate) fn properties(from: &BasicProperties) -> Properties {
    Properties {
        content_type: from.content_type().cloned(),
        content_encoding: from.content_encoding().cloned(),
        persistent: from.delivery_mode() == Some(DELIVERY_MODE_PERSISTENT),
        priority: from.priority(),
        correlation_id: from.correlation_id().cloned(),
        reply_to: from.reply_to().cloned(),
        expiration: from.expiration().cloned(),
        message_id: from.message_id().cloned(),
        timestamp: from.timestamp(),
        kind: from.message_type().cloned(),
        user_id: from.user_id().cloned(),
        app_id: from.app_id().cloned(),
        cluster_id: from.cluster_id().cloned(),
    }
}

pub(crate) fn basic_properties(message: &Publication) -> BasicProperties {
    let from = message.properties.clone();
    BasicProperties::new(
        from.content_type,
        from.content_encoding,
        (!message.headers.is_empty()).then(|| table_of(&message.headers, Texts::Escaped)),
        Some(if from.persistent { DELIVERY_MODE_PERSISTENT } else { DELIVERY_MODE_TRANSIENT }),
        from.priority,
        from.correlation_id,
        from.reply_to,
        from.expiration,
        from.message_id,
        from.timestamp,
        from.kind,
        from.user_id,
        from.app_id,
        from.cluster_id,
    )
}

pub(crate) fn table(from: &FieldTable) -> Table {
    from.as_ref().iter().map(|(name, field)| (name.to_string(), value(field))).collect()
}

/// The arguments of a method, which the relay leaves alone.
pub(crate) fn field_table(from: &Table) -> FieldTable {
    table_of(from, Texts::Plain)
}

fn table_of(from: &Table, texts: Texts) -> FieldTable {
    // `insert` miscounts the table's size when it replaces a key, which unique keys never do.
    let mut fields = FieldTable::new();
    for (name, value) in from {
        fields.insert(sized(name.as_str()), field(value, texts));
    }
    fields
}

pub(crate) fn value(from: &FieldValue) -> Value {
    match from {
        FieldValue::V => Value::Null,
        FieldValue::t(flag) => Value::Bool(*flag),
        FieldValue::b(n) => Value::I8(*n),
        FieldValue::B(n) => Value::U8(*n),
        FieldValue::s(n) => Value::I16(*n),
        FieldValue::u(n) => Value::U16(*n),
        FieldValue::I(n) => Value::I32(*n),
        FieldValue::i(n) => Value::U32(*n),
        FieldValue::l(n) => Value::I64(*n),
        FieldValue::f(n) => Value::F32(*n),
        FieldValue::d(n) => Value::F64(*n),
        FieldValue::D(n) => decimal(n).unwrap_or(Value::Null),
        FieldValue::S(text) => Value::Text(unescape(text.as_ref().as_bytes()).into()),
        FieldValue::x(bytes) => Value::Bytes(bytes.clone().into()),
        FieldValue::T(seconds) => Value::Timestamp(*seconds),
        FieldValue::A(items) => Value::Array(Vec::from(items.clone()).iter().map(value).collect()),
        FieldValue::F(fields) => Value::Table(table(fields)),
    }
}

/// The fields are private, and are shown as `Decimal(scale, digits)`.
fn decimal(from: &DecimalValue) -> Option<Value> {
    let shown = from.to_string();
    let (scale, digits) = shown.strip_prefix("Decimal(")?.strip_suffix(')')?.split_once(", ")?;
    let digits = digits.parse::<i32>().ok()?.cast_unsigned();
    Some(Value::Decimal { scale: scale.parse().ok()?, digits })
}

fn field(from: &Value, texts: Texts) -> FieldValue {
    match from {
        Value::Null => FieldValue::V,
        Value::Bool(flag) => FieldValue::t(*flag),
        Value::I8(n) => FieldValue::b(*n),
        Value::U8(n) => FieldValue::B(*n),
        Value::I16(n) => FieldValue::s(*n),
        Value::U16(n) => FieldValue::u(*n),
        Value::I32(n) => FieldValue::I(*n),
        Value::U32(n) => FieldValue::i(*n),
        Value::I64(n) => FieldValue::l(*n),
        Value::F32(n) => FieldValue::f(*n),
        Value::F64(n) => FieldValue::d(*n),
        Value::Decimal { scale, digits } => {
            FieldValue::D(DecimalValue::new(*scale, digits.cast_signed()))
        }
        Value::Text(bytes) if texts == Texts::Escaped => FieldValue::S(sized(&*escape(bytes))),
        Value::Text(bytes) | Value::Bytes(bytes) => match from.as_str() {
            Some(text) => FieldValue::S(sized(text)),
            None => FieldValue::x(sized(bytes.clone())),
        },
        Value::Timestamp(seconds) => FieldValue::T(*seconds),
        Value::Array(items) => {
            FieldValue::A(sized(items.iter().map(|item| field(item, texts)).collect::<Vec<_>>()))
        }
        Value::Table(table) => FieldValue::F(table_of(table, texts)),
    }
}

/// Puts its length in front of a name or a value.
fn sized<T: TryFrom<F, Error = TryFromIntError>, F>(from: F) -> T {
    from.try_into().expect("the core checks the size of names and tables")
}
