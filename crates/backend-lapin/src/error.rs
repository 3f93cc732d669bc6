//! lapin's errors in the terms of the core.

use lapin::ErrorKind as Lapin;
use leveret_core::backend::{BackendError, ErrorKind};

/// Classifies an error on an established connection.
pub(crate) fn classify(error: lapin::Error) -> BackendError {
    match error.kind() {
        Lapin::ProtocolError(reply) => {
            BackendError::from_reply(reply.get_id(), reply.get_message().as_str())
        }
        Lapin::ChannelsLimitReached
        | Lapin::InvalidChannel(_)
        | Lapin::InvalidChannelState(..)
        | Lapin::SerialisationError(_) => BackendError::new(ErrorKind::Channel, error.to_string()),
        _ => BackendError::new(ErrorKind::Connection, format!("the connection ended: {error}")),
    }
    .with_source(error)
}

/// Classifies a failure to connect and log in.
pub(crate) fn classify_connect(error: lapin::Error) -> BackendError {
    match error.kind() {
        Lapin::ProtocolError(reply) => {
            let (code, text) = (reply.get_id(), reply.get_message().as_str());
            // A full quota of connections shares code 530 with a refused virtual host, but passes.
            let refused = matches!(code, 403 | 530) && !text.contains("connection limit");
            let kind = if refused { ErrorKind::Login } else { ErrorKind::Connection };
            BackendError::new(kind, format!("{code} {text}"))
        }
        _ => BackendError::new(ErrorKind::Connection, error.to_string()),
    }
    .with_source(error)
}

pub(crate) fn unroutable(exchange: &str, key: &str) -> BackendError {
    let text = format!("exchange {exchange:?} routes key {key:?} to no queue; declare or bind one");
    BackendError::new(ErrorKind::Unroutable, text)
}

pub(crate) fn nacked() -> BackendError {
    BackendError::new(ErrorKind::Nacked, "the broker refused a message; its queue may be full")
}
