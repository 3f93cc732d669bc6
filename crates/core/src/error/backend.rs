//! Errors of a backend, in terms that every client shares.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// What went wrong in a call to the broker. Recovery decides by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The connection could not be made, or has ended.
    Connection,
    /// The channel has ended, for a reason that has no kind of its own.
    Channel,
    /// The broker refused the user, the password or the virtual host.
    Login,
    /// One side did not accept the other's certificate, or the port does not speak TLS.
    Tls,
    /// The user lacks a permission, or the queue has an exclusive consumer (403).
    AccessRefused,
    /// The queue or exchange does not exist (404).
    NotFound,
    /// The queue is exclusive to another connection (405).
    Locked,
    /// A declaration differs from what exists, a tag is unknown, or a limit was passed (406).
    PreconditionFailed,
    /// A mandatory message reached no queue.
    Unroutable,
    /// The broker would not take a message, as when its queue is full.
    Nacked,
    /// The broker did not answer in time.
    TimedOut,
}

impl ErrorKind {
    /// Whether the broker said no, and will again until someone changes something.
    pub(crate) fn is_refusal(self) -> bool {
        use ErrorKind::*;
        matches!(self, Login | Tls | AccessRefused | NotFound | Locked | PreconditionFailed)
    }
}

/// A few words, for people.
impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Connection => "no connection",
            Self::Channel => "channel closed",
            Self::Login => "login refused",
            Self::Tls => "TLS failed",
            Self::AccessRefused => "access refused",
            Self::NotFound => "not found",
            Self::Locked => "locked",
            Self::PreconditionFailed => "precondition failed",
            Self::Unroutable => "unroutable",
            Self::Nacked => "nacked",
            Self::TimedOut => "timed out",
        })
    }
}

/// A failed call to the broker. The client's own error, if any, is its source.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct BackendError {
    kind: ErrorKind,
    text: Arc<str>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl BackendError {
    /// An error whose `text` names the cause by itself.
    pub fn new(kind: ErrorKind, text: impl Into<Arc<str>>) -> Self {
        Self { kind, text: text.into(), source: None }
    }

    /// The error for the broker's `channel.close` or `connection.close` on an open connection.
    pub fn from_reply(code: u16, text: &str) -> Self {
        let kind = match code {
            403 => ErrorKind::AccessRefused,
            404 => ErrorKind::NotFound,
            405 => ErrorKind::Locked,
            406 => ErrorKind::PreconditionFailed,
            320 | 402 | 500.. => ErrorKind::Connection,
            _ => ErrorKind::Channel,
        };
        Self::new(kind, format!("{code} {text}"))
    }

    /// The error for the broker's `connection.close` during the handshake.
    pub fn from_handshake_reply(code: u16, text: &str) -> Self {
        // A full quota of connections shares code 530 with a refused virtual host, but passes.
        let refused = matches!(code, 403 | 530) && !text.contains("connection limit");
        let kind = if refused { ErrorKind::Login } else { ErrorKind::Connection };
        Self::new(kind, format!("{code} {text}"))
    }

    /// The error for a message that the broker returned.
    pub fn unroutable(exchange: &str, key: &str) -> Self {
        let text =
            format!("exchange {exchange:?} routes key {key:?} to no queue; declare or bind one");
        Self::new(ErrorKind::Unroutable, text)
    }

    /// The error for a message that the broker nacked.
    pub fn nacked() -> Self {
        Self::new(ErrorKind::Nacked, "the broker refused a message; its queue may be full")
    }

    /// Keeps the client's own error as the source.
    #[must_use]
    pub fn with_source(mut self, source: impl Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Whether a delivery passed the broker's ack timeout. Only the text says so.
    pub(crate) fn is_ack_timeout(&self) -> bool {
        self.kind == ErrorKind::PreconditionFailed && self.text.contains("timed out")
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}
