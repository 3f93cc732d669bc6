//! Lets single messages that are published at about the same time share one confirm.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Broker;
use crate::amqp::Publication;
use crate::{Error, Result};

/// Groups under way to one destination: one gathers while the other waits for its confirm.
const GROUPS: usize = 2;
const GROUP_SIZE: usize = 256;

/// The exchange, and the routing key if reaching no queue is an error. Messages that agree in
/// these nearly always fare alike.
type Destination = (String, Option<String>);

/// Hears `Ok` or the error, or gets its message back if the group failed and it may be innocent.
type Waiter = oneshot::Sender<std::result::Result<Result<()>, Publication>>;

#[derive(Default)]
pub(super) struct Gatherer(Mutex<HashMap<Destination, Line>>);

#[derive(Default)]
struct Line {
    waiting: VecDeque<(Publication, Waiter)>,
    senders: usize,
}

impl Broker {
    /// Publishes a reply or a copy. If its group fails it goes again alone, so it may arrive twice.
    pub(crate) async fn publish_in_company(
        &self,
        message: Publication,
        patience: Duration,
    ) -> Result<()> {
        message.check().map_err(Error::Unpublishable)?;
        let key = message.mandatory.then(|| message.routing_key.clone());
        let destination = (message.exchange.clone(), key);
        let (waiter, answer) = oneshot::channel();
        {
            let mut lines = self.0.gatherer.0.lock();
            let line = lines.entry(destination.clone()).or_default();
            line.waiting.push_back((message, waiter));
            if line.senders < GROUPS {
                line.senders += 1;
                tokio::spawn(self.clone().send_groups(destination, patience));
            }
        }
        match answer.await {
            Ok(Ok(result)) => result,
            Ok(Err(message)) => Box::pin(self.0.publisher.publish(&[message], patience)).await,
            Err(_) => Err(Error::Unpublishable("the runtime is shutting down".into())),
        }
    }

    async fn send_groups(self, destination: Destination, patience: Duration) {
        while let Some((group, mut waiters)) = self.next_group(&destination) {
            let result = tokio::select! {
                biased;
                result = self.0.publisher.publish(&group, patience) => result,
                () = all_left(&mut waiters) => continue,
            };
            let is_conclusive = result.is_ok() || group.len() == 1;
            for (message, waiter) in group.into_iter().zip(waiters) {
                waiter.send(if is_conclusive { Ok(result.clone()) } else { Err(message) }).ok();
            }
        }
    }

    /// `None` retires the sender that asks.
    fn next_group(&self, destination: &Destination) -> Option<(Vec<Publication>, Vec<Waiter>)> {
        let mut lines = self.0.gatherer.0.lock();
        let line = lines.get_mut(destination)?;
        let wanted = std::iter::from_fn(|| line.waiting.pop_front());
        let group: (Vec<_>, Vec<_>) =
            wanted.filter(|(_, waiter)| !waiter.is_closed()).take(GROUP_SIZE).unzip();
        if !group.0.is_empty() {
            return Some(group);
        }
        line.senders -= 1;
        if line.senders == 0 {
            lines.remove(destination);
        }
        None
    }
}

async fn all_left(waiters: &mut [Waiter]) {
    for waiter in waiters {
        waiter.closed().await;
    }
}
