//! The broker's response codes, as errors.

use leveret_core::backend::{BackendError, ErrorKind, Result};

use crate::cursor::Cursor;

pub(super) const OK: u16 = 0x01;
pub(super) const NO_STREAM: u16 = 0x02;
pub(super) const NOT_AVAILABLE: u16 = 0x06;
pub(super) const NO_OFFSET: u16 = 0x13;

pub(super) fn check(code: u16) -> Result<()> {
    if code == OK { Ok(()) } else { Err(refusal(code)) }
}

pub(super) fn refusal(code: u16) -> BackendError {
    let (kind, text) = match code {
        NO_STREAM => (ErrorKind::NotFound, "there is no stream of that name"),
        NOT_AVAILABLE => (ErrorKind::Channel, "the stream has no leader at present"),
        0x07 => (ErrorKind::Login, "the broker does not offer this way to log in"),
        0x08..=0x0a => (ErrorKind::Login, "the broker refused the user or the password"),
        0x0b => (ErrorKind::Login, "the user may log in only from the broker's own host"),
        0x0c => (ErrorKind::Login, "the broker refused the virtual host"),
        0x10 => (ErrorKind::AccessRefused, "the user has no right to read the stream"),
        0x11 => (ErrorKind::PreconditionFailed, "the broker refused the properties"),
        _ => (ErrorKind::Channel, "the broker refused the request"),
    };
    BackendError::new(kind, format!("{text} (code {code})"))
}

/// The error for the fields of the broker's close frame.
pub(super) fn closed(mut fields: Cursor<'_>) -> Result<BackendError> {
    let (_correlation, code, reason) = (fields.u32()?, fields.u16()?, fields.text()?);
    let text = format!("the broker closed the stream connection: {reason} (code {code})");
    Ok(BackendError::new(ErrorKind::Connection, text))
}
