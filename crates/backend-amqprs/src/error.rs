//! Errors in the terms of the core. amqprs's own are text, and reply codes reach only callbacks.

use amqprs::error::Error;
use leveret_core::backend::{BackendError, ErrorKind};

/// Classifies a failure to connect and log in.
pub(crate) fn classify_connect(error: Error) -> BackendError {
    match &error {
        Error::NetworkError(text) if is_hang_up(text) => BackendError::new(
            ErrorKind::Connection,
            "the broker hung up during the handshake, so it may have refused the login; \
             check the user and the password",
        ),
        Error::ConnectionOpenError(text) => match not_allowed(text) {
            // A full quota of connections shares code 530 with a refused virtual host, but passes.
            Some(reply) if !reply.contains("connection limit") => {
                BackendError::new(ErrorKind::Login, format!("530 {reply}"))
            }
            _ => BackendError::new(ErrorKind::Connection, text.as_str()),
        },
        _ => BackendError::new(ErrorKind::Connection, error.to_string()),
    }
    .with_source(error)
}

fn is_hang_up(text: &str) -> bool {
    text == "peer shutdown" || text.contains("reset by peer")
}

/// The broker's text, from the `Debug` form of a `connection.close` with code 530.
fn not_allowed(frame: &str) -> Option<&str> {
    let (_, fields) = frame.split_once("reply_code: 530")?;
    Some(fields.split_once('"')?.1.rsplit_once('"')?.0)
}

pub(crate) fn connection_lost() -> BackendError {
    BackendError::new(
        ErrorKind::Connection,
        "the connection ended: its socket closed, heartbeats stopped, or a message held text \
         that is not UTF-8",
    )
}

pub(crate) fn channel_ended() -> BackendError {
    BackendError::new(ErrorKind::Channel, "the channel has ended")
}

pub(crate) fn unroutable(exchange: &str, key: &str) -> BackendError {
    let text = format!("exchange {exchange:?} routes key {key:?} to no queue; declare or bind one");
    BackendError::new(ErrorKind::Unroutable, text)
}

pub(crate) fn nacked() -> BackendError {
    BackendError::new(ErrorKind::Nacked, "the broker refused a message; its queue may be full")
}
