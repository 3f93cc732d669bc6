//! Metrics and spans. `docs/observability.md` lists them.

#[cfg(feature = "metrics")]
mod meters;
#[cfg(not(feature = "metrics"))]
#[path = "no_meters.rs"]
mod meters;
#[cfg(feature = "opentelemetry")]
pub(crate) mod propagation;
mod status;

use std::time::Duration;

pub(crate) use meters::{QueueMeters, count_outcome, count_reconnect, set_gauges};
pub use status::Status;
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use crate::{FailureKind, Message};

/// One message's part in an attempt.
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) struct Attempt<'a> {
    pub(crate) message: &'a Message,
    /// More than 1 if the same holds for those that follow it in a stream.
    pub(crate) count: usize,
    /// A small number that stands for its queue.
    pub(crate) lane: usize,
    /// Its arrival in this process, and the start of the handler.
    pub(crate) wait: (&'a Instant, &'a Instant),
    pub(crate) time: Duration,
    pub(crate) failure: Option<FailureKind>,
}

/// The span of one attempt, with the fields of OpenTelemetry's messaging conventions.
#[inline]
pub(crate) fn span(messages: &[Message]) -> Span {
    let is_wanted = Level::INFO <= tracing::level_filters::STATIC_MAX_LEVEL
        && Level::INFO <= LevelFilter::current();
    if is_wanted { new_span(messages) } else { Span::none() }
}

fn new_span(messages: &[Message]) -> Span {
    let message = &messages[0];
    let span = tracing::info_span!(
        "process",
        otel.name = format_args!("process {}", message.queue().escape_debug()),
        otel.kind = "consumer",
        messaging.system = "rabbitmq",
        messaging.destination.name = message.queue(),
        messaging.rabbitmq.destination.routing_key = message.routing_key(),
        messaging.batch.message_count = (messages.len() > 1).then_some(messages.len()),
        attempt = message.attempt(),
    );
    #[cfg(feature = "opentelemetry")]
    propagation::adopt(&span, messages);
    span
}
