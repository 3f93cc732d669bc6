//! Handlers: async functions whose arguments are [extractors](Extract).

mod batch;
mod call;
mod cancellation;
mod extract;
mod middleware;
mod outcome;
mod output;
#[cfg(feature = "tower")]
mod tower;
mod transaction;

use std::future::ready;
use std::sync::Arc;

pub use batch::Batch;
pub use call::Call;
pub use cancellation::Cancellation;
pub(crate) use extract::States;
pub use extract::{Extract, Json, Needs, State};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub(crate) use middleware::{Handling, Stack};
pub use middleware::{Middleware, Next};
pub use outcome::{Failure, FailureKind, IntoOutcome, Outcome, ok};
pub use output::{Outbox, Reply};
#[cfg(feature = "tower")]
pub use tower::{ServiceHandler, service};
pub(crate) use transaction::Transactional;
pub use transaction::{Transaction, TransactionManager};

/// Something that handles messages: any async function or closure that takes up to six
/// [extractors](Extract) and returns an [`IntoOutcome`]. `Args` only tells those apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "a handler is an async function, or a closure that returns an `async move` block",
    note = "its arguments are owned and typed: `Message`, `Json<T>`, `State<T>`, `Ack`",
    note = "`Json<T>` needs `T: serde::Deserialize`, with no borrowed fields",
    note = "it returns `()`, `Outcome`, `Reply` or `Json<T>`, or a `Result` of one of those",
    note = "its error is `Send + Sync`, which a plain `Box<dyn Error>` is not",
    note = "it holds nothing across an `.await` that is not `Send`",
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
/// and its result is ignored. Where order matters, at concurrency 1 or within a key, nothing else
/// starts until then.
///
/// ```
/// # use leveret_core::{blocking, Message};
/// let handler = blocking(|message: Message| std::fs::write("last.bin", message.body()));
/// ```
pub fn blocking<F>(function: F) -> Blocking<F> {
    Blocking(Arc::new(function))
}

macro_rules! handler {
    ($extract:ident: $($Arg:ident $arg:ident),*) => {
        impl<F, Fut, $($Arg),*> Handler<($($Arg,)*)> for F
        where
            F: Fn($($Arg),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output: IntoOutcome> + Send + 'static,
            $($Arg: Extract,)*
        {
            #[allow(unused_mut, unused_variables)]
            fn call(&self, mut call: Call) -> BoxFuture<'_, Outcome> {
                $(let $arg = match $Arg::$extract(&mut call) {
                    Ok(argument) => argument,
                    Err(failure) => return Box::pin(ready(call.gaps().fill(Outcome::Failed(failure)))),
                };)*
                let gaps = call.gaps();
                // Allocated first, so that the future is built in place.
                let place = Box::new_uninit();
                let future = self($($arg),*).map(|output| gaps.fill(output.into_outcome()));
                let future: Box<_> = Box::write(place, future);
                Box::into_pin(future)
            }

            fn declare(_needs: &mut Needs) {
                $($Arg::declare(_needs);)*
            }
        }

        #[diagnostic::do_not_recommend]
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
                    let mut run = || Ok::<R, Failure>(function($($Arg::extract(&mut call)?),*));
                    let outcome = run().into_outcome();
                    call.gaps().fill(outcome)
                }))
            }

            fn declare(needs: &mut Needs) {
                needs.thread = true;
                $($Arg::declare(needs);)*
            }
        }
    };
}

handler!(extract:);
handler!(extract_only: A a);
handler!(extract: A a, B b);
handler!(extract: A a, B b, C c);
handler!(extract: A a, B b, C c, D d);
handler!(extract: A a, B b, C c, D d, E e);
handler!(extract: A a, B b, C c, D d, E e, G g);

async fn on_blocking_thread(work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(outcome) => outcome,
        Err(error) => Outcome::Failed(match error.try_into_panic() {
            Ok(payload) => Failure::from_panic(&*payload),
            Err(cancelled) => cancelled.into(),
        }),
    }
}
