//! Handlers: async functions whose arguments are [extractors](Extract).

mod extract;
mod outcome;

use std::sync::Arc;

pub(crate) use extract::States;
pub use extract::{Extract, Json, Needs, State};
use futures_util::future::BoxFuture;
pub use outcome::{Failure, FailureKind, IntoOutcome, Outcome, ok};

use crate::{Ack, Message};

/// One attempt at a message: all that extractors can draw on.
#[derive(Debug)]
pub struct Call {
    message: Message,
    states: Arc<States>,
    ack: Option<Ack>,
}

impl Call {
    pub(crate) fn new(message: Message, states: Arc<States>, ack: Option<Ack>) -> Self {
        Self { message, states, ack }
    }

    /// The message.
    pub fn message(&self) -> &Message {
        &self.message
    }
}

/// Something that handles messages: any async function or closure that takes up to six
/// [extractors](Extract) and returns an [`IntoOutcome`]. `Args` only tells those apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "a handler is an async function, or a closure that returns an `async move` block",
    note = "its arguments are owned and typed: `Message`, `Json<T>`, `State<T>`, `Ack`",
    note = "it returns `()`, an `Outcome` or a `Result`, and holds nothing across an `.await` that is not `Send`",
    note = "wrap a function that is not async in `leveret::blocking`"
)]
pub trait Handler<Args>: Send + Sync + 'static {
    /// Makes one attempt.
    fn call(&self, call: Call) -> BoxFuture<'_, Outcome>;

    /// Notes what the arguments need from the container.
    fn declare(_needs: &mut Needs) {}
}

/// A handler that blocks or computes. See [`blocking`].
#[derive(Debug)]
pub struct Blocking<F>(Arc<F>);

/// Makes a handler of a plain function, which runs on tokio's blocking threads, so that it can
/// block or compute for long without stalling acks and heartbeats.
///
/// A thread cannot be interrupted: after a timeout or a forced stop, the function runs to its end
/// and its result is ignored.
///
/// ```
/// # use leveret_core::{blocking, Message};
/// let handler = blocking(|message: Message| std::fs::write("last.bin", message.body()));
/// ```
pub fn blocking<F>(function: F) -> Blocking<F> {
    Blocking(Arc::new(function))
}

macro_rules! handler {
    ($($Arg:ident $arg:ident),*) => {
        impl<F, Fut, $($Arg),*> Handler<($($Arg,)*)> for F
        where
            F: Fn($($Arg),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output: IntoOutcome> + Send,
            $($Arg: Extract + Send,)*
        {
            #[allow(unused_mut, unused_variables)]
            fn call(&self, mut call: Call) -> BoxFuture<'_, Outcome> {
                Box::pin(async move {
                    $(let $arg = match $Arg::extract(&mut call) {
                        Ok(argument) => argument,
                        Err(failure) => return Outcome::Failed(failure),
                    };)*
                    self($($arg),*).await.into_outcome()
                })
            }

            fn declare(_needs: &mut Needs) {
                $($Arg::declare(_needs);)*
            }
        }

        impl<F, R, $($Arg),*> Handler<Blocking<($($Arg,)*)>> for Blocking<F>
        where
            F: Fn($($Arg),*) -> R + Send + Sync + 'static,
            R: IntoOutcome,
            $($Arg: Extract,)*
        {
            #[allow(unused_mut, unused_variables)]
            fn call(&self, mut call: Call) -> BoxFuture<'_, Outcome> {
                let function = self.0.clone();
                Box::pin(on_blocking_thread(move || {
                    Ok(function($($Arg::extract(&mut call)?),*).into_outcome())
                }))
            }

            fn declare(_needs: &mut Needs) {
                $($Arg::declare(_needs);)*
            }
        }
    };
}

handler!();
handler!(A a);
handler!(A a, B b);
handler!(A a, B b, C c);
handler!(A a, B b, C c, D d);
handler!(A a, B b, C c, D d, E e);
handler!(A a, B b, C c, D d, E e, G g);

async fn on_blocking_thread(
    work: impl FnOnce() -> Result<Outcome, Failure> + Send + 'static,
) -> Outcome {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(result) => result.into_outcome(),
        Err(error) => Outcome::Failed(match error.try_into_panic() {
            Ok(payload) => Failure::from_panic(&*payload),
            Err(cancelled) => cancelled.into(),
        }),
    }
}

/// A handler without its argument types.
pub(crate) trait Erased: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Outcome>;
}

pub(crate) fn erase<Args: 'static>(handler: impl Handler<Args>) -> Box<dyn Erased> {
    struct Typed<H, Args>(H, std::marker::PhantomData<fn(Args)>);

    impl<H: Handler<Args>, Args> Erased for Typed<H, Args> {
        fn call(&self, call: Call) -> BoxFuture<'_, Outcome> {
            self.0.call(call)
        }
    }

    Box::new(Typed(handler, std::marker::PhantomData))
}
