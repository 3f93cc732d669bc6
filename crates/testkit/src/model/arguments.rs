//! The arguments of a queue: what they mean, and when RabbitMQ refuses them.

use std::fmt::Display;
use std::time::Duration;

use leveret_core::amqp::{Queue, Table, Value};
use leveret_core::backend::{BackendError, Result};

use super::refusal::{PRECONDITION_FAILED, Resource};
use super::stream::is_stream;
use crate::Version;

/// The arguments that a classic queue knows, in the order in which RabbitMQ compares them.
const CLASSIC: &[&str] = &[
    "x-expires",
    "x-message-ttl",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-overflow",
    "x-queue-mode",
    "x-queue-version",
    "x-single-active-consumer",
    "x-queue-type",
    "x-queue-leader-locator",
];

/// Likewise for a quorum queue.
const QUORUM: &[&str] = &[
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-dead-letter-strategy",
    "x-expires",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-overflow",
    "x-single-active-consumer",
    "x-queue-type",
    "x-quorum-initial-group-size",
    "x-delivery-limit",
    "x-message-ttl",
    "x-queue-leader-locator",
];

/// Ten years in milliseconds, the longest that RabbitMQ lets anything wait.
pub(super) const MAX_TTL: i64 = 315_360_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

/// How a queue behaves.
pub(super) struct Rules {
    pub(super) quorum: bool,
    pub(super) single_active: bool,
    pub(super) message_ttl: Option<Duration>,
    pub(super) expires: Option<Duration>,
    pub(super) ack_timeout: Option<Duration>,
    pub(super) dead_letter_exchange: Option<String>,
    pub(super) dead_letter_key: Option<String>,
    pub(super) max_length: Option<usize>,
    pub(super) max_bytes: Option<usize>,
    pub(super) overflow: Overflow,
    pub(super) max_priority: u8,
    pub(super) delivery_limit: Option<u32>,
}

impl Rules {
    /// Checks the declaration of a queue that does not exist yet.
    pub(super) fn of(queue: &Queue, version: Version) -> Result<Self> {
        let resource = Resource::Queue(&queue.name);
        let quorum = is_quorum(&queue.arguments);
        check_arguments(queue, quorum)?;
        let unfit = [
            ("auto-delete", queue.auto_delete),
            ("exclusive-owner", queue.exclusive),
            ("non-durable", !queue.durable),
        ];
        if let Some((name, _)) = unfit.iter().find(|(_, set)| (quorum || is_stream(queue)) && *set)
        {
            let reason = format_args!("invalid property '{name}' for {resource}");
            return Err(PRECONDITION_FAILED.because(reason));
        }
        let text = |name| queue.arguments.get(name).and_then(Value::as_str);
        let number = |name| queue.arguments.get(name).and_then(Value::as_i64);
        let size = |name| number(name).and_then(|n| usize::try_from(n).ok());
        let time = |name| number(name).and_then(|n| n.try_into().ok()).map(Duration::from_millis);
        let since_4 = version >= Version::V4_2;
        Ok(Self {
            quorum,
            single_active: queue.arguments.get("x-single-active-consumer") == Some(&true.into()),
            message_ttl: time("x-message-ttl"),
            expires: time("x-expires"),
            ack_timeout: time("x-consumer-timeout").filter(|_| since_4),
            dead_letter_exchange: text("x-dead-letter-exchange").map(Into::into),
            dead_letter_key: text("x-dead-letter-routing-key").map(Into::into),
            max_length: size("x-max-length"),
            max_bytes: size("x-max-length-bytes"),
            overflow: match text("x-overflow") {
                Some("reject-publish") => Overflow::Reject,
                Some("reject-publish-dlx") if !quorum => Overflow::RejectAndDeadLetter,
                _ => Overflow::DropHead,
            },
            max_priority: number("x-max-priority").and_then(|n| n.try_into().ok()).unwrap_or(0),
            delivery_limit: match number("x-delivery-limit") {
                // Before 4.0 a negative limit is not "none": every count is above it.
                Some(..0) if !since_4 => Some(0),
                Some(limit) => limit.try_into().ok(),
                None => (quorum && since_4).then_some(20),
            },
        })
    }
}

pub(super) fn is_quorum(arguments: &Table) -> bool {
    arguments.get("x-queue-type").and_then(Value::as_str) == Some("quorum")
}

fn check_arguments(queue: &Queue, quorum: bool) -> Result<()> {
    let resource = Resource::Queue(&queue.name);
    let (known, kind) = if quorum { (QUORUM, "quorum") } else { (CLASSIC, "classic") };
    let name = "x-dead-letter-exchange";
    if let Some(value) = queue.arguments.get(name).filter(|value| value.as_str().is_none()) {
        let reason = format!("invalid type '{}' for arg '{name}' in {resource}", type_name(value));
        return Err(PRECONDITION_FAILED.because(reason));
    }
    for (name, value) in &queue.arguments {
        let problem = if known.contains(&name.as_str()) {
            problem(name, value, &queue.arguments).map(|problem| format!(": {problem}"))
        } else {
            let foreign = CLASSIC.contains(&name.as_str()) || QUORUM.contains(&name.as_str());
            foreign.then(|| format!(" of queue type rabbit_{kind}_queue"))
        };
        if let Some(problem) = problem {
            let reason = format_args!("invalid arg '{name}' for {resource}{problem}");
            return Err(PRECONDITION_FAILED.because(reason));
        }
    }
    Ok(())
}

fn problem(name: &str, value: &Value, all: &Table) -> Option<String> {
    let kind = type_name(value);
    let wrong_type = || Some(format!("{{unacceptable_type,{kind}}}"));
    match name {
        "x-expires" | "x-message-ttl" | "x-max-length" | "x-max-length-bytes"
        | "x-max-priority" => match (name, value.as_i64()) {
            (_, None) => Some(format!("\"expected integer, got {kind}\"")),
            (_, Some(n @ ..0)) => Some(format!("{{value_negative,{n}}}")),
            ("x-expires", Some(0)) => Some("{value_zero,0}".into()),
            ("x-max-priority", Some(n @ 256..)) => Some(format!("{{max_value_exceeded,{n}}}")),
            ("x-expires" | "x-message-ttl", Some(n)) if n > MAX_TTL => {
                Some(format!("{{value_too_large,{n}}}"))
            }
            _ => None,
        },
        "x-dead-letter-routing-key" | "x-overflow" | "x-queue-type" => {
            let Some(text) = value.as_str() else { return wrong_type() };
            match (name, text) {
                ("x-overflow", "drop-head" | "reject-publish" | "reject-publish-dlx")
                | ("x-queue-type", "classic" | "quorum" | "stream") => None,
                ("x-overflow", _) => Some("invalid_overflow".into()),
                ("x-queue-type", _) => Some(format!("\"unsupported queue type '{text}'\"")),
                _ if all.contains_key("x-dead-letter-exchange") => None,
                _ => Some("routing_key_but_no_dlx_defined".into()),
            }
        }
        "x-single-active-consumer" if !matches!(value, Value::Bool(_)) => wrong_type(),
        _ => None,
    }
}

/// Compares a declaration with the queue that exists. An invalid argument is only a mismatch here.
pub(super) fn check_redeclare(current: &Queue, new: &Queue, version: Version) -> Result<()> {
    let resource = Resource::Queue(&current.name);
    check_field(resource, "durable", &new.durable, &current.durable)?;
    check_field(resource, "auto_delete", &new.auto_delete, &current.auto_delete)?;
    // Newer versions write the default type into both sets of arguments.
    let classic = Value::from("classic");
    let names = if is_quorum(&current.arguments) { QUORUM } else { CLASSIC };
    names.iter().try_for_each(|&name| {
        let default = (name == "x-queue-type" && version >= Version::V4_2).then_some(&classic);
        let [new, current] = [new, current].map(|queue| queue.arguments.get(name).or(default));
        check_argument(resource, name, new, current)
    })
}

pub(super) fn check_field<T>(resource: Resource<'_>, name: &str, new: &T, current: &T) -> Result<()>
where
    T: PartialEq + Display,
{
    if new == current {
        return Ok(());
    }
    Err(inequivalent(resource, name, &format!("'{new}'"), &format!("'{current}'")))
}

pub(super) fn check_argument(
    resource: Resource<'_>,
    name: &str,
    new: Option<&Value>,
    current: Option<&Value>,
) -> Result<()> {
    let typed = |value: Option<&Value>| match value {
        Some(value) => format!("the value '{}' of type '{}'", show(value), type_name(value)),
        None => "none".into(),
    };
    match (new, current) {
        (None, None) => Ok(()),
        (Some(new), Some(current)) => check_field(resource, name, &show(new), &show(current)),
        _ => Err(inequivalent(resource, name, &typed(new), &typed(current))),
    }
}

fn inequivalent(resource: Resource<'_>, name: &str, new: &str, current: &str) -> BackendError {
    PRECONDITION_FAILED.because(format_args!(
        "inequivalent arg '{name}' for {resource}: received {new} but current is {current}"
    ))
}

fn show(value: &Value) -> String {
    match (value, value.as_i64()) {
        (_, Some(number)) => number.to_string(),
        (Value::Text(text), _) => String::from_utf8_lossy(text).into(),
        (Value::Bool(flag), _) => flag.to_string(),
        _ => format!("{value:?}"),
    }
}

pub(super) fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "void",
        Value::Bool(_) => "bool",
        Value::I8(_) => "byte",
        Value::U8(_) => "unsignedbyte",
        Value::I16(_) => "short",
        Value::U16(_) => "unsignedshort",
        Value::I32(_) => "signedint",
        Value::U32(_) => "unsignedint",
        Value::I64(_) => "long",
        Value::F32(_) => "float",
        Value::F64(_) => "double",
        Value::Decimal { .. } => "decimal",
        Value::Text(_) => "longstr",
        Value::Bytes(_) => "binary",
        Value::Timestamp(_) => "timestamp",
        Value::Array(_) => "array",
        Value::Table(_) => "table",
    }
}
