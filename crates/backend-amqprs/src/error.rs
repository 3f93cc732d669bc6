//! Errors in the terms of the core. amqprs's own are text, and reply codes reach only callbacks.

use amqprs::error::Error;
use leveret_core::backend::{BackendError, ErrorKind};

/// Classifies a failure to connect and log in.
pub(crate) fn classify_connect(error: Error) -> BackendError {
    match &error {
        Error::NetworkError(text) if is_hang_up(text) => {
            BackendError::new(ErrorKind::Connection, "the broker hung up during the handshake")
        }
        Error::ConnectionOpenError(text) => match close_reply(text) {
            Some((code, reply)) => BackendError::from_handshake_reply(code, reply),
            None => BackendError::new(ErrorKind::Connection, text.as_str()),
        },
        _ => BackendError::new(ErrorKind::Connection, error.to_string()),
    }
    .with_source(error)
}

fn is_hang_up(text: &str) -> bool {
    text == "peer shutdown" || text.contains("reset by peer")
}

/// The broker's code and text, from the `Debug` form of a `connection.close`.
fn close_reply(frame: &str) -> Option<(u16, &str)> {
    let (code, fields) = frame.split_once("reply_code: ")?.1.split_once(',')?;
    Some((code.parse().ok()?, fields.split_once('"')?.1.rsplit_once('"')?.0))
}

pub(crate) fn connection_lost() -> BackendError {
    let text = "the connection ended: its socket closed, or heartbeats stopped";
    BackendError::new(ErrorKind::Connection, text)
}

pub(crate) fn channel_ended() -> BackendError {
    BackendError::new(ErrorKind::Channel, "the channel has ended")
}
