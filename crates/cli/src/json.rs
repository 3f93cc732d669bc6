//! Messages as JSON, for scripts and for the environment of a command.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use leveret::amqp::{Properties, Table, Value};
use serde_json::{Map, Value as Json, json};

use crate::terminal::is_active;

/// Prints one line. JSON itself escapes only some of the control codes.
pub(crate) fn print(value: &Json) -> io::Result<()> {
    let mut line = String::new();
    for c in value.to_string().chars() {
        match is_active(c) {
            true => _ = write!(line, "\\u{:04x}", u32::from(c)),
            false => line.push(c),
        }
    }
    writeln!(io::stdout(), "{line}")
}

/// Text without its quotes, and anything else as JSON.
pub(crate) fn bare(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// RFC 3339, or null for what that cannot express.
pub(crate) fn time(time: Option<SystemTime>) -> Json {
    const YEAR_10_000: u64 = 253_402_300_800;
    let fits = |time: &SystemTime| {
        time.duration_since(UNIX_EPOCH).is_ok_and(|t| t.as_secs() < YEAR_10_000)
    };
    time.filter(fits).map(|time| humantime::format_rfc3339_seconds(time).to_string()).into()
}

/// Every property, with null for those that are not set.
pub(crate) fn properties(properties: &Properties) -> Map<String, Json> {
    let named = [
        ("app_id", json!(properties.app_id)),
        ("content_encoding", json!(properties.content_encoding)),
        ("content_type", json!(properties.content_type)),
        ("correlation_id", json!(properties.correlation_id)),
        ("expiration", json!(properties.expiration)),
        ("message_id", json!(properties.message_id)),
        ("priority", json!(properties.priority)),
        ("reply_to", json!(properties.reply_to)),
        ("timestamp", json!(properties.timestamp)),
        ("type", json!(properties.kind)),
        ("user_id", json!(properties.user_id)),
    ];
    named.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

pub(crate) fn table(table: &Table) -> Map<String, Json> {
    table.iter().map(|(name, header)| (name.clone(), value(header))).collect()
}

pub(crate) fn value(header: &Value) -> Json {
    match header {
        Value::Bool(on) => json!(on),
        Value::F32(number) => json!(number),
        Value::F64(number) => json!(number),
        Value::Decimal { scale, digits } => {
            json!(f64::from(*digits) / 10_f64.powi((*scale).into()))
        }
        Value::Text(text) => json!(String::from_utf8_lossy(text)),
        Value::Bytes(bytes) => json!(hex(bytes)),
        Value::Timestamp(seconds) => json!(seconds),
        Value::Array(items) => items.iter().map(value).collect(),
        Value::Table(nested) => table(nested).into(),
        integer_or_null => json!(integer_or_null.as_i64()),
    }
}
