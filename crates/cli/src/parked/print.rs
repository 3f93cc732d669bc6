//! Parked messages for people and for scripts. All that a producer wrote is made safe first.

use std::io::{self, Write};

use indicatif::HumanCount;
use leveret::parked::{ParkedMessage, Reason, Reasons, headers};
use serde_json::{Value as Json, json};

use crate::json;
use crate::terminal::{block, line};

/// How many characters of a reason go in the list, and how many bytes of a body are shown.
const REASON: usize = 160;
const BODY: usize = 4096;

pub(super) fn count(count: u64) -> String {
    format!("{} parked message{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(super) fn reasons(out: &mut impl Write, reasons: &Reasons, queue: &str) -> io::Result<()> {
    writeln!(out, "{} of {}", count(reasons.total()), line(queue))?;
    if reasons.total() > 0 {
        writeln!(out, "\n{:>9}  {:<20}  REASON", "COUNT", "LATEST")?;
    }
    let mut row = |count, latest: &str, reason: &str| {
        writeln!(out, "{:>9}  {latest:<20}  {reason}", HumanCount(count).to_string())
    };
    for group in reasons.groups() {
        row(group.count, json::time(group.last).as_str().unwrap_or("-"), &summary(&group.text))?;
    }
    match reasons.others() {
        0 => Ok(()),
        others => row(others, "-", "(other reasons)"),
    }
}

/// Both ends of a long reason, since a stack trace has its point at one of them.
fn summary(reason: &str) -> String {
    let text: Vec<char> =
        line(&reason.split_whitespace().collect::<Vec<_>>().join(" ")).chars().collect();
    match text.len() {
        0 => "(no reason)".into(),
        1..=REASON => text.iter().collect(),
        length => {
            text[..REASON / 2].iter().chain(&['…']).chain(&text[length - REASON / 2..]).collect()
        }
    }
}

pub(super) fn reasons_as_json(reasons: &Reasons) -> Json {
    let group = |group: &Reason| {
        let (first, last) = (json::time(group.first), json::time(group.last));
        json!({ "reason": group.text, "count": group.count, "first": first, "last": last })
    };
    let groups: Json = reasons.groups().into_iter().map(group).collect();
    json!({ "total": reasons.total(), "reasons": groups, "others": reasons.others() })
}

pub(super) fn message(out: &mut impl Write, parked: &ParkedMessage) -> io::Result<()> {
    let message = parked.message();
    let mut field = |name: &str, value: &Json| match value {
        Json::Null => Ok(()),
        _ => {
            // Indented, so that no line of a value can pass for a field.
            let value = block(&json::bare(value)).replace('\n', &format!("\n{:18}", ""));
            writeln!(out, "{name:<18}{value}")
        }
    };
    field("parked_at", &json::time(parked.parked_at()))?;
    field("reason", &parked.reason().into())?;
    field("attempts", &parked.attempts().into())?;
    field("exchange", &Some(message.exchange()).filter(|name| !name.is_empty()).into())?;
    field("routing_key", &message.routing_key().into())?;
    for (name, value) in &json::properties(&message.properties()) {
        field(name, value)?;
    }
    for (name, value) in json::table(&message.headers()).iter().filter(|(name, _)| !is_note(name)) {
        field("header", &format!("{name} = {}", json::bare(value)).into())?;
    }
    let body = message.body();
    let (mut text, shown) = match str::from_utf8(body) {
        Ok(text) => {
            let end = text.floor_char_boundary(BODY);
            (text[..end].to_owned(), end)
        }
        Err(_) => {
            let end = body.len().min(64);
            (format!("(hex) {}", json::hex(&body[..end])), end)
        }
    };
    if shown < body.len() {
        text += &format!("… ({} bytes; --json gives them all)", HumanCount(body.len() as u64));
    }
    field("body", &text.into())?;
    writeln!(out)
}

/// Whether a header says what the fields above it already do, counts our own reads, or is one of
/// the broker's summaries of `x-death`.
fn is_note(name: &str) -> bool {
    use headers::{ATTEMPTS, EXCHANGE, PARKED_AT, QUEUE, REASON, ROUTING_KEY};
    [REASON, ATTEMPTS, PARKED_AT, QUEUE, EXCHANGE, ROUTING_KEY].contains(&name)
        || matches!(name, "x-delivery-count" | "x-acquired-count")
        || name.starts_with("x-first-death-")
        || name.starts_with("x-last-death-")
}

pub(super) fn message_as_json(parked: &ParkedMessage) -> Json {
    let message = parked.message();
    let (key, body) = match str::from_utf8(message.body()) {
        Ok(text) => ("body", text.into()),
        Err(_) => ("body_hex", json::hex(message.body())),
    };
    json!({
        "parked_at": json::time(parked.parked_at()),
        "reason": parked.reason(),
        "attempts": parked.attempts(),
        "queue": message.queue(),
        "exchange": message.exchange(),
        "routing_key": message.routing_key(),
        "properties": json::properties(&message.properties()),
        "headers": json::table(&message.headers()),
        key: body,
    })
}
