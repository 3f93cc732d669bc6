//! Reads what a delayed or replayed copy says of its earlier life.

use super::headers::{EXCHANGE, QUEUE, RETRY, ROUTING_KEY};
use crate::amqp::Value;
use crate::backend::Delivery;

/// What a copy that is back in its own queue remembers.
pub(super) struct Past {
    pub(super) exchange: String,
    pub(super) routing_key: String,
    /// Attempts so far. They count only if it comes straight from a delay queue.
    pub(super) attempts: u32,
}

pub(super) fn past(delivery: &dyn Delivery, queue: &str) -> Option<Past> {
    let text = |name| Some(delivery.header(name)?.as_str()?.to_owned());
    if text(QUEUE)? != queue || !delivery.exchange().is_empty() {
        return None;
    }
    let attempts =
        delivery.header(RETRY).filter(|_| last_left_delay(delivery.header("x-death"), queue));
    let attempts = attempts.and_then(|count| u32::try_from(count.as_i64()?).ok());
    Some(Past {
        exchange: text(EXCHANGE)?,
        routing_key: text(ROUTING_KEY)?,
        attempts: attempts.unwrap_or(0).min(u32::MAX / 2),
    })
}

/// Whether `x-death` says that the message comes straight from a delay queue of `queue`.
pub(crate) fn last_left_delay(deaths: Option<Value>, queue: &str) -> bool {
    let Some(Value::Array(deaths)) = deaths else { return false };
    let Some(Value::Table(last)) = deaths.first() else { return false };
    let rest = last.get("queue").and_then(Value::as_str).and_then(|from| from.strip_prefix(queue));
    rest.is_some_and(|rest| rest.starts_with(".retry."))
}
