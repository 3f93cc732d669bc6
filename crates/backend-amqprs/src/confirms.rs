//! Matches the broker's confirms to the batch that is being published.

use std::collections::BTreeSet;

use leveret_core::backend::{BackendError, ErrorKind, Result};
use tokio::sync::oneshot;

/// amqprs gives a publish no number, so they are counted here as the broker counts them.
#[derive(Default)]
pub(crate) struct Confirms {
    published: u64,
    batch: Option<Batch>,
}

struct Batch {
    unconfirmed: BTreeSet<u64>,
    outcome: Result<()>,
    done: oneshot::Sender<Result<()>>,
}

impl Confirms {
    /// Whether no message has been counted yet.
    pub(crate) fn is_unused(&self) -> bool {
        self.published == 0
    }

    /// Waits for the next `count` messages, at least one.
    pub(crate) fn expect(&mut self, count: usize) -> oneshot::Receiver<Result<()>> {
        let first = self.published + 1;
        self.published += count as u64;
        let (done, outcome) = oneshot::channel();
        let unconfirmed = (first..=self.published).collect();
        self.batch = Some(Batch { unconfirmed, outcome: Ok(()), done });
        outcome
    }

    /// Fails the batch once all of it is confirmed. A return outranks a nack.
    pub(crate) fn refuse(&mut self, refusal: BackendError) {
        if let Some(batch) = &mut self.batch
            && (batch.outcome.is_ok() || refusal.kind() == ErrorKind::Unroutable)
        {
            batch.outcome = Err(refusal);
        }
    }

    /// Takes in an ack or a nack.
    pub(crate) fn confirm(&mut self, number: u64, multiple: bool) {
        let Some(Batch { unconfirmed, .. }) = &mut self.batch else { return };
        unconfirmed.remove(&number);
        // With `multiple`, zero stands for everything.
        while multiple && unconfirmed.first().is_some_and(|&first| first < number || number == 0) {
            unconfirmed.pop_first();
        }
        if let Some(batch) = self.batch.take_if(|batch| batch.unconfirmed.is_empty()) {
            let _ = batch.done.send(batch.outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_for_every_message_in_any_order() {
        let mut confirms = Confirms::default();
        let mut outcome = confirms.expect(4);
        confirms.confirm(4, false);
        confirms.confirm(2, true);
        assert!(outcome.try_recv().is_err());
        confirms.confirm(3, false);
        assert!(outcome.try_recv().unwrap().is_ok());
    }

    #[test]
    fn a_refusal_fails_its_own_batch_only() {
        let mut confirms = Confirms::default();
        let mut refused = confirms.expect(2);
        confirms.refuse(BackendError::unroutable("", "nowhere"));
        confirms.refuse(BackendError::nacked());
        confirms.confirm(2, true);
        assert_eq!(refused.try_recv().unwrap().unwrap_err().kind(), ErrorKind::Unroutable);

        let mut accepted = confirms.expect(1);
        confirms.confirm(3, false);
        assert!(accepted.try_recv().unwrap().is_ok());
    }
}
