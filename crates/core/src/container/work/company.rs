//! Lets messages that are published at about the same time share one task and one confirm.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::amqp::Publication;

/// Groups under way to one destination: one is sent while the other waits for its confirm.
const GROUPS: usize = 2;

/// The exchange, and the routing key if reaching no queue is an error. Messages that agree in
/// these nearly always fare alike.
type Destination = (String, Option<String>);

/// Messages that wait for company, each with a `T` of its sender's.
pub(super) struct Company<T>(Arc<Mutex<HashMap<Destination, Line<T>>>>);

struct Line<T> {
    waiting: (Vec<Publication>, Vec<T>),
    turns: Arc<Semaphore>,
}

/// The right to send one group. Later messages gather until it is dropped.
pub(super) struct Turn<T> {
    company: Company<T>,
    destination: Destination,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<T> Default for Company<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Company<T> {
    /// How many messages wait for their turn.
    pub(super) fn waiting(&self) -> usize {
        self.0.lock().values().map(|line| line.waiting.0.len()).sum()
    }

    /// Adds a message. Whoever adds the first of a group gets the wait for its turn, and must
    /// then send it all.
    pub(super) fn join(
        &self,
        message: Publication,
        with: T,
    ) -> Option<impl Future<Output = (Vec<Publication>, Vec<T>, Turn<T>)> + use<T>> {
        let key = message.mandatory.then(|| message.routing_key.clone());
        let (destination, mut lines) = ((message.exchange.clone(), key), self.0.lock());
        if let Some(line) = lines.get_mut(&destination).filter(|line| !line.waiting.0.is_empty()) {
            line.waiting.extend([(message, with)]);
            return None;
        }
        let line = lines.entry(destination.clone()).or_insert_with(|| Line {
            waiting: Default::default(),
            turns: Arc::new(Semaphore::new(GROUPS)),
        });
        line.waiting.extend([(message, with)]);
        let (turns, company) = (line.turns.clone(), Self(self.0.clone()));
        Some(async move {
            let _permit = turns.acquire_owned().await.ok();
            let line =
                company.0.lock().get_mut(&destination).map(|l| std::mem::take(&mut l.waiting));
            let (messages, with) = line.unwrap_or_default();
            (messages, with, Turn { company, destination, _permit })
        })
    }
}

impl<T> Drop for Turn<T> {
    fn drop(&mut self) {
        let mut lines = self.company.0.lock();
        self._permit = None;
        // A group that waits, or has its turn, holds the semaphore too.
        if lines.get(&self.destination).is_some_and(|line| Arc::strong_count(&line.turns) == 1) {
            lines.remove(&self.destination);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn messages_gather_while_the_turns_of_their_destination_are_taken() {
        let company = Company::default();
        let join = |queue, number| company.join(Publication::to_queue(queue), number);
        let taken = (join("a", 1).unwrap().await, join("a", 2).unwrap().await);
        let mut third = Box::pin(join("a", 3).unwrap());
        assert!(join("a", 4).is_none() && (&mut third).now_or_never().is_none());
        assert_eq!(join("b", 5).unwrap().await.1, [5]);
        drop(taken);
        assert_eq!(third.await.1, [3, 4]);
        assert!(company.0.lock().is_empty());
    }
}
