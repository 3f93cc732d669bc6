//! Handlers that take many messages at once.

use std::ops::Deref;

use super::{Call, Extract, Failure, Needs};

/// Several messages, each as the extractor `T`. Taking one makes a batch handler, sized by
/// [`ContainerBuilder::batch`](crate::ContainerBuilder::batch).
///
/// A message that `T` refuses is left out and fails by itself. The handler gives one verdict for
/// all, or a `Vec` with one for each item. If it fails as a whole, each item is tried again
/// alone, so that one bad item does not sink the rest.
///
/// ```
/// use leveret_core::{Batch, Json};
///
/// async fn store(Batch(rows): Batch<Json<i64>>) -> Vec<Result<(), &'static str>> {
///     rows.iter().map(|row| if **row < 0 { Err("negative") } else { Ok(()) }).collect()
/// }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch<T>(pub Vec<T>);

impl<T: Extract> Extract for Batch<T> {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        let mut items = Vec::with_capacity(call.messages().len());
        let mut skipped = Vec::new();
        for at in 0..call.messages().len() {
            let mut one = Call::new(call.messages()[at].clone(), call.states.clone());
            one.values = std::mem::take(&mut call.values);
            let item = T::extract(&mut one);
            call.values = one.values;
            match item {
                Ok(item) => items.push(item),
                Err(failure) => skipped.push((at, failure)),
            }
        }
        call.skipped = skipped;
        if items.is_empty() { Err("no item could be read".into()) } else { Ok(Self(items)) }
    }

    fn declare(needs: &mut Needs) {
        let (single, transactions) = (needs.single, needs.transactions.len());
        T::declare(needs);
        needs.single = single;
        needs.transaction_per_item |= needs.transactions.len() > transactions;
        needs.batches += 1;
    }
}

/// For the items of a batch, as in `Batch<(Message, Json<T>)>`.
impl<A: Extract, B: Extract> Extract for (A, B) {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        Ok((A::extract(call)?, B::extract(call)?))
    }

    fn declare(needs: &mut Needs) {
        A::declare(needs);
        B::declare(needs);
    }
}

impl<T> Deref for Batch<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> IntoIterator for Batch<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
