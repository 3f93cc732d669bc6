//! W3C trace context in the `traceparent` and `tracestate` headers.
//!
//! The format is fixed and the API crate parses its parts, so this needs neither the SDK nor a
//! global propagator that the application might forget to set.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::amqp::Publication;
use crate::{Message, Outcome};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";

/// Makes `span` a child of its message's producer, or links it to those of a batch.
pub(super) fn adopt(span: &Span, messages: &[Message]) {
    match messages {
        _ if span.is_disabled() => {}
        [message] => {
            if let Some(producer) = read(message) {
                span.set_parent(Context::new().with_remote_span_context(producer)).ok();
            }
        }
        batch => batch.iter().filter_map(read).for_each(|producer| span.add_link(producer)),
    }
}

/// Makes `span` the parent of whoever consumes the attempt's replies and other output.
pub(crate) fn pass_on_all(span: &Span, outcome: &mut Outcome, output: &mut [Publication]) {
    let outcomes = match outcome {
        Outcome::Each(each) => each,
        one => std::slice::from_mut(one),
    };
    let replies = outcomes.iter_mut().filter_map(|outcome| match outcome {
        Outcome::Reply(reply) => Some(&mut *reply.0),
        _ => None,
    });
    replies.chain(output).for_each(|message| pass_on(span, message));
}

fn pass_on(span: &Span, message: &mut Publication) {
    let context = span.context();
    let ours = context.span().span_context().clone();
    if ours.is_valid() && !message.headers.contains_key(PARENT) {
        let parent =
            format!("00-{}-{}-{:02x}", ours.trace_id(), ours.span_id(), ours.trace_flags());
        let state = Some(ours.trace_state().header()).filter(|state| !state.is_empty());
        message.headers.insert(PARENT.into(), parent.into());
        message.headers.extend(state.map(|state| (STATE.into(), state.into())));
    }
}

fn read(message: &Message) -> Option<SpanContext> {
    let parent = message.header(PARENT)?;
    let mut parts = parent.as_str()?.trim().split('-');
    let mut part = |length| parts.next().filter(|part| part.len() == length);
    part(2).filter(|version| *version != "ff")?;
    let (trace, span) = (TraceId::from_hex(part(32)?).ok()?, SpanId::from_hex(part(16)?).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(part(2)?, 16).ok()?) & TraceFlags::SAMPLED;
    let state = message.header(STATE).and_then(|state| state.as_str()?.parse().ok());
    Some(SpanContext::new(trace, span, flags, true, state.unwrap_or_default()))
        .filter(SpanContext::is_valid)
}
