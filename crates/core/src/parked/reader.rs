//! Reads a queue page by page, and in the end puts back, in order, what was not taken.
//!
//! AMQP cannot browse: the only way past a message is to hold it unacked. Each page is a
//! subscription whose prefetch is the page, so the broker never sends more than was asked for.
//! A channel that holds messages is set aside, since a quorum queue keeps the order of returned
//! messages within one subscription only.

use std::future::poll_fn;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::backend::{self, Delivery, End, Settlement, Subscribe};
use crate::broker::Link;
use crate::consumer::cancelled_by_broker;
use crate::{Broker, Error, Result};

/// How long to wait for a message that was counted. Someone else may have taken it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Reader {
    broker: Broker,
    queue: String,
    /// In the order of their pages.
    channels: Vec<Holder>,
    pages: u64,
}

struct Holder {
    link: Link,
    held: usize,
}

impl Reader {
    pub(super) fn new(broker: Broker, queue: String) -> Self {
        Self { broker, queue, channels: Vec::new(), pages: 0 }
    }

    pub(super) fn holds_any(&self) -> bool {
        self.channels.iter().any(|channel| channel.held > 0)
    }

    /// The next `size` messages, or fewer if they do not come.
    pub(super) async fn page(&mut self, size: NonZeroU16) -> Result<Vec<Arc<dyn Delivery>>> {
        let channel = match self.channels.pop_if(|channel| channel.held == 0) {
            Some(channel) => channel,
            None => Holder { link: self.broker.open().await?, held: 0 },
        };
        self.pages += 1;
        let request = Subscribe::new(&self.queue, format!("leveret-parked-{}", self.pages));
        let mut page = Vec::new();
        let read = read(&channel.link, &request, size, &mut page).await;
        self.channels.push(Holder { held: page.len(), ..channel });
        match read {
            Ok(End::Cancelled) => Ok(page),
            Ok(End::CancelledByBroker) => Err(cancelled_by_broker(&self.queue)),
            Ok(End::Closed(cause)) | Err(cause) => Err(self.error(cause)),
        }
    }

    /// Removes messages of the last page from the queue. `tags` are in ascending order.
    pub(super) fn take(&mut self, tags: &[u64]) -> Result<()> {
        let (Some(channel), Some(last)) = (self.channels.last_mut(), tags.last()) else {
            return Ok(());
        };
        channel.held -= tags.len();
        let settled = match channel.held {
            0 => channel.link.settle(Settlement::AckUpTo(*last)),
            _ => tags.iter().try_for_each(|tag| channel.link.settle(Settlement::Ack(*tag))),
        };
        settled.map_err(|cause| self.error(cause))
    }

    /// Puts back what is held. `Ok` means that the broker has every ack.
    ///
    /// A queue learns of a closed channel a little later than we do, so each page is seen to be
    /// back before the next follows.
    pub(super) async fn close(self) -> Result<()> {
        let mut result = Ok(());
        let mut ready = if self.holds_any() { self.ready().await } else { None };
        for Holder { link, held } in &self.channels {
            result = result.and(link.close().await.map_err(|cause| self.error(cause)));
            if let Some(before) = ready.filter(|_| result.is_ok() && *held > 0) {
                ready = self.await_ready(before + held).await;
            }
        }
        result
    }

    async fn ready(&self) -> Option<usize> {
        Some(self.broker.inspect_queue(&self.queue).await.ok()??.ready as usize)
    }

    async fn await_ready(&self, least: usize) -> Option<usize> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.ready().await? {
                ready if ready >= least => return Some(ready),
                _ => sleep(Duration::from_millis(2)).await,
            }
        }
        None
    }

    fn error(&self, cause: backend::BackendError) -> Error {
        Error::broker(format!("go through queue {:?}", self.queue), cause)
    }
}

async fn read(
    link: &Link,
    request: &Subscribe,
    size: NonZeroU16,
    page: &mut Vec<Arc<dyn Delivery>>,
) -> backend::Result<End> {
    link.call(|channel| channel.set_prefetch(size, false)).await?;
    let mut source = link.call(|channel| channel.subscribe(request)).await?;
    while page.len() < size.get().into() {
        match timeout(PATIENCE, poll_fn(|cx| source.poll_deliveries(cx, page))).await {
            Ok(Ok(())) => {}
            Ok(Err(end)) => return Ok(end),
            Err(_) => break,
        }
    }
    link.call(|channel| channel.cancel(&request.consumer_tag)).await?;
    loop {
        if let Err(end) = poll_fn(|cx| source.poll_deliveries(cx, page)).await {
            return Ok(end);
        }
    }
}
