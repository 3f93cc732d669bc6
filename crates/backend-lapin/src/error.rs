//! lapin's errors in the terms of the core.

use lapin::ErrorKind as Lapin;
use leveret_core::backend::transport::connect_error;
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
            BackendError::from_handshake_reply(reply.get_id(), reply.get_message().as_str())
        }
        Lapin::IOError(error) => connect_error(error),
        _ => BackendError::new(ErrorKind::Connection, error.to_string()),
    }
    .with_source(error)
}
