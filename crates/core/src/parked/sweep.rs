//! One pass through a parking queue.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::reader::Reader;
use super::{ParkedMessage, Progress, Query};
use crate::amqp::{Publication, Queue, Value};
use crate::backend::{Delivery, ErrorKind};
use crate::message::headers::{QUEUE, STREAM};
use crate::settings::check_queue;
use crate::{Error, Message, Result, copies};

const PAGE: u64 = 2048;

type Look<'a> = &'a mut (dyn FnMut(&ParkedMessage) + Send);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Look,
    /// Chooses as a replay would, and changes nothing.
    Rehearse,
    Replay,
    Purge,
}

impl Action {
    fn removes(self) -> bool {
        matches!(self, Self::Replay | Self::Purge)
    }

    fn restores(self) -> bool {
        matches!(self, Self::Replay | Self::Rehearse)
    }
}

struct Sweep<'a> {
    parked: Query<'a>,
    action: Action,
    reader: Reader,
    progress: Progress,
    /// When the rate allows the next publish.
    turn: Instant,
}

impl Query<'_> {
    pub(super) async fn sweep(self, action: Action, look: Look<'_>) -> Result<Progress> {
        let broker = self.broker.clone();
        let swept = async {
            let progress = Progress { total: self.survey(action).await?, ..Progress::default() };
            let reader = Reader::new(broker.clone(), self.parking.clone());
            let mut sweep = Sweep { parked: self, action, reader, progress, turn: Instant::now() };
            let ran = sweep.run(look).await;
            ran.and(sweep.reader.close().await).map(|()| sweep.progress)
        };
        let swept = swept.await;
        broker.close_idle().await;
        swept
    }

    /// Makes sure that the sweep can do no harm, and counts the messages.
    fn survey(&self, action: Action) -> impl Future<Output = Result<u64>> + Send + use<> {
        let (broker, queue, parking) =
            (self.broker.clone(), self.queue.clone(), self.parking.clone());
        let takes_all = action.removes() && self.filter.is_none() && !self.is_shared();
        let is_harmless = self.risks_delivery_limit || takes_all;
        // A super stream is no queue.
        let needs_queue = action.restores() && !self.appends;
        async move {
            check_queue(&queue).and(check_queue(&parking))?;
            if queue == parking {
                return Err(Error::setting("parking_queue", "it is the queue itself"));
            }
            if needs_queue && broker.inspect_queue(&queue).await?.is_none() {
                let partition = broker.inspect_queue(&format!("{queue}-0")).await;
                let is_super_stream = matches!(partition, Ok(Some(_)));
                return Err(if is_super_stream {
                    would_append()
                } else {
                    Error::MissingQueue(queue)
                });
            }
            let count = async || match broker.inspect_queue(&parking).await? {
                Some(info) => Ok(u64::from(info.ready)),
                None => Err(Error::NoParkingQueue(parking.clone())),
            };
            let mut total = count().await?;
            if total == 0 {
                // A quorum queue also says 0 when its leader is slow to answer.
                sleep(Duration::from_millis(100)).await;
                total = count().await?;
            }
            if total > 0 && !is_harmless && may_drop(&broker, &parking).await? {
                let problem = format!(
                    "{parking:?} may have a delivery limit, which each read counts toward: it was \
                     not declared by leveret, or this user lacks the right to configure it and so \
                     cannot tell; to read it all the same, set `risk_delivery_limit`"
                );
                return Err(Error::setting("parking_queue", problem));
            }
            Ok(total)
        }
    }

    fn is_shared(&self) -> bool {
        self.parking != copies::default_parking_name(&self.queue)
    }

    /// Takes a copy for one of this queue, or of the partition that it names if this is a super stream.
    fn open(&self, copy: Arc<dyn Delivery>) -> ParkedMessage {
        let origin = copy.header(QUEUE).filter(|_| copy.header(STREAM).is_some());
        let is_partition = |name: &&str| {
            let rest = name.strip_prefix(&self.queue);
            rest.is_some_and(|rest| rest.starts_with('-')) && !self.is_shared()
        };
        let partition = origin.as_ref().and_then(Value::as_str).filter(is_partition);
        ParkedMessage(Message::new(copy, partition.unwrap_or(&self.queue)))
    }

    fn chooses(&mut self, message: &ParkedMessage) -> bool {
        message.is_from_its_queue().unwrap_or_else(|| !self.is_shared())
            && self.filter.as_mut().is_none_or(|filter| filter(message))
    }
}

fn would_append() -> Error {
    let problem = "these messages came from a stream, and every reader of it would get them again; \
                   to replay them all the same, set `append_to_stream`";
    Error::setting("append_to_stream", problem)
}

/// False if the queue is known to be one of ours, or a plain classic one.
async fn may_drop(broker: &crate::Broker, parking: &str) -> Result<bool> {
    let classic = Queue::durable(parking).argument("x-queue-type", "classic");
    for harmless in [copies::parking_queue(parking), classic] {
        match broker.declare(harmless).await {
            Err(Error::Mismatch { .. }) => {}
            Err(error) if error.kind() == Some(ErrorKind::AccessRefused) => break,
            declared => return declared.map(|_| false),
        }
    }
    Ok(true)
}

impl Sweep<'_> {
    async fn run(&mut self, look: Look<'_>) -> Result<()> {
        // A quorum queue serves returned messages first, and puts ours behind those. So to keep
        // the order, once one is held all of them must be read.
        let mut is_among_returned = false;
        self.report();
        while let Some(size) = self.next_page(is_among_returned && self.reader.holds_any()) {
            let page = self.reader.page(size).await?;
            let Some(last) = page.last() else { break };
            is_among_returned = last.redelivered();
            self.progress.examined += page.len() as u64;
            let (mut tags, mut restored) = (Vec::new(), Vec::new());
            for delivery in page {
                if self.wanted() == tags.len() as u64 {
                    break;
                }
                let (tag, message) = (delivery.tag(), self.parked.open(delivery));
                if !self.parked.chooses(&message) {
                    continue;
                }
                if self.action.restores() {
                    if message.0.header(STREAM).is_some() && !self.parked.appends {
                        return Err(would_append());
                    }
                    let Some(publication) = message.restored() else {
                        self.progress.unfit += 1;
                        continue;
                    };
                    restored.push(publication);
                }
                look(&message);
                tags.push(tag);
            }
            match self.action {
                Action::Replay => self.replay(&tags, &restored).await?,
                _ => self.finish(&tags)?,
            }
            self.report();
        }
        Ok(())
    }

    fn wanted(&self) -> u64 {
        if self.progress.interrupted { 0 } else { self.parked.limit - self.progress.selected }
    }

    fn next_page(&mut self, must_go_on: bool) -> Option<NonZeroU16> {
        if !self.progress.interrupted {
            self.progress.interrupted = (&mut self.parked.stop).now_or_never().is_some();
        }
        let mut size = PAGE.min(self.progress.total.saturating_sub(self.progress.examined));
        if self.wanted() == 0 && !must_go_on {
            return None;
        }
        if self.action.removes() && self.parked.filter.is_none() && !self.reader.holds_any() {
            // No more than can leave, and do so well within the broker's ack timeout.
            let in_a_minute = self.parked.rate.map_or(PAGE, |rate| (rate * 60.0).ceil() as u64);
            size = size.min(self.wanted()).min(in_a_minute.max(1));
        }
        NonZeroU16::new(size as u16)
    }

    /// Under a rate, in slices of a twentieth of a second.
    async fn replay(&mut self, tags: &[u64], messages: &[Publication]) -> Result<()> {
        let rate = self.parked.rate;
        let slice = rate.map_or(PAGE as usize, |rate| (rate / 20.0).ceil() as usize);
        for (tags, messages) in tags.chunks(slice).zip(messages.chunks(slice)) {
            if let Some(rate) = rate {
                self.turn = self.turn.max(Instant::now());
                tokio::select! {
                    biased;
                    () = &mut self.parked.stop => {
                        self.progress.interrupted = true;
                        break;
                    }
                    () = sleep_until(self.turn) => {}
                }
                self.turn += Duration::from_secs_f64(tags.len() as f64 / rate);
            }
            self.parked.broker.publish_all(messages).await?;
            self.finish(tags)?;
            self.report();
        }
        Ok(())
    }

    fn finish(&mut self, tags: &[u64]) -> Result<()> {
        self.progress.selected += tags.len() as u64;
        if self.action.removes() { self.reader.take(tags) } else { Ok(()) }
    }

    fn report(&mut self) {
        (self.parked.on_progress)(self.progress);
    }
}
