//! Calls that the broker may refuse, which ends the channel that they are made on.

use super::{Broker, Link};
use crate::amqp::{Declaration, QueueInfo};
use crate::backend::ErrorKind;
use crate::{Error, Result};

/// A spare channel, opened when it is first needed and again after each failure.
pub(crate) struct Scout<'a> {
    broker: &'a Broker,
    link: Option<Link>,
}

impl Broker {
    /// Lends `errand` a scout.
    pub(crate) async fn scout<T>(&self, errand: impl AsyncFnOnce(&mut Scout<'_>) -> T) -> T {
        let mut scout = Scout { broker: self, link: None };
        let result = errand(&mut scout).await;
        if let Some(link) = scout.link {
            link.close().await.ok();
        }
        result
    }
}

impl Scout<'_> {
    async fn link(&mut self) -> Result<Link> {
        match self.link.take() {
            Some(link) => Ok(link),
            None => self.broker.open().await,
        }
    }

    /// Declares anything. For a queue, gives what the broker says of it.
    pub(crate) async fn declare(&mut self, what: &Declaration) -> Result<Option<QueueInfo>> {
        what.check().map_err(|problem| Error::setting("declare", problem))?;
        let link = self.link().await?;
        let (result, kind, name) = match what {
            Declaration::Queue(queue) => {
                (link.call(|c| c.declare_queue(queue)).await.map(Some), "queue", &queue.name)
            }
            Declaration::Exchange(exchange) => {
                let declared = link.call(|c| c.declare_exchange(exchange)).await;
                (declared.map(|()| None), "exchange", &exchange.name)
            }
            Declaration::Binding(binding) => {
                let bound = link.call(|c| c.bind(binding)).await;
                (bound.map(|()| None), "a binding to", &binding.queue)
            }
        };
        let info =
            result.map_err(|cause| match cause.to_string().contains("inequivalent arg") {
                true => Error::Mismatch { what: format!("{kind} {name:?}"), cause },
                false => Error::broker(format!("declare {kind} {name:?}"), cause),
            })?;
        self.link = Some(link);
        Ok(info)
    }

    /// Keeps the connection of the last call open, since an exclusive queue lives on it.
    pub(super) fn keep_connection(&self) {
        self.link.iter().for_each(Link::keep_connection);
    }

    /// `None` if there is no such queue.
    pub(crate) async fn inspect_queue(&mut self, name: &str) -> Result<Option<QueueInfo>> {
        let link = self.link().await?;
        match link.call(|channel| channel.inspect_queue(name)).await {
            Ok(info) => {
                self.link = Some(link);
                Ok(Some(info))
            }
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::broker(format!("inspect queue {name:?}"), cause)),
        }
    }

    pub(super) async fn delete_queue(&mut self, name: &str) -> Result<()> {
        let link = self.link().await?;
        let deleted = link.call(|channel| channel.delete_queue(name)).await;
        deleted.map_err(|cause| Error::broker(format!("delete queue {name:?}"), cause))?;
        self.link = Some(link);
        Ok(())
    }
}
