//! Code around the handler.

use std::any::Any;
use std::fmt;
use std::future::ready;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::{Call, Failure, Handler, Outcome};

/// Wraps each attempt.
///
/// From the outside in, the order is: post-processors and batch splitting; retries; the timeout;
/// middleware, the first added outermost; the transaction; extractors; the handler. So middleware
/// runs once for each attempt, and sees a panic or an undecodable body as a failed outcome.
///
/// ```
/// use leveret_core::handler::{Call, Middleware, Next};
/// use leveret_core::{Outcome, async_trait};
///
/// struct Timing;
///
/// #[async_trait]
/// impl Middleware for Timing {
///     async fn call(&self, call: Call, next: Next<'_>) -> Outcome {
///         let began = std::time::Instant::now();
///         let outcome = next.run(call).await;
///         println!("{outcome:?} after {:?}", began.elapsed());
///         outcome
///     }
/// }
/// ```
#[async_trait]
pub trait Middleware: Send + Sync + 'static {
    /// Makes the attempt through `next`, or answers in its place.
    async fn call(&self, call: Call, next: Next<'_>) -> Outcome;
}

/// The rest of the way to the handler.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    layers: &'a [Box<dyn Middleware>],
    handler: &'a dyn Erased,
}

impl<'a> Next<'a> {
    /// Goes on with `call`. A panic further in becomes a failure.
    pub fn run(self, call: Call) -> impl Future<Output = Outcome> + Send + 'a {
        self.start(call)
    }

    #[inline(always)]
    pub(crate) fn start(self, call: Call) -> Handling<'a> {
        let inner = catch_unwind(AssertUnwindSafe(|| match self.layers.split_first() {
            Some((layer, layers)) => layer.call(call, Self { layers, ..self }),
            None => self.handler.call(call),
        }));
        Handling(inner.unwrap_or_else(|payload| Box::pin(ready(panicked(&*payload)))))
    }
}

/// An attempt under way, which does not panic.
pub(crate) struct Handling<'a>(BoxFuture<'a, Outcome>);

impl Handling<'_> {
    /// Like `poll`, but gives `None` for a plain success, which is then never copied.
    #[inline(always)]
    pub(crate) fn poll_unless_acked(&mut self, cx: &mut Context<'_>) -> Option<Poll<Outcome>> {
        let mut other = None;
        let poll = || match self.0.as_mut().poll(cx) {
            Poll::Ready(Outcome::Ack) => {}
            polled => other = Some(polled),
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(poll)) {
            other = Some(Poll::Ready(panicked(&*payload)));
        }
        other
    }
}

impl Future for Handling<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.poll_unless_acked(cx).unwrap_or(Poll::Ready(Outcome::Ack))
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Outcome {
    Outcome::Failed(Failure::from_panic(payload))
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A handler inside its middleware.
pub(crate) struct Stack {
    layers: Vec<Box<dyn Middleware>>,
    handler: Box<dyn Erased>,
}

impl Stack {
    pub(crate) fn new<Args: 'static>(
        layers: Vec<Box<dyn Middleware>>,
        handler: impl Handler<Args>,
    ) -> Self {
        Self { layers, handler: Box::new(Typed(handler, PhantomData)) }
    }

    pub(crate) fn top(&self) -> Next<'_> {
        Next { layers: &self.layers, handler: &*self.handler }
    }
}

/// A handler without its argument types.
trait Erased: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Outcome>;
}

struct Typed<H, Args>(H, PhantomData<fn(Args)>);

impl<H: Handler<Args>, Args> Erased for Typed<H, Args> {
    fn call(&self, call: Call) -> BoxFuture<'_, Outcome> {
        self.0.call(call)
    }
}
