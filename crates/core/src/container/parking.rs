//! Parking: a message leaves its queue only once a copy is confirmed and routed.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::sleep;

use super::crew::Crew;
use super::health::Witness;
use super::{Event, HealthState};
use crate::amqp::{Publication, Value};
use crate::backend::ErrorKind;
use crate::consumer::Job;
use crate::policy::backoff;
use crate::{Failure, Message};

const MAX_REASON: usize = 4096;

/// The failure as text that fits in a header and a log line.
pub(super) fn reason(failure: &Failure) -> String {
    let mut text = failure.to_string();
    if text.len() > MAX_REASON {
        text.truncate(text.floor_char_boundary(MAX_REASON - '…'.len_utf8()));
        text.push('…');
    }
    text
}

/// Holds the message until its copy is safe, or the crew halts.
pub(super) async fn park(crew: Arc<Crew>, job: Job, parking: String, reason: String) {
    let engine = &crew.engine;
    let queue = job.message.queue();
    let copy = [copy(&job.message, &parking, &reason)];
    let mut pauses = backoff::recovery();
    let mut was_blocked = false;
    let parked = loop {
        let Err(error) = engine.broker.publish_all(&copy).await else { break true };
        if error.kind() == Some(ErrorKind::Unroutable) {
            engine.topology.declare_parking(&parking).await.ok();
        }
        let cause = format!("a failed message is held, since it cannot be parked: {error}");
        if !std::mem::replace(&mut was_blocked, true) {
            tracing::error!(container = engine.name, ?queue, ?cause);
        }
        engine.board.report(Witness::Copies, Some(queue), Some(HealthState::Blocked), Some(&cause));
        if !crew.wait(&job, sleep(pauses.next().unwrap_or_default())).await {
            break false;
        }
    };
    if was_blocked {
        engine.board.report(Witness::Copies, Some(queue), None, None);
    }
    if parked {
        engine.emit(Event::Parked { queue: queue.into(), reason });
        job.ack.ack();
    } else {
        crew.put_back(job);
    }
}

/// A copy that is persistent, cannot expire, goes nowhere else, and keeps all that the producer set.
fn copy(message: &Message, parking: &str, reason: &str) -> Publication {
    let mut copy = message.to_publication();
    (copy.exchange, copy.routing_key) = (String::new(), parking.into());
    copy.headers.remove("x-delivery-count");
    let properties = &mut copy.properties;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let was_transient = !std::mem::replace(&mut properties.persistent, true);
    // In the order in which they give way, should the producer have filled the frame.
    let notes = [
        ("x-exception-message", Some(reason.into())),
        ("x-leveret-parked-at", Some(Value::Timestamp(now.as_secs()))),
        ("x-leveret-attempts", Some(i64::from(message.attempt()).into())),
        ("x-original-exchange", Some(message.exchange().into())),
        ("x-original-routingKey", Some(message.routing_key().into())),
        ("x-leveret-queue", Some(message.queue().into())),
        ("x-leveret-transient", was_transient.then_some(true.into())),
        ("x-leveret-expiration", properties.expiration.take().map(Value::from)),
        // The broker refuses another user's id, and would route on these two.
        ("x-leveret-user-id", properties.user_id.take().map(Value::from)),
        ("x-leveret-cc", copy.headers.remove("CC")),
        ("x-leveret-bcc", copy.headers.remove("BCC")),
    ];
    let names = notes.each_ref().map(|(name, _)| *name);
    copy.headers.extend(notes.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    for name in names {
        if copy.overflow() == 0 {
            break;
        }
        copy.headers.remove(name);
    }
    copy
}
