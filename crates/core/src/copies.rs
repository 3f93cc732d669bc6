//! The stored format of parked and delayed messages, and of the queues that hold them.
//!
//! Users keep these across releases, so a change here needs a migration. `docs/reliability.md`
//! describes the format.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Message;
use crate::amqp::{COUNTERS, MAX_NAME, Publication, Queue, Value};
use crate::message::headers::{
    ATTEMPTS, BCC, CC, DEATH, EXCHANGE, EXPIRATION, PARKED_AT, QUEUE, REASON, RETRY, ROUTING_KEY,
    STREAM, TRANSIENT, USER_ID,
};
use crate::message::last_left_delay;

/// Room in the frame for the headers that the broker adds to a parked and to a delayed copy.
const PARKED_SPARE: usize = 64;
const DELAYED_SPARE: usize = 2048;

pub(crate) fn default_parking_name(queue: &str) -> String {
    format!("{queue}.parked")
}

fn delay_name(queue: &str, delay: Duration) -> String {
    format!("{queue}.retry.{}ms", delay.as_millis())
}

/// The queues that the failures of `queue` go to.
pub(crate) fn queues(queue: &str, parking: Option<String>, delays: &[Duration]) -> Vec<Queue> {
    let delays = delays.iter().map(|delay| delay_queue(queue, *delay));
    parking.map(|name| parking_queue(&name)).into_iter().chain(delays).collect()
}

pub(crate) fn parking_queue(name: &str) -> Queue {
    Queue::quorum(name)
        // Before RabbitMQ 4.0, -1 does not mean "no limit". This does in effect, on any version.
        .argument("x-delivery-limit", i32::MAX)
        // A policy that limits its length must not drop what it holds, unless it says so.
        .argument("x-overflow", "reject-publish")
}

/// One queue for each delay, since messages expire only at the head.
pub(crate) fn delay_queue(queue: &str, delay: Duration) -> Queue {
    Queue::quorum(delay_name(queue, delay))
        .argument("x-message-ttl", i64::try_from(delay.as_millis()).unwrap_or(i64::MAX))
        .argument("x-dead-letter-exchange", "")
        .argument("x-dead-letter-routing-key", queue)
        // Without these two, the way back may lose messages.
        .argument("x-dead-letter-strategy", "at-least-once")
        .argument("x-overflow", "reject-publish")
}

/// Holds an empty message for each run of one suspect that has begun and not ended.
pub(crate) fn trial_queue(message: &Message) -> Queue {
    let (queue, suffix) = (message.queue(), format!(".trial.{:016x}", message.fingerprint()));
    Queue::durable(format!(
        "{}{suffix}",
        &queue[..queue.floor_char_boundary(MAX_NAME - suffix.len())]
    ))
    .argument("x-queue-type", "classic")
    .argument("x-expires", 24 * 3600 * 1000)
}

pub(crate) fn parked(
    message: &Message,
    parking: &str,
    reason: &str,
    is_stream: bool,
) -> Publication {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let attempts = i64::from(message.attempt()).into();
    let own = [(PARKED_AT, Value::Timestamp(now)), (ATTEMPTS, attempts)];
    let own = own.into_iter().chain(is_stream.then_some((STREAM, true.into())));
    copy(message, parking, reason, own, PARKED_SPARE)
}

/// Whether a delayed copy can be sent, with the notes without which it would be retried for ever.
pub(crate) fn can_delay(message: &Message, delay: Duration) -> bool {
    let copy = delayed(message, delay, "");
    copy.headers.contains_key(EXCHANGE) && copy.check().is_ok()
}

pub(crate) fn delayed(message: &Message, delay: Duration, reason: &str) -> Publication {
    let own = [(RETRY, i64::from(message.attempt()).into())];
    let mut copy = copy(message, &delay_name(message.queue(), delay), reason, own, DELAYED_SPARE);
    // RabbitMQ 3 drops a message that expires into a queue that it has expired from before.
    if let Some(deaths) = copy.headers.remove("x-death").filter(|_| !was_delayed(message)) {
        copy.headers.insert(DEATH.into(), deaths);
    }
    copy
}

/// A copy that is persistent, cannot expire, goes nowhere else, and keeps all that the producer set.
fn copy(
    message: &Message,
    to: &str,
    reason: &str,
    own: impl IntoIterator<Item = (&'static str, Value)>,
    spare: usize,
) -> Publication {
    let mut copy = message.as_received().to_publication();
    (copy.exchange, copy.routing_key) = (String::new(), to.into());
    for stale in COUNTERS.into_iter().chain([RETRY, ATTEMPTS, PARKED_AT, STREAM]) {
        copy.headers.remove(stale);
    }
    copy.mend();
    let properties = &mut copy.properties;
    let was_transient = !std::mem::replace(&mut properties.persistent, true);
    // In the order in which they give way, should the producer have filled the frame.
    let notes: Vec<_> = [
        (REASON, Some(reason.into())),
        (EXCHANGE, Some(message.exchange().into())),
        (ROUTING_KEY, Some(message.routing_key().into())),
        (QUEUE, Some(message.queue().into())),
    ]
    .into_iter()
    .chain(own.into_iter().map(|(name, value)| (name, Some(value))))
    .chain([
        (TRANSIENT, was_transient.then_some(true.into())),
        (EXPIRATION, properties.expiration.take().map(Value::from)),
        // The broker refuses another user's id, and would route on the other two.
        (USER_ID, properties.user_id.take().map(Value::from)),
        (CC, copy.headers.remove("CC")),
        (BCC, copy.headers.remove("BCC")),
    ])
    .filter_map(|(name, value)| Some((name, value?)))
    .collect();
    let names: Vec<_> = notes.iter().map(|(name, _)| *name).collect();
    copy.headers.extend(notes.into_iter().map(|(name, value)| (name.into(), value)));
    for name in names {
        if copy.overflow(spare) == 0 {
            break;
        }
        copy.headers.remove(name);
    }
    copy
}

fn was_delayed(message: &Message) -> bool {
    last_left_delay(message.as_received().header("x-death"), message.queue())
}
