//! A backend of one's own, as small as can be: every queue holds the same few lines of text.
//!
//! A real one also honours the prefetch and can publish. `leveret::testkit::backend_contract!`
//! checks all of that.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use leveret::amqp::{Binding, Exchange, Properties, Publication, Queue, QueueInfo, Table, Value};
use leveret::backend::{
    Backend, BackendError, Channel, Connection, Delivery, End, Endpoint, Result, Settlement,
    Subscribe, Subscription, Tx, async_trait,
};
use leveret::{Broker, Container, Message, OnFailure};

const LINES: [&str; 3] = ["one", "two", "three"];

/// The backend, and its connections.
struct Lines;

#[async_trait]
impl Backend for Lines {
    fn name(&self) -> &'static str {
        "lines"
    }

    async fn connect(&self, _: &Endpoint) -> Result<Box<dyn Connection>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl Connection for Lines {
    async fn open_channel(&self) -> Result<Box<dyn Channel>> {
        Ok(Box::new(Reader::default()))
    }

    fn channel_limit(&self) -> usize {
        usize::MAX
    }

    fn is_open(&self) -> bool {
        true
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// A channel, and its one subscription.
#[derive(Clone, Default)]
struct Reader(Arc<std::sync::Mutex<Reading>>);

#[derive(Default)]
struct Reading {
    delivered: bool,
    cancelled: bool,
    waker: Option<Waker>,
}

fn read_only<T>() -> Result<T> {
    Err(BackendError::from_reply(403, "lines can only be read"))
}

#[async_trait]
impl Channel for Reader {
    async fn inspect_queue(&self, name: &str) -> Result<QueueInfo> {
        Ok(QueueInfo::new(name, LINES.len() as u32, 0))
    }

    async fn set_prefetch(&self, _: NonZeroU16, _: bool) -> Result<()> {
        Ok(())
    }

    async fn subscribe(&self, _: &Subscribe) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(self.clone()))
    }

    async fn cancel(&self, _: &str) -> Result<()> {
        let mut reading = self.0.lock().unwrap();
        reading.cancelled = true;
        reading.waker.take().into_iter().for_each(Waker::wake);
        Ok(())
    }

    fn settle(&self, settlement: Settlement) -> Result<()> {
        println!("settled: {settlement:?}");
        Ok(())
    }

    fn is_open(&self) -> bool {
        true
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }

    async fn declare_exchange(&self, _: &Exchange) -> Result<()> {
        read_only()
    }

    async fn declare_queue(&self, _: &Queue) -> Result<QueueInfo> {
        read_only()
    }

    async fn bind(&self, _: &Binding) -> Result<()> {
        read_only()
    }

    async fn delete_queue(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn publish(&self, _: &[Publication]) -> Result<()> {
        read_only()
    }

    async fn transact(&self, _: Tx) -> Result<()> {
        read_only()
    }
}

impl Subscription for Reader {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        out: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        let mut reading = self.0.lock().unwrap();
        if !std::mem::replace(&mut reading.delivered, true) {
            out.extend((1..).zip(LINES).map(|(tag, text)| Arc::new(Line(tag, text)) as _));
            return Poll::Ready(Ok(()));
        }
        reading.waker = Some(cx.waker().clone());
        if reading.cancelled { Poll::Ready(Err(End::Cancelled)) } else { Poll::Pending }
    }
}

struct Line(u64, &'static str);

impl Delivery for Line {
    fn tag(&self) -> u64 {
        self.0
    }

    fn body(&self) -> &[u8] {
        self.1.as_bytes()
    }

    fn redelivered(&self) -> bool {
        false
    }

    fn exchange(&self) -> &str {
        ""
    }

    fn routing_key(&self) -> &str {
        ""
    }

    fn properties(&self) -> Properties {
        Properties::default()
    }

    fn header(&self, _: &str) -> Option<Value> {
        None
    }

    fn headers(&self) -> Table {
        Table::new()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let container = Container::builder(&Broker::with_backend(Lines))
        .queue("lines")
        .prefetch(10)
        .on_failure(OnFailure::Reject)
        .start(|line: Message| async move { println!("read {}", line.body().escape_ascii()) })
        .await?;
    while container.status().succeeded < LINES.len() as u64 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(container.stop().await?)
}
