//! Measures what one consumer's windows must supply, for automatic prefetch.

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::consumer::{Subscription, Traffic};
use crate::container::work::Crew;
use crate::policy::prefetch::{Demand, Resize, Sizer};
use crate::{BlockingQueueConsumer, Layout};

/// Reviews come this often after a change, and ever less often while nothing changes.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(200));
/// How far to look past messages that fail while the breaker is open, or that wait for a key whose
/// pace is unknown.
const LOOK_PAST: usize = 100;
/// How much work may wait for its key.
const KEY_WAIT: Duration = Duration::from_secs(30);
/// The most messages to take from a queue on the evidence of others alone.
const MOST_GUESSED: usize = 32;

pub(super) struct Tuner {
    crew: Arc<Crew>,
    lanes: HashMap<Arc<str>, Lane>,
    /// The crew's turns at the last review, and their mean time.
    turns: (u64, Duration),
    pace: Option<Duration>,
    reviewed: Instant,
    pause: Duration,
    idle: bool,
}

#[derive(Default)]
struct Lane {
    seen: Traffic,
    rate: f64,
    body: u64,
    sizer: Sizer,
    /// The size of the last resize, unless that window has been shed.
    window: Option<NonZeroU16>,
}

impl Tuner {
    pub(super) fn new(crew: Arc<Crew>) -> Self {
        let (lanes, turns) = Default::default();
        Self {
            crew,
            lanes,
            turns,
            pace: None,
            reviewed: Instant::now(),
            pause: PAUSES.0,
            idle: true,
        }
    }

    /// The prefetch for a new subscription, one of `queues`.
    pub(super) fn initial(
        &mut self,
        consumer: &BlockingQueueConsumer,
        queue: &Arc<str>,
        queues: usize,
    ) -> NonZeroU16 {
        if let Some(count) = self.fixed() {
            return count;
        }
        let Lane { body, window, .. } = self.lanes.remove(queue).unwrap_or_default();
        self.lanes.insert(queue.clone(), Lane { body, window, ..Lane::default() });
        let needed = Demand { body, ..self.share(queues) }.needed();
        let needed = needed.max(self.guess(consumer, body, queues));
        if std::mem::take(&mut self.idle) {
            (self.pause, self.reviewed) = (PAUSES.0, Instant::now());
        }
        // A quorum queue puts returned messages behind those returned before. Taking them all
        // again keeps their order through another return.
        window.filter(|_| self.crew.engine.is_ordered()).map_or(needed, |last| last.max(needed))
    }

    /// What the queues that are already being served suggest for another, which spares most of
    /// many queues a resize. Since this one may differ, it takes many of them to suggest much.
    fn guess(&self, consumer: &BlockingQueueConsumer, body: u64, queues: usize) -> NonZeroU16 {
        let traffic = consumer.subscriptions().values().map(Subscription::traffic);
        let bodies = traffic.filter(|it| it.finished > 0).map(|it| it.bytes / it.received);
        let (served, body) =
            bodies.fold((0_usize, body), |(n, most), body| (n + 1, most.max(body)));
        let (count, time) = self.crew.tally.lock().turns;
        let pace = (count > 0).then(|| time.div_f64(count as f64));
        let alike = Demand { body, pace, rate: u32::MAX.into(), ..self.share(queues) }.ample();
        NonZeroU16::new(served.saturating_pow(2).min(MOST_GUESSED) as u16)
            .map_or(NonZeroU16::MIN, |most| most.min(alike))
    }

    /// Waits until a review is due. An idle consumer sets no timer.
    pub(super) async fn due(&mut self) {
        if self.fixed().is_some() {
            return std::future::pending().await;
        }
        if self.idle {
            tokio::select! {
                () = self.crew.activity.notified() => {}
                () = self.crew.demand_changed.notified() => {}
            }
            (self.idle, self.pause, self.reviewed) = (false, PAUSES.0, Instant::now());
        }
        sleep_until(self.reviewed + PAUSES.0).await;
        tokio::select! {
            () = sleep_until(self.reviewed + self.pause) => {}
            () = self.crew.demand_changed.notified() => self.pause = PAUSES.0,
        }
    }

    /// Says which windows should change.
    pub(super) fn review(&mut self, consumer: &BlockingQueueConsumer) -> Vec<(Arc<str>, Resize)> {
        let now = Instant::now();
        let elapsed = (now - std::mem::replace(&mut self.reviewed, now)).as_secs_f64();
        let turns = self.crew.tally.lock().turns;
        let (count, time) = std::mem::replace(&mut self.turns, turns);
        if turns.0 > count {
            self.pace = Some((turns.1 - time).div_f64((turns.0 - count) as f64));
        }
        self.lanes.retain(|queue, _| consumer.subscriptions().contains_key(queue));
        let mut active = Vec::new();
        for (queue, subscription) in consumer.subscriptions() {
            let (lane, traffic) =
                (self.lanes.entry(queue.clone()).or_default(), subscription.traffic());
            let seen = std::mem::replace(&mut lane.seen, traffic);
            lane.rate = (traffic.finished - seen.finished) as f64 / elapsed.max(1e-3);
            let body = (traffic.bytes - seen.bytes).checked_div(traffic.received - seen.received);
            // Quick to believe in large bodies, slow to forget them.
            lane.body = body.map_or(lane.body, |body| body.max(lane.body - lane.body / 8));
            let unfinished = subscription.unfinished();
            if unfinished > 0 || traffic.finished > seen.finished {
                active.push((queue, subscription.prefetch, unfinished));
            }
        }
        self.idle = active.is_empty() && self.crew.unfinished() == 0 && self.pause == PAUSES.1;
        let share = Demand { round_trip: consumer.round_trip(), ..self.share(active.len()) };
        let changes: Vec<_> = active
            .into_iter()
            .filter_map(|(queue, prefetch, unfinished)| {
                let lane = self.lanes.get_mut(queue)?;
                let rate = lane.rate.min(self.crew.engine.settings.rate_limit.unwrap_or(f64::MAX));
                let demand = Demand { rate, body: lane.body, ..share.clone() };
                let change = lane.sizer.review(now, prefetch, unfinished, &demand)?;
                lane.window.take_if(|_| matches!(change, Resize::Shed(_)));
                Some((queue.clone(), change))
            })
            .collect();
        self.pause = (self.pause * 2).min(PAUSES.1);
        changes
    }

    /// Notes that `queue` has a new subscription, whose counts start at zero.
    pub(super) fn resized(&mut self, queue: &str, to: NonZeroU16) {
        if let Some(lane) = self.lanes.get_mut(queue) {
            (lane.seen, lane.window) = (Traffic::default(), Some(to));
        }
        self.pause = PAUSES.0;
    }

    pub(super) fn fixed(&self) -> Option<NonZeroU16> {
        let engine = &self.crew.engine;
        let count = engine.settings.fixed_prefetch(engine.plan.borrow().concurrency.max)?;
        NonZeroU16::new(count.try_into().unwrap_or(u16::MAX))
    }

    /// How long the last message in the buffer will wait, if they run one after another.
    pub(super) fn longest_wait(&self) -> Duration {
        let (ready, blocked) = self.crew.buffer.ready_and_blocked();
        self.pace.unwrap_or_default().saturating_mul((ready + blocked) as u32)
    }

    /// What falls to each of `queues` busy queues.
    fn share(&self, queues: usize) -> Demand {
        let (crew, engine, queues) = (&self.crew, &self.crew.engine, queues.max(1));
        let plan = engine.plan.borrow();
        let range = plan.concurrency;
        let (floor, channels) = match engine.settings.layout() {
            Layout::Pooled => (range.min, 1),
            Layout::Simple => (1, range.max),
            Layout::Direct => (1, range.max * plan.queues.len().max(1)),
        };
        let least = engine.settings.least_prefetch();
        // Messages behind one key run one by one, so slow ones must not be fetched without end.
        let keepable = |pace| (KEY_WAIT.div_duration_f64(pace) as usize).max(crew.slots());
        let blocked = crew.buffer.ready_and_blocked().1.min(self.pace.map_or(LOOK_PAST, keepable));
        let aside = crew.aside.load(Relaxed) + blocked;
        let aside = if engine.gate.breaker_is_open() { aside.min(LOOK_PAST) } else { aside };
        Demand {
            slots: (crew.slots() * engine.settings.batch_size()) as f64 / queues as f64,
            least,
            floor: floor.div_ceil(queues).max(least),
            may_grow: range.min < range.max && crew.slots() < range.max,
            aside: aside.div_ceil(queues),
            sending: crew.sending.load(Relaxed).div_ceil(queues),
            pace: self.pace,
            budget: engine.settings.byte_budget / (channels * queues) as u64,
            other_channels: channels - 1,
            other_windows: queues - 1,
            ..Demand::default()
        }
    }
}
