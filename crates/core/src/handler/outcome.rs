//! What a handler says of a message.

use std::error::Error;
use std::fmt;

type BoxError = Box<dyn Error + Send + Sync>;

/// What should become of a message. Most handlers return `()` or a `Result` instead.
#[derive(Debug)]
#[non_exhaustive]
#[must_use]
pub enum Outcome {
    /// It is done.
    Ack,
    /// Put it back in its queue at once, with no retry policy. See [`Ack::requeue`](crate::Ack::requeue).
    Requeue,
    /// Have the broker dead-letter it, or drop it if its queue has no dead-letter exchange.
    Reject,
    /// The attempt failed: the retry and failure policies decide.
    Failed(Failure),
}

/// A failed attempt. Any error converts into one, so `?` works in a handler that returns
/// `Result<_, Failure>`.
///
/// ```
/// use leveret_core::{Failure, Message};
///
/// async fn count(message: Message) -> Result<(), Failure> {
///     let text = str::from_utf8(message.body()).map_err(Failure::permanent)?; // no retries
///     std::fs::write("count.txt", text)?; // retried
///     Ok(())
/// }
/// ```
pub struct Failure {
    kind: FailureKind,
    error: BoxError,
}

/// How a [`Failure`] is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// Another attempt may succeed.
    Transient,
    /// No attempt can succeed: retries are skipped, and the circuit breaker does not count it.
    Permanent,
    /// The downstream has too much to do: retried, and the scaler cuts the concurrency at once.
    Overloaded,
    /// The handler panicked: retried.
    Panicked,
    /// The handler passed its timeout: treated as overloaded.
    TimedOut,
}

impl Failure {
    /// A failure that no retry can mend.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self::from(error).with_kind(FailureKind::Permanent)
    }

    /// A failure that says that the downstream needs less concurrency, such as an HTTP 429.
    pub fn overloaded(error: impl Into<BoxError>) -> Self {
        Self::from(error).with_kind(FailureKind::Overloaded)
    }

    /// The same error, treated another way.
    #[must_use]
    pub fn with_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    /// How it is treated.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The error itself, which can be downcast.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.error
    }

    pub(crate) fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::from(format!("the handler panicked: {text}")).with_kind(FailureKind::Panicked)
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { kind: FailureKind::Transient, error: error.into() }
    }
}

/// The error and its causes, on one line.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.error.to_string();
        for cause in std::iter::successors(self.error.source(), |cause| (*cause).source()).take(32)
        {
            // Many errors already quote their source.
            let cause = cause.to_string();
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failure").field(&self.kind).field(&self.error).finish()
    }
}

/// `Ok(())` for the end of a closure that uses `?`, whose error type Rust could not infer.
///
/// ```
/// # use leveret_core::Message;
/// # let _ =
/// |message: Message| async move {
///     println!("{}", str::from_utf8(message.body())?);
///     leveret_core::ok()
/// }
/// # ;
/// ```
pub fn ok() -> Result<(), Failure> {
    Ok(())
}

/// What a handler may return.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    note = "return `()`, an `Outcome`, or a `Result` of either whose error is `Send + Sync`"
)]
pub trait IntoOutcome {
    /// Says what should become of the message.
    fn into_outcome(self) -> Outcome;
}

impl IntoOutcome for Outcome {
    fn into_outcome(self) -> Outcome {
        self
    }
}

impl IntoOutcome for () {
    fn into_outcome(self) -> Outcome {
        Outcome::Ack
    }
}

impl<T: IntoOutcome, E: Into<Failure>> IntoOutcome for Result<T, E> {
    fn into_outcome(self) -> Outcome {
        self.map_or_else(|error| Outcome::Failed(error.into()), T::into_outcome)
    }
}
