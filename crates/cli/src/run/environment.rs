//! What a command is told of its message, apart from the body.

use std::process::Command;

use leveret::Message;
use serde_json::{Value as Json, json};

use crate::json;

/// A process cannot start with too large an environment, so a larger value is left out.
const MAX_VALUE: usize = 32 * 1024;
const MAX_HEADER_VARIABLES: usize = 256;
const HEADER: &str = "LEVERET_HEADER_";

pub(super) fn describe(command: &mut Command, message: &Message, listener: &str) {
    // What this process inherited must not pass for part of the message.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(HEADER.as_bytes()) {
            command.env_remove(name);
        }
    }
    let headers = json::table(&message.headers());
    let mut set = |prefix: &str, name: &str, value: &Json| {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        let name: String = prefix.chars().chain(name.chars().map(plain)).collect();
        match json::bare(value) {
            _ if value.is_null() => command.env_remove(name),
            text if text.len() > MAX_VALUE => {
                tracing::warn!(name, bytes = text.len(), "leaving out a variable of over 32 KiB");
                command.env_remove(name)
            }
            text => command.env(name, text.replace('\0', "\u{fffd}")),
        };
    };
    if headers.len() > MAX_HEADER_VARIABLES {
        tracing::warn!(headers = headers.len(), "only the first 256 headers get a variable each");
    }
    for (name, value) in headers.iter().take(MAX_HEADER_VARIABLES) {
        set(HEADER, name, value);
    }
    for (name, value) in &json::properties(&message.properties()) {
        set("LEVERET_", name, value);
    }
    for (name, value) in [
        ("listener", json!(listener)),
        ("queue", json!(message.queue())),
        ("exchange", json!(message.exchange())),
        ("routing_key", json!(message.routing_key())),
        ("attempt", json!(message.attempt())),
        ("redelivered", json!(message.redelivered())),
        ("headers", headers.into()),
    ] {
        set("LEVERET_", name, &value);
    }
}
