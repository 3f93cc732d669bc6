//! What a handler says of a message.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Reply;

type BoxError = Box<dyn Error + Send + Sync>;

/// What should become of a message. Most handlers return `()` or a `Result` instead.
#[derive(Clone, Debug)]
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
    /// It is done once this reply is published.
    Reply(Reply),
    /// One outcome for each item of a batch, in their order.
    Each(Vec<Outcome>),
}

impl Outcome {
    /// Whether the attempt's work should stand: for a batch, that of any item.
    pub fn is_success(&self) -> bool {
        match self {
            Self::Ack | Self::Reply(_) => true,
            Self::Each(outcomes) => outcomes.iter().any(Self::is_success),
            Self::Requeue | Self::Reject | Self::Failed(_) => false,
        }
    }

    /// The failure, if nothing else came of the attempt. Of a batch's, one that may pass.
    pub(crate) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            Self::Each(each) => {
                let failures: Option<Vec<_>> = each.iter().map(Self::failure).collect();
                failures?.into_iter().min_by_key(|failure| failure.kind == FailureKind::Permanent)
            }
            _ => None,
        }
    }

    /// What this says of each of `count` messages.
    pub(crate) fn for_each_of(self, count: usize) -> impl Iterator<Item = Self> {
        let (each, all) = match self {
            Self::Each(each) if each.len() == count => (each, None),
            Self::Each(each) => {
                let text = format!("the handler gave {} verdicts for {count} items", each.len());
                (Vec::new(), Some(Self::Failed(text.into())))
            }
            all => (Vec::new(), Some(all)),
        };
        let all = all.map(|mut all| {
            if let Self::Failed(failure) = &mut all {
                failure.is_shared = count > 1;
            }
            std::iter::repeat_n(all, count)
        });
        each.into_iter().chain(all.into_iter().flatten())
    }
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
#[derive(Clone)]
pub struct Failure {
    kind: FailureKind,
    error: Arc<dyn Error + Send + Sync>,
    wait: Option<Duration>,
    /// It is that of a whole batch, so any one item may be innocent.
    pub(crate) is_shared: bool,
}

/// How a [`Failure`] is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// The container cannot go on: it stops, and the message goes back to its queue.
    Fatal,
}

impl FailureKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Transient => "transient",
            Self::Permanent => "permanent",
            Self::Overloaded => "overloaded",
            Self::Panicked => "panicked",
            Self::TimedOut => "timed_out",
            Self::Fatal => "fatal",
        }
    }
}

/// The same word as in the metrics' `error.type`.
impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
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

    /// A failure that stops the container.
    pub fn fatal(error: impl Into<BoxError>) -> Self {
        Self::from(error).with_kind(FailureKind::Fatal)
    }

    /// Asks for the next attempt, if one is left, after this long.
    ///
    /// A wait above the longest back-off is held by the broker, rounded up by a third at most,
    /// unless the container orders by key, or the queue is temporary or a stream. There, a wait
    /// that would pass the `delivery_timeout` ends the attempts.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }

    pub(crate) fn wait(&self) -> Option<Duration> {
        self.wait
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
        let text = crate::error::panic_text(payload);
        Self::from(format!("the handler panicked: {text}")).with_kind(FailureKind::Panicked)
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self {
            kind: FailureKind::Transient,
            error: error.into().into(),
            wait: None,
            is_shared: false,
        }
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
    note = "return `()`, an `Outcome`, a `Reply`, `Json<T>`, or a `Result` of one whose error is `Send + Sync`"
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

/// `None` acks without a reply.
impl<T: IntoOutcome> IntoOutcome for Option<T> {
    fn into_outcome(self) -> Outcome {
        self.map_or(Outcome::Ack, T::into_outcome)
    }
}

/// One for each item of a batch.
impl<T: IntoOutcome> IntoOutcome for Vec<T> {
    fn into_outcome(self) -> Outcome {
        Outcome::Each(self.into_iter().map(T::into_outcome).collect())
    }
}
