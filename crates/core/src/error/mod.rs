//! The errors that users see.

mod backend;

use std::fmt;
use std::time::Duration;

pub use backend::{BackendError, ErrorKind};

/// The result of a call to leveret.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to leveret failed. The text names the cause, and never holds a password.
///
/// Since the text is whole, [`source`](std::error::Error::source) gives nothing, and no report
/// says the cause twice. To act on it, use [`kind`](Self::kind) or a variant's `cause`.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting was refused before anything was sent.
    #[error("invalid setting `{name}`: {problem}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name.
        name: &'static str,
        /// What is wrong, and what to do.
        problem: String,
    },
    /// A config file, a variable or a flag could not be read.
    #[error("{0}")]
    Config(String),
    /// A message was refused before anything was sent.
    #[error("the message cannot be published: {0}")]
    Unpublishable(String),
    /// The broker could not be reached, or refused a request.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Broker {
        /// What was tried.
        action: String,
        /// What came of it.
        cause: BackendError,
    },
    /// A queue to consume does not exist.
    #[error("queue {0:?} does not exist; create it, or have the container declare it")]
    MissingQueue(String),
    /// There is no parking queue to look in.
    #[error(
        "the parking queue {0:?} does not exist; give the queue that is consumed, and name its \
         parking queue if that is not `<queue>.parked`"
    )]
    NoParkingQueue(String),
    /// A queue to consume has an exclusive consumer, or any if we asked to be that.
    #[error("queue {0:?} is in exclusive use; it will be consumed once it is free")]
    QueueInUse(String),
    /// A queue or an exchange exists, and differs from its declaration.
    #[error("{what} exists with other settings: {cause}; change the declaration, or delete it")]
    #[non_exhaustive]
    Mismatch {
        /// What was declared.
        what: String,
        /// The broker's answer, which names the first difference.
        cause: BackendError,
    },
    /// A handler stopped the container, by a fatal failure or under the panic policy.
    #[error("a fatal failure stopped the container: {0}")]
    Fatal(String),
    /// The queue for failed messages could not be declared.
    #[error(
        "cannot declare {queue:?}, the queue for failed messages: {cause}; grant the right to, name an \
         existing queue with `OnFailure::ParkIn`, or choose `OnFailure::Reject` and give the \
         consumed queue a dead-letter exchange"
    )]
    #[non_exhaustive]
    Parking {
        /// The parking or delay queue.
        queue: String,
        /// The broker's answer.
        cause: BackendError,
    },
    /// The container stopped because of a panic outside a handler, as in a custom scaler.
    #[error("the container stopped: {0}")]
    Panicked(String),
    /// The container stopped at its deadline without finishing cleanly.
    #[error(
        "the stop was cut short after {timeout:?} with {abandoned} messages unfinished; the \
         broker will redeliver what it has no ack for"
    )]
    #[non_exhaustive]
    StopTimedOut {
        /// The shutdown timeout.
        timeout: Duration,
        /// How many messages were still being handled.
        abandoned: usize,
    },
}

/// What a panic said.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// The same text, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// What went wrong at the broker, if anything did.
    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Broker { cause, .. }
            | Self::Parking { cause, .. }
            | Self::Mismatch { cause, .. } => Some(cause.kind()),
            Self::MissingQueue(_) | Self::NoParkingQueue(_) => Some(ErrorKind::NotFound),
            Self::QueueInUse(_) => Some(ErrorKind::AccessRefused),
            _ => None,
        }
    }

    /// An [`Error::Setting`], for code that builds on leveret and checks settings of its own.
    pub fn setting(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Setting { name, problem: problem.into() }
    }

    pub(crate) fn broker(action: impl Into<String>, cause: BackendError) -> Self {
        Self::Broker { action: action.into(), cause }
    }
}
