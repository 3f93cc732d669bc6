//! tower services as handlers.

use std::future::poll_fn;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tower_service::Service;

use super::{Call, Failure, Handler, IntoOutcome, Outcome};
use crate::Message;

/// A tower service as a handler. See [`service`].
#[derive(Debug)]
pub struct ServiceHandler<S>(Mutex<S>);

/// Makes a handler of a tower service. Each attempt waits until a clone of it is ready; put a
/// service that cannot be cloned behind tower's `Buffer`.
pub fn service<S: Service<Message>>(service: S) -> ServiceHandler<S> {
    ServiceHandler(Mutex::new(service))
}

impl<S> Handler<ServiceHandler<()>> for ServiceHandler<S>
where
    S: Service<Message, Response: IntoOutcome, Error: Into<Failure>, Future: Send>,
    S: Clone + Send + 'static,
{
    fn call(&self, call: Call) -> BoxFuture<'_, Outcome> {
        let (mut service, message) = (self.0.lock().clone(), call.message().clone());
        Box::pin(async move {
            if let Err(failure) = poll_fn(|cx| service.poll_ready(cx)).await.map_err(Into::into) {
                return Outcome::Failed(failure);
            }
            service.call(message).await.into_outcome()
        })
    }
}
