//! A transaction of the application's own around each attempt.

use std::any::{TypeId, type_name};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use super::call::provided;
use super::{Call, Extract, Failure, Middleware, Needs, Next, Outcome};

/// Begins a transaction before each attempt, and commits it before the message is acked.
///
/// A crash between that commit and the ack delivers the message again, so the handler should
/// record the message's id in the same transaction. On a timeout or a forced stop the
/// transaction is dropped, which must roll it back.
#[async_trait]
pub trait TransactionManager: Send + Sync + 'static {
    /// What the handler gets, as [`Transaction<T>`].
    type Transaction: Send + 'static;

    /// Called before the handler. A failure is that of the attempt.
    async fn begin(&self) -> Result<Self::Transaction, Failure>;

    /// Called if the handler succeeded, or for a batch if any item did. A failure is that of the attempt.
    async fn commit(&self, transaction: Self::Transaction) -> Result<(), Failure>;

    /// Called otherwise. A failure is logged.
    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Failure>;
}

/// The attempt's transaction, from the container's [`TransactionManager`]. A handler takes it
/// once, and a batch handler beside its [`Batch`](super::Batch), not inside.
#[derive(Debug)]
pub struct Transaction<T>(OwnedMappedMutexGuard<Option<T>, T>);

impl<T: 'static> Extract for Transaction<T> {
    fn extract(call: &mut Call) -> Result<Self, Failure> {
        provided(call.remove())
    }

    fn declare(needs: &mut Needs) {
        needs.transactions.push((TypeId::of::<T>(), type_name::<T>()));
    }
}

impl<T> Deref for Transaction<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Transaction<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// The innermost middleware of a container that has a manager.
pub(crate) struct Transactional<M>(pub(crate) M);

#[async_trait]
impl<M: TransactionManager> Middleware for Transactional<M> {
    async fn call(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let transaction = match self.0.begin().await {
            Ok(transaction) => transaction,
            Err(failure) => return Outcome::Failed(failure),
        };
        let slot = Arc::new(Mutex::new(None));
        let lent =
            OwnedMutexGuard::map(slot.clone().lock_owned().await, |slot| slot.insert(transaction));
        call.insert(Transaction(lent));
        let outcome = next.run(call).await;
        let transaction = slot.lock().await.take().expect("the handler could only borrow it");
        if outcome.is_success() {
            return self.0.commit(transaction).await.map_or_else(Outcome::Failed, |()| outcome);
        }
        if let Err(failure) = self.0.rollback(transaction).await {
            tracing::warn!(failure = ?failure.to_string(), "the rollback failed");
        }
        outcome
    }
}
