//! Properties and tables, to and from lapin's types.
//!
//! The core has checked the length of every name, so `ShortString::from` cannot panic.

use std::collections::BTreeMap;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use leveret_core::amqp::{Properties, Publication, Table, Value};

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

pub(crate) fn properties(from: &BasicProperties) -> Properties {
    let text = |text: &Option<ShortString>| text.clone().map(String::from);
    Properties {
        content_type: text(from.content_type()),
        content_encoding: text(from.content_encoding()),
        persistent: *from.delivery_mode() == Some(PERSISTENT),
        priority: *from.priority(),
        correlation_id: text(from.correlation_id()),
        reply_to: text(from.reply_to()),
        expiration: text(from.expiration()),
        message_id: text(from.message_id()),
        timestamp: *from.timestamp(),
        kind: text(from.kind()),
        user_id: text(from.user_id()),
        app_id: text(from.app_id()),
        cluster_id: text(from.cluster_id()),
    }
}

pub(crate) fn basic_properties(message: &Publication) -> BasicProperties {
    let from = &message.properties;
    let mode = if from.persistent { PERSISTENT } else { TRANSIENT };
    let mut to = BasicProperties::default().with_delivery_mode(mode);
    macro_rules! copy {
        ($($field:ident => $setter:ident),*) => {$(
            if let Some(value) = from.$field.clone() {
                to = to.$setter(value.into());
            }
        )*};
    }
    copy!(
        content_type => with_content_type, content_encoding => with_content_encoding,
        priority => with_priority, correlation_id => with_correlation_id,
        reply_to => with_reply_to, expiration => with_expiration, message_id => with_message_id,
        timestamp => with_timestamp, kind => with_type, user_id => with_user_id,
        app_id => with_app_id, cluster_id => with_cluster_id
    );
    if message.headers.is_empty() { to } else { to.with_headers(field_table(&message.headers)) }
}

pub(crate) fn table(from: &FieldTable) -> Table {
    from.into_iter().map(|(name, field)| (name.to_string(), value(field))).collect()
}

pub(crate) fn field_table(from: &Table) -> FieldTable {
    let fields = from.iter().map(|(name, value)| (name.as_str().into(), field(value)));
    fields.collect::<BTreeMap<_, _>>().into()
}

pub(crate) fn value(from: &AMQPValue) -> Value {
    match from {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => Value::Bool(*flag),
        AMQPValue::ShortShortInt(n) => Value::I8(*n),
        AMQPValue::ShortShortUInt(n) => Value::U8(*n),
        AMQPValue::ShortInt(n) => Value::I16(*n),
        AMQPValue::ShortUInt(n) => Value::U16(*n),
        AMQPValue::LongInt(n) => Value::I32(*n),
        AMQPValue::LongUInt(n) => Value::U32(*n),
        AMQPValue::LongLongInt(n) => Value::I64(*n),
        AMQPValue::Float(n) => Value::F32(*n),
        AMQPValue::Double(n) => Value::F64(*n),
        AMQPValue::DecimalValue(n) => Value::Decimal { scale: n.scale, digits: n.value },
        AMQPValue::ShortString(text) => text.as_str().into(),
        AMQPValue::LongString(text) => Value::Text(text.as_bytes().into()),
        AMQPValue::ByteArray(bytes) => Value::Bytes(bytes.as_slice().into()),
        AMQPValue::Timestamp(seconds) => Value::Timestamp(*seconds),
        AMQPValue::FieldArray(items) => Value::Array(items.into_iter().map(value).collect()),
        AMQPValue::FieldTable(fields) => Value::Table(table(fields)),
    }
}

fn field(from: &Value) -> AMQPValue {
    match from {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::I8(n) => AMQPValue::ShortShortInt(*n),
        Value::U8(n) => AMQPValue::ShortShortUInt(*n),
        Value::I16(n) => AMQPValue::ShortInt(*n),
        Value::U16(n) => AMQPValue::ShortUInt(*n),
        Value::I32(n) => AMQPValue::LongInt(*n),
        Value::U32(n) => AMQPValue::LongUInt(*n),
        Value::I64(n) => AMQPValue::LongLongInt(*n),
        Value::F32(n) => AMQPValue::Float(*n),
        Value::F64(n) => AMQPValue::Double(*n),
        &Value::Decimal { scale, digits } => {
            AMQPValue::DecimalValue(DecimalValue { scale, value: digits })
        }
        Value::Text(text) => AMQPValue::LongString(text.as_slice().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.as_slice().into()),
        Value::Timestamp(seconds) => AMQPValue::Timestamp(*seconds),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(field).collect::<Vec<_>>().into())
        }
        Value::Table(table) => AMQPValue::FieldTable(field_table(table)),
    }
}
