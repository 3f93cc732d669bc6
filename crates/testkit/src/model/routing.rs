//! Which queues a message goes to.

use std::collections::BTreeMap;

use leveret_core::amqp::{Binding, Exchange, Publication, Table, Value};

use super::{Model, QueueId};

pub(super) struct ExchangeState {
    pub(super) declared: Exchange,
    pub(super) bindings: Vec<(Binding, QueueId)>,
}

impl ExchangeState {
    pub(super) fn new(declared: Exchange) -> Self {
        Self { declared, bindings: Vec::new() }
    }

    fn matches(&self, binding: &Binding, message: &Publication) -> bool {
        let mut keys = routing_keys(message).chain(listed_keys(message, "BCC"));
        match self.declared.kind.as_str() {
            "fanout" => true,
            "headers" => headers_match(&binding.arguments, &message.headers),
            "topic" => keys.any(|key| topic_matches(&words(&binding.routing_key), &words(key))),
            _ => keys.any(|key| key == binding.routing_key),
        }
    }
}

pub(super) fn built_in_exchanges() -> BTreeMap<String, ExchangeState> {
    let exchanges = [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
        ("amq.topic", "topic"),
    ];
    exchanges
        .map(|(name, kind)| (name.into(), ExchangeState::new(Exchange::new(name, kind))))
        .into()
}

impl Model {
    /// Each queue once, the oldest first.
    pub(super) fn route(&self, message: &Publication) -> Vec<QueueId> {
        let mut queues = Vec::new();
        let mut name = message.exchange.as_str();
        // Alternate exchanges may form a ring.
        for _ in 0..=self.exchanges.len() {
            if name.is_empty() {
                let keys = routing_keys(message).chain(listed_keys(message, "BCC"));
                queues.extend(keys.filter_map(|key| self.queue_ids.get(key)));
                break;
            }
            let Some(exchange) = self.exchanges.get(name) else { break };
            let bindings = exchange.bindings.iter();
            queues.extend(bindings.filter(|(b, _)| exchange.matches(b, message)).map(|(_, q)| q));
            match exchange.declared.arguments.get("alternate-exchange").and_then(Value::as_str) {
                Some(alternate) if queues.is_empty() => name = alternate,
                _ => break,
            }
        }
        queues.sort_unstable();
        queues.dedup();
        queues
    }
}

/// The keys that a consumer may learn of: the routing key and those in `CC`.
pub(super) fn routing_keys(message: &Publication) -> impl Iterator<Item = &str> {
    [message.routing_key.as_str()].into_iter().chain(listed_keys(message, "CC"))
}

fn listed_keys<'a>(message: &'a Publication, header: &str) -> impl Iterator<Item = &'a str> {
    let keys = match message.headers.get(header) {
        Some(Value::Array(keys)) => keys.as_slice(),
        _ => &[],
    };
    keys.iter().filter_map(Value::as_str)
}

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn topic_matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        ([], []) => true,
        (["#", rest @ ..], _) => (0..=key.len()).any(|skip| topic_matches(rest, &key[skip..])),
        ([wanted, pattern @ ..], [word, key @ ..]) => {
            (*wanted == "*" || wanted == word) && topic_matches(pattern, key)
        }
        _ => false,
    }
}

fn headers_match(wanted: &Table, headers: &Table) -> bool {
    let mode = wanted.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let counts =
        |name: &str| name != "x-match" && (mode.ends_with("-x") || !name.starts_with("x-"));
    let mut results = wanted.iter().filter(|(name, _)| counts(name)).map(|(name, wanted)| {
        headers.get(name).is_some_and(|found| match wanted.as_i64() {
            Some(number) => found.as_i64() == Some(number),
            None => *wanted == Value::Null || wanted == found,
        })
    });
    if mode.starts_with("any") { results.any(|ok| ok) } else { results.all(|ok| ok) }
}
