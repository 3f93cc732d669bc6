//! The loop that one would write without a container, on either client.
//!
//! It parks and replies in transactions on a connection of their own: as safe as confirms, and
//! shorter.

mod amqprs;
mod lapin;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::black_box;
use std::io::Read;

use anyhow::{Result, bail};
use flate2::bufread::GzDecoder;
use futures_util::future::{Either, try_join_all};
use futures_util::stream::{self, Stream, StreamExt};
use leveret_workload::body::{self, Order};
use leveret_workload::{Feature, Job, Workload};

pub use self::amqprs::Amqprs;
pub use self::lapin::Lapin;

const PREFETCH: u16 = 250;

/// The name and the text of a header.
pub type Note<'a> = (&'a str, &'a str);

/// A client's own calls, with nothing in between.
#[expect(async_fn_in_trait, missing_docs, reason = "it only lets the loop be written once")]
pub trait Client: Sized {
    type Channel;
    type Delivery;

    async fn connect(job: &Job) -> Result<Self>;
    async fn channel(&self, transacted: bool) -> Result<Self::Channel>;
    async fn subscribe(
        channel: &Self::Channel,
        queue: &str,
    ) -> Result<impl Stream<Item = Self::Delivery> + Send + Unpin>;
    /// The tag and the body.
    fn open(delivery: &Self::Delivery) -> (u64, &[u8]);
    /// Publishes a copy, with more headers.
    async fn forward(
        channel: &Self::Channel,
        from: Self::Delivery,
        to: &str,
        notes: &[Note<'_>],
    ) -> Result<()>;
    async fn ack(channel: &Self::Channel, tag: u64, multiple: bool) -> Result<()>;
    async fn commit(channel: &Self::Channel) -> Result<()>;
}

/// Consumes on as many channels as the job's layout has.
pub async fn consume<C: Client>(job: &Job, messages_per_ack: u64) -> Result<()> {
    let channels: Vec<&[String]> = match job.feature {
        Feature::Simple => vec![&job.queues; job.max.into()],
        Feature::Direct => job.queues.chunks(1).collect::<Vec<_>>().repeat(job.max.into()),
        _ => vec![&job.queues],
    };
    let (workload, count) = (Workload::start(job), channels.len());
    workload.report_ticks(move || count);
    #[allow(deprecated, reason = "it is the provider that leveret uses")]
    rustls::crypto::ring::default_provider().install_default().ok();
    let connection = C::connect(job).await?;
    let run = |queues| run(&connection, queues, job, workload, messages_per_ack);
    try_join_all(channels.into_iter().map(run)).await?;
    bail!("the subscriptions ended")
}

async fn run<C: Client>(
    connection: &C,
    queues: &[String],
    job: &Job,
    workload: &Workload,
    messages_per_ack: u64,
) -> Result<()> {
    let channel = connection.channel(job.feature == Feature::Transacted).await?;
    let mut publisher = None;
    if matches!(job.feature, Feature::Parking | Feature::Reply) {
        let connection = C::connect(job).await?;
        publisher = Some((connection.channel(true).await?, connection));
    }
    let out = publisher.as_ref().map_or(&channel, |(out, _)| out);
    let mut streams = Vec::new();
    for queue in queues {
        streams.push(C::subscribe(&channel, queue).await?);
    }
    // What leveret writes on a parked copy.
    let notes = [
        ("x-exception-message", "bad"),
        ("x-original-exchange", ""),
        ("x-original-routingKey", &job.queue),
        ("x-leveret-queue", &job.queue),
        ("x-leveret-attempts", "1"),
        ("x-leveret-parked-at", "1800000000"),
    ];

    let (mut deliveries, mut acks) = (merge(streams), Acks::new(job, messages_per_ack));
    while let Some(delivery) = deliveries.next().await {
        let (tag, body) = C::open(&delivery);
        handle(job, workload, body).await?;
        match job.feature {
            Feature::Parking if body::is_bad(body) => {
                C::forward(out, delivery, &job.parking_queue, &notes).await?;
            }
            Feature::Reply | Feature::Transacted => {
                C::forward(out, delivery, &job.output_queue, &[]).await?;
            }
            _ => {}
        }
        let Some(tag) = acks.finish(tag) else { continue };
        if publisher.is_some() {
            C::commit(out).await?;
        }
        C::ack(&channel, tag, messages_per_ack > 1).await?;
        if job.feature == Feature::Transacted {
            C::commit(out).await?;
        }
    }
    Ok(())
}

/// Merging has a cost, which a loop over one queue should not pay.
fn merge<S: Stream + Unpin>(streams: Vec<S>) -> impl Stream<Item = S::Item> + Unpin {
    match <[S; 1]>::try_from(streams) {
        Ok([only]) => Either::Left(only),
        Err(streams) => Either::Right(stream::select_all(streams)),
    }
}

async fn handle(job: &Job, workload: &Workload, body: &[u8]) -> Result<()> {
    match job.feature {
        Feature::Json => {
            black_box(serde_json::from_slice::<Order>(body)?);
            workload.handle(&[]).await;
        }
        Feature::Gzip => {
            let mut unpacked = Vec::new();
            GzDecoder::new(body).read_to_end(&mut unpacked)?;
            workload.handle(&unpacked).await;
        }
        _ => workload.handle(body).await,
    }
    Ok(())
}

/// Says when a cumulative ack is due. Merged queues finish out of the order of their tags.
struct Acks {
    messages_per_ack: u64,
    last: u64,
    acked: u64,
    /// All tags up to this one are finished.
    finished: u64,
    early: BinaryHeap<Reverse<u64>>,
}

impl Acks {
    fn new(job: &Job, messages_per_ack: u64) -> Self {
        let early = BinaryHeap::new();
        Self { messages_per_ack, last: job.messages, acked: 0, finished: 0, early }
    }

    fn finish(&mut self, tag: u64) -> Option<u64> {
        self.early.push(Reverse(tag));
        while self.early.peek() == Some(&Reverse(self.finished + 1)) {
            self.early.pop();
            self.finished += 1;
        }
        let due = (self.acked + self.messages_per_ack).min(self.last).max(self.acked + 1);
        (self.finished >= due).then(|| {
            self.acked = self.finished;
            self.acked
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ack_covers_only_what_is_finished_and_the_last_is_not_held() {
        let early = BinaryHeap::new();
        let mut acks = Acks { messages_per_ack: 2, last: 4, acked: 0, finished: 0, early };
        assert_eq!([2, 3, 1, 4].map(|tag| acks.finish(tag)), [None, None, Some(3), Some(4)]);
    }
}
