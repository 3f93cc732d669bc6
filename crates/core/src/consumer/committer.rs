//! Transacted channels: what handlers publish commits together with their acks.

use std::cell::RefCell;

use parking_lot::ReentrantMutex;
use tokio::sync::Notify;

use crate::amqp::Publication;
use crate::backend::{Result, Settlement, Tx};
use crate::broker::Link;

/// All that is finished while one commit is under way shares the next.
#[derive(Default)]
pub(super) struct Committer {
    /// What the next commit will publish. Locked while anything is added that must not be split
    /// between two commits, which may complete a producer batch that adds its own.
    outbox: ReentrantMutex<RefCell<Vec<Publication>>>,
    /// Held through a commit, during which nothing else may be sent.
    turn: tokio::sync::Mutex<()>,
    pub(super) due: Notify,
}

impl Committer {
    /// Puts `publications` in the same commit as whatever `settle` settles.
    pub(super) fn add(&self, publications: Vec<Publication>, settle: impl FnOnce()) {
        let outbox = self.outbox.lock();
        outbox.borrow_mut().extend(publications);
        settle();
    }

    /// Commits the outbox with the settlements that `take` gives, and gives those back.
    pub(super) async fn commit(
        &self,
        link: &Link,
        take: impl FnOnce() -> Vec<Settlement>,
    ) -> (Vec<Settlement>, Result<()>) {
        let _turn = self.turn.lock().await;
        let (publications, settlements) = {
            let outbox = self.outbox.lock();
            (outbox.take(), take())
        };
        let committed = async {
            if !publications.is_empty() {
                link.call(|channel| channel.publish(&publications)).await?;
            } else if settlements.is_empty() {
                return Ok(());
            }
            settlements.iter().try_for_each(|settlement| link.settle(*settlement))?;
            link.call(|channel| channel.transact(Tx::Commit)).await
        };
        let committed = committed.await;
        (settlements, committed)
    }
}
