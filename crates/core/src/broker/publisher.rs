//! Confirmed publishing.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::connections::Connections;
use super::link::{Link, within};
use crate::amqp::Publication;
use crate::backend::ErrorKind;
use crate::{Error, Result};

const MAX_CHANNELS: usize = 64;

/// Lends each caller a channel to itself, since a returned message does not say which publish
/// it belongs to, and a refused one ends the channel.
pub(super) struct Publisher {
    connections: Connections,
    idle: Mutex<Vec<Link>>,
    turns: Semaphore,
}

impl Publisher {
    pub(super) fn new(connections: Connections) -> Self {
        Self { connections, idle: Mutex::default(), turns: Semaphore::new(MAX_CHANNELS) }
    }

    pub(super) async fn publish(&self, batch: &[Publication], patience: Duration) -> Result<()> {
        let Some(Publication { exchange, routing_key, .. }) = batch.first() else { return Ok(()) };
        let turn = within(patience, async { Ok(self.turns.acquire().await) }).await;
        let _turn = turn.map_err(|cause| Error::broker("get a channel to publish on", cause))?;
        let link = match self.take_idle() {
            Some(link) => link,
            None => Box::pin(self.connections.open()).await?,
        };
        // Each slice gets a deadline of its own, so that a long batch is not mistaken for a stall.
        let mut result = Ok(());
        for slice in batch.chunks(2048) {
            result = link.call_within(patience, |channel| channel.publish(slice)).await;
            if result.is_err() {
                break;
            }
        }
        let kind = result.as_ref().err().map(crate::backend::BackendError::kind);
        if matches!(kind, None | Some(ErrorKind::Unroutable | ErrorKind::Nacked)) {
            self.idle.lock().push(link);
        }
        result.map_err(|cause| {
            let action = match (batch.len(), exchange.as_str()) {
                (1, "") => format!("publish to queue {routing_key:?}"),
                (1, _) => format!("publish to exchange {exchange:?} with key {routing_key:?}"),
                (count, _) => format!("publish {count} messages"),
            };
            Error::broker(action, cause)
        })
    }

    fn take_idle(&self) -> Option<Link> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop()).find(Link::is_open)
    }

    pub(super) async fn close_idle(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        futures_util::future::join_all(idle.iter().map(Link::close)).await;
        drop(idle);
        self.connections.close_idle().await;
    }
}
