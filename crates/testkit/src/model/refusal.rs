//! The broker's refusals, with RabbitMQ's codes and words.

use std::fmt::{self, Display};

use leveret_core::backend::BackendError;

/// A reply code and its name.
#[derive(Clone, Copy)]
pub(super) struct Code(u16, &'static str);

pub(super) const CONNECTION_FORCED: Code = Code(320, "CONNECTION_FORCED");
pub(super) const ACCESS_REFUSED: Code = Code(403, "ACCESS_REFUSED");
pub(super) const NOT_FOUND: Code = Code(404, "NOT_FOUND");
pub(super) const RESOURCE_LOCKED: Code = Code(405, "RESOURCE_LOCKED");
pub(super) const PRECONDITION_FAILED: Code = Code(406, "PRECONDITION_FAILED");
pub(super) const COMMAND_INVALID: Code = Code(503, "COMMAND_INVALID");
pub(super) const NOT_ALLOWED: Code = Code(530, "NOT_ALLOWED");
pub(super) const NOT_IMPLEMENTED: Code = Code(540, "NOT_IMPLEMENTED");
pub(super) const INTERNAL_ERROR: Code = Code(541, "INTERNAL_ERROR");

impl Code {
    pub(super) fn because(self, reason: impl Display) -> BackendError {
        let mut text = format!("{} - {reason}", self.1);
        // The text travels as a short string.
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        BackendError::from_reply(self.0, &text)
    }
}

/// A queue or an exchange, as RabbitMQ's texts name it.
#[derive(Clone, Copy)]
pub(super) enum Resource<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

impl<'a> Resource<'a> {
    pub(super) fn kind(self) -> &'static str {
        match self {
            Self::Queue(_) => "queue",
            Self::Exchange(_) => "exchange",
        }
    }

    pub(super) fn name(self) -> &'a str {
        match self {
            Self::Exchange("") => "amq.default",
            Self::Queue(name) | Self::Exchange(name) => name,
        }
    }

    pub(super) fn not_found(self) -> BackendError {
        NOT_FOUND.because(format_args!("no {self}"))
    }
}

impl Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '/'", self.kind(), self.name())
    }
}
