//! From a stream's AMQP 1.0 messages to leveret's, much as the broker does it for AMQP 0-9-1.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_core::amqp::{Properties, Publication, Table, Value};
use leveret_core::backend::Delivery;
use leveret_core::stream::protocol::Chunk;
use percent_encoding::percent_decode_str;
use rabbitmq_stream_client::types::{self, AnnonationKey, SimpleValue};
use rabbitmq_stream_protocol::codec::Encoder;
use uuid::Uuid;

use crate::{Converter, NativeMessage};

const EXCHANGE: &str = "x-exchange";
const ROUTING_KEY: &str = "x-routing-key";

pub(crate) struct NativeChunk {
    first: u64,
    messages: Vec<Entry>,
}

impl NativeChunk {
    pub(crate) fn new(
        first: u64,
        messages: Vec<NativeMessage>,
        converter: Option<&Converter>,
    ) -> Self {
        let messages = messages.into_iter().map(|native| match converter {
            None => Entry::Native(native),
            Some(convert) => Entry::Native(native.clone()).convert(&native, convert),
        });
        Self { first, messages: messages.collect() }
    }
}

impl Chunk for NativeChunk {
    fn offsets(&self) -> Range<u64> {
        self.first..self.first.saturating_add(self.messages.len() as u64)
    }

    fn message(&self, index: usize) -> &dyn Delivery {
        &self.messages[index]
    }
}

enum Entry {
    /// Converted as far as a handler asks.
    Native(NativeMessage),
    Converted(Box<Publication>),
    /// The user's converter panicked.
    Unconverted(NativeMessage),
}

impl Entry {
    fn convert(self, native: &NativeMessage, convert: &Converter) -> Self {
        let mut message = Publication::to_exchange(self.exchange(), self.routing_key());
        (message.properties, message.headers) = (self.properties(), self.headers());
        let mut message = message.body(self.body().to_vec());
        match catch_unwind(AssertUnwindSafe(|| convert(native, &mut message))) {
            Ok(()) => Self::Converted(Box::new(message)),
            Err(_) => Self::Unconverted(native.clone()),
        }
    }

    fn either<'a, T>(
        &'a self,
        native: impl FnOnce(&'a NativeMessage) -> T,
        converted: impl FnOnce(&'a Publication) -> T,
    ) -> T {
        match self {
            Self::Native(message) | Self::Unconverted(message) => native(message),
            Self::Converted(message) => converted(message),
        }
    }
}

impl Delivery for Entry {
    fn tag(&self) -> u64 {
        0
    }

    fn redelivered(&self) -> bool {
        false
    }

    fn exchange(&self) -> &str {
        self.either(|native| route(native, EXCHANGE), |message| &message.exchange)
    }

    fn routing_key(&self) -> &str {
        self.either(|native| route(native, ROUTING_KEY), |message| &message.routing_key)
    }

    fn body(&self) -> &[u8] {
        self.either(|native| body(native).unwrap_or_default(), |message| &message.body)
    }

    fn properties(&self) -> Properties {
        self.either(|native| properties(native).0, |message| message.properties.clone())
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.either(|native| header(native, name), |message| message.headers.get(name).cloned())
    }

    fn headers(&self) -> Table {
        self.either(headers, |message| message.headers.clone())
    }

    fn defect(&self) -> Option<&str> {
        match self {
            Self::Unconverted(_) => Some("the stream message converter panicked"),
            Self::Native(native)
                if body(native).is_none() && native.value_ref::<&String>().is_err() =>
            {
                Some("the body is an AMQP 1.0 value, not bytes or text; give `Native::converter`")
            }
            _ => None,
        }
    }
}

fn body(message: &NativeMessage) -> Option<&[u8]> {
    message.data().or_else(|| {
        let text = message.value_ref::<&String>().ok().flatten().map(String::as_bytes);
        text.or_else(|| message.value_ref::<&Vec<u8>>().ok().flatten().map(Vec::as_slice))
    })
}

fn annotations(message: &NativeMessage) -> impl Iterator<Item = (&str, &SimpleValue)> {
    let all = message.message_annotations().into_iter().flat_map(|annotations| annotations.iter());
    all.filter_map(|annotation| match annotation {
        (AnnonationKey::Symbol(name), types::Value::Simple(value)) => Some((name.as_str(), value)),
        _ => None,
    })
}

fn annotation<'a>(message: &'a NativeMessage, name: &str) -> Option<&'a SimpleValue> {
    annotations(message).find_map(|(other, value)| (other == name).then_some(value))
}

/// Only a message that came through an exchange has a route.
fn route<'a>(message: &'a NativeMessage, name: &str) -> &'a str {
    match annotation(message, name) {
        Some(SimpleValue::String(text)) => text,
        _ => "",
    }
}

/// The broker keeps the `x-` headers of an AMQP 0-9-1 message as annotations.
fn is_header(annotation: &str) -> bool {
    annotation.starts_with("x-")
        && !annotation.starts_with("x-basic-")
        && ![EXCHANGE, ROUTING_KEY].contains(&annotation)
}

fn header(message: &NativeMessage, name: &str) -> Option<Value> {
    let property = message.application_properties().and_then(|all| all.get(name));
    let found = property.or_else(|| annotation(message, name).filter(|_| is_header(name)));
    match found {
        Some(found) => Some(value(found)),
        None if name.starts_with("x-stream-") => properties(message).1.remove(name),
        None => None,
    }
}

fn headers(message: &NativeMessage) -> Table {
    let annotations = annotations(message).filter(|(name, _)| is_header(name));
    let own = message.application_properties().into_iter().flat_map(|all| all.iter());
    let all = annotations.chain(own.map(|(name, value)| (name.as_str(), value)));
    let mut headers = properties(message).1;
    headers.extend(all.filter(|(name, _)| fits(name)).map(|(name, v)| (name.into(), value(v))));
    headers
}

/// Whether AMQP 0-9-1 can carry this as a name or a property, as it must for a parked copy.
fn fits(text: &str) -> bool {
    text.len() <= 255 && !text.contains('\0')
}

/// The properties, and as `x-stream-` headers those that have no counterpart or do not fit.
fn properties(message: &NativeMessage) -> (Properties, Table) {
    let mut rest = Table::new();
    let mut place = |name: &str, text: Option<String>, has_counterpart: bool| match text? {
        text if has_counterpart && fits(&text) => Some(text),
        text => rest.insert(format!("x-stream-{name}"), text.into()).and(None),
    };
    let basic = |name| annotation(message, name).map(value);
    let text = |name| basic(name).and_then(|value| value.as_str().map(String::from));
    let own = message.header();
    let mut properties = Properties {
        // All that a stream holds is on disk.
        persistent: true,
        priority: own.map(|header| header.priority).filter(|priority| *priority != 4),
        expiration: own.and_then(|header| header.ttl).map(|ttl| ttl.to_string()),
        kind: place("type", text("x-basic-type"), true),
        app_id: place("app-id", text("x-basic-app-id"), true),
        ..Properties::default()
    };
    if let Some(native) = message.properties() {
        let user = native.user_id.as_deref().map(|id| String::from_utf8_lossy(id).into());
        let created = native.creation_time.clone().map(|time| value(&SimpleValue::Timestamp(time)));
        let content_type = native.content_type.as_deref().cloned();
        let content_encoding = native.content_encoding.as_deref().cloned();
        properties.message_id = place("message-id", native.message_id.as_ref().map(id), true);
        properties.correlation_id =
            place("correlation-id", native.correlation_id.as_ref().map(id), true);
        properties.content_type = place("content-type", content_type, true);
        properties.content_encoding = place("content-encoding", content_encoding, true);
        properties.reply_to = place("reply-to", native.reply_to.as_deref().map(queue), true);
        properties.user_id = place("user-id", user, true);
        properties.app_id = properties.app_id.or(place("group-id", native.group_id.clone(), true));
        place("subject", native.subject.clone(), false);
        place("to", native.to.clone(), false);
        if let Some(Value::Timestamp(seconds)) = created {
            properties.timestamp = Some(seconds);
        }
    }
    (properties, rest)
}

/// The broker writes an AMQP 0-9-1 reply queue as an AMQP 1.0 address.
fn queue(address: &str) -> String {
    let name = address.strip_prefix("/queues/");
    name.map_or_else(|| address.into(), |name| percent_decode_str(name).decode_utf8_lossy().into())
}

/// A message id or a correlation id, whose type the client does not export, as text.
fn id<'a, T>(id: &'a T) -> String
where
    &'a T: TryInto<&'a String>
        + TryInto<&'a u64>
        + TryInto<&'a i64>
        + TryInto<&'a Uuid>
        + TryInto<&'a Vec<u8>>,
{
    fn show<'a, T: ToString + 'a>(id: impl TryInto<&'a T>) -> Option<String> {
        id.try_into().ok().map(T::to_string)
    }
    let bytes = || id.try_into().ok().map(|id: &Vec<u8>| String::from_utf8_lossy(id).into());
    (show::<String>(id).or_else(|| show::<u64>(id)))
        .or_else(|| show::<i64>(id).or_else(|| show::<Uuid>(id)))
        .or_else(bytes)
        .unwrap_or_default()
}

fn value(native: &SimpleValue) -> Value {
    match native {
        SimpleValue::Null => Value::Null,
        SimpleValue::Boolean(flag) => Value::Bool(*flag),
        SimpleValue::Ubyte(n) => Value::U8(*n),
        SimpleValue::Ushort(n) => Value::U16(*n),
        SimpleValue::Uint(n) => Value::U32(*n),
        SimpleValue::Ulong(n) => {
            i64::try_from(*n).map_or_else(|_| n.to_string().into(), Value::I64)
        }
        SimpleValue::Byte(n) => Value::I8(*n),
        SimpleValue::Short(n) => Value::I16(*n),
        SimpleValue::Int(n) => Value::I32(*n),
        SimpleValue::Long(n) => Value::I64(*n),
        SimpleValue::Float(_) => Value::F32(f32::from_be_bytes(wire_form(native))),
        SimpleValue::Double(_) => Value::F64(f64::from_be_bytes(wire_form(native))),
        SimpleValue::Timestamp(_) => Value::Timestamp(
            u64::try_from(i64::from_be_bytes(wire_form(native))).unwrap_or(0) / 1000,
        ),
        SimpleValue::Char(letter) => letter.to_string().into(),
        SimpleValue::Uuid(uuid) => uuid.to_string().into(),
        SimpleValue::Binary(bytes) => Value::Bytes(bytes.clone()),
        SimpleValue::String(text) => text.as_str().into(),
        SimpleValue::Symbol(text) => text.as_str().into(),
    }
}

/// The client keeps the insides of floats and timestamps private. They are the last bytes of a
/// message that holds nothing else.
fn wire_form<const N: usize>(value: &SimpleValue) -> [u8; N] {
    let holder = NativeMessage::builder().application_properties().insert("", value.clone());
    let mut bytes = Vec::new();
    holder.message_builder().build().encode(&mut bytes).ok();
    bytes.last_chunk().copied().unwrap_or([0; N])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_amqp_0_9_1_has_no_property_for() {
        let long = "x".repeat(256);
        let native = NativeMessage::builder().body("carrot");
        let native = native.properties().message_id(7u64).reply_to(&*long).subject("lunch");
        let native = native.message_builder().application_properties();
        let native = native.insert("weight", SimpleValue::Double(0.25.into())).insert(&*long, 1);
        let entry = Entry::Native(native.message_builder().build());
        assert_eq!((entry.body(), entry.defect()), (&b"carrot"[..], None));
        assert_eq!(entry.properties().message_id.as_deref(), Some("7"));
        assert_eq!(entry.properties().reply_to, None);
        let expected = [
            ("weight", Value::F64(0.25)),
            ("x-stream-reply-to", long.into()),
            ("x-stream-subject", "lunch".into()),
        ];
        for (name, value) in &expected {
            assert_eq!(entry.header(name).as_ref(), Some(value));
        }
        assert_eq!(entry.headers(), expected.map(|(name, value)| (name.into(), value)).into());
    }
}
