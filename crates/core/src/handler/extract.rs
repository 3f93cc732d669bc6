//! The arguments that a handler can take.

use std::any::{Any, TypeId, type_name};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::call::provided;
use super::{Call, Failure};
use crate::{Ack, Message};

/// A type that a handler can take as an argument. Implement it to decode a format of your own.
///
/// ```
/// use leveret_core::handler::{Call, Extract};
/// use leveret_core::Failure;
///
/// struct Tenant(String);
///
/// impl Extract for Tenant {
///     fn extract(call: &mut Call) -> Result<Self, Failure> {
///         let header = call.message().header("tenant");
///         let name = header.as_ref().and_then(|value| value.as_str());
///         Ok(Self(name.ok_or_else(|| Failure::permanent("no tenant header"))?.into()))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}` as an argument",
    note = "take `Message`, `Json<T>`, `State<T>`, `Batch<T>`, `Ack` or another type that implements `Extract`"
)]
pub trait Extract: Sized {
    /// Makes the argument. A [permanent](Failure::permanent) failure skips the retries.
    fn extract(call: &mut Call) -> Result<Self, Failure>;

    /// Notes what the container must provide, so that a mistake fails the start and not every
    /// message. An extractor that wraps another must pass this on.
    fn declare(_needs: &mut Needs) {}

    /// Makes a handler's only argument, after which nothing reads the messages of `call`.
    #[doc(hidden)]
    fn extract_only(call: &mut Call) -> Result<Self, Failure> {
        Self::extract(call)
    }
}

/// What a handler's arguments need from its container.
#[derive(Debug, Default)]
pub struct Needs {
    pub(crate) acks: usize,
    pub(crate) batches: usize,
    /// An argument reads one message, which in a batch would hide the others.
    pub(crate) single: bool,
    pub(crate) outbox: bool,
    pub(crate) cancellation: bool,
    /// The handler runs on a thread, which keeps its call until it ends.
    pub(crate) thread: bool,
    pub(crate) transactions: Vec<(TypeId, &'static str)>,
    /// Each item of a batch asks for the one transaction.
    pub(crate) transaction_per_item: bool,
    pub(crate) states: Vec<(TypeId, &'static str)>,
}

impl Extract for Message {
    #[inline]
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        Ok(call.message().clone())
    }

    #[inline]
    fn extract_only(call: &mut Call) -> Result<Self, Failure> {
        call.only.take().map_or_else(|| Self::extract(call), Ok)
    }

    fn declare(needs: &mut Needs) {
        needs.single = true;
    }
}

impl Extract for Ack {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        provided(call.remove())
    }

    fn declare(needs: &mut Needs) {
        needs.acks += 1;
    }
}

/// The body, decoded from JSON whatever its content type says. A body that does not decode is
/// a permanent failure. As a return value, it is a [reply](super::Reply).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> Extract for Json<T> {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        let body = call.message().body();
        // .NET producers often write a byte-order mark, which JSON readers may ignore.
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice(body).map(Self).map_err(|error| {
            let mut text = format!("the body cannot be decoded from JSON as {}: {error}", type_name::<T>());
            if let Some(encoding) = call.message().properties().content_encoding {
                text += &format!(" (its content encoding is {encoding:?}; `Decompress` unpacks gzip, deflate and zip)");
            }
            Failure::permanent(text)
        })
    }

    fn declare(needs: &mut Needs) {
        needs.single = true;
    }
}

/// A clone of the value of this type that was given to
/// [`ContainerBuilder::state`](crate::ContainerBuilder::state).
#[derive(Clone, Copy, Debug, Default)]
pub struct State<T>(pub T);

impl<T: Clone + Send + Sync + 'static> Extract for State<T> {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        let state = call
            .states
            .iter()
            .flat_map(|states| states.iter().rev())
            .find_map(|state| state.downcast_ref::<T>());
        let missing = || Failure::permanent(format!("there is no state {}", type_name::<T>()));
        state.cloned().map(Self).ok_or_else(missing)
    }

    fn declare(needs: &mut Needs) {
        needs.states.push((TypeId::of::<T>(), type_name::<T>()));
    }
}

/// A container's shared values. There are few, so a scan beats a map.
pub(crate) type States = Vec<Arc<dyn Any + Send + Sync>>;

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
