//! A queue, replicas and a shared downstream, as discrete events.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::num::NonZeroU16;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use crate::policy::prefetch::{Demand, Resize, Sizer};
use crate::scaler::{AdaptiveScaler, Limits, Load, Scaler, Times};

const TICK: f64 = 0.01;

type Cost = Box<dyn Fn(&mut Rng, usize) -> f64>;

/// Times are in seconds.
pub(super) struct World {
    pub(super) backlog: usize,
    /// Messages that come later, at random: how many, and how many a second.
    pub(super) arrivals: (usize, f64),
    /// The time of a job on an idle downstream, given its number.
    pub(super) cost: Cost,
    /// How much slower a call is, given the calls under way and the share of jobs done.
    pub(super) slowdown: Box<dyn Fn(f64, f64) -> f64>,
    pub(super) range: (usize, usize),
    pub(super) replicas: usize,
    pub(super) round_trip: f64,
}

#[derive(Default)]
pub(super) struct Run {
    pub(super) seconds: f64,
    /// The first replica's changes of concurrency: when, and to what.
    pub(super) changes: Vec<(f64, usize)>,
    /// From each message's arrival to the start of its handler.
    pub(super) waits: Vec<f64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive,
    Tick(usize),
    Deliver(usize, Duration),
    Finish(usize, Duration),
    Credit(usize),
}

struct Replica {
    scaler: AdaptiveScaler,
    sizer: Sizer,
    limit: usize,
    prefetch: NonZeroU16,
    unacked: usize,
    buffer: VecDeque<Duration>,
    running: usize,
    times: Times,
    pace: Option<Duration>,
}

struct Simulation<'a> {
    world: &'a World,
    random: Rng,
    epoch: Instant,
    now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    queue: VecDeque<Duration>,
    replicas: Vec<Replica>,
    arrived: usize,
    done: usize,
    run: Run,
}

impl World {
    pub(super) fn jobs(&self) -> usize {
        self.backlog + self.arrivals.0
    }

    pub(super) fn run(&self, seed: u64) -> Run {
        let replica = |_| Replica {
            scaler: AdaptiveScaler::default(),
            sizer: Sizer::default(),
            limit: self.range.0,
            prefetch: NonZeroU16::MIN,
            unacked: 0,
            buffer: VecDeque::new(),
            running: 0,
            times: Times::default(),
            pace: None,
        };
        let mut simulation = Simulation {
            world: self,
            random: Rng::with_seed(seed),
            epoch: Instant::now(),
            now: Duration::ZERO,
            events: BinaryHeap::new(),
            queue: vec![Duration::ZERO; self.backlog].into(),
            replicas: (0..self.replicas).map(replica).collect(),
            arrived: 0,
            done: 0,
            run: Run::default(),
        };
        simulation.play();
        Run { seconds: simulation.now.as_secs_f64(), ..simulation.run }
    }
}

impl Simulation<'_> {
    fn after(&mut self, seconds: f64, event: Event) {
        self.events.push(Reverse((self.now + Duration::from_secs_f64(seconds), event)));
    }

    fn play(&mut self) {
        self.after(0.0, Event::Arrive);
        for replica in 0..self.replicas.len() {
            let phase = self.random.f64() * TICK;
            self.after(phase, Event::Tick(replica));
        }
        while self.done < self.world.jobs() {
            let Reverse((now, event)) = self.events.pop().expect("ticks never end");
            self.now = now;
            match event {
                Event::Arrive if self.arrived < self.world.arrivals.0 => {
                    self.arrived += 1;
                    self.queue.push_back(now);
                    let gap = -(1.0 - self.random.f64()).ln() / self.world.arrivals.1;
                    self.after(gap, Event::Arrive);
                }
                Event::Arrive => {}
                Event::Tick(replica) => self.tick(replica),
                Event::Deliver(replica, arrived) => {
                    self.replicas[replica].buffer.push_back(arrived)
                }
                Event::Finish(replica, time) => {
                    self.done += 1;
                    self.replicas[replica].running -= 1;
                    self.replicas[replica].times.record(time);
                    self.after(self.world.round_trip / 2.0, Event::Credit(replica));
                }
                Event::Credit(replica) => self.replicas[replica].unacked -= 1,
            }
            (0..self.replicas.len()).for_each(|replica| self.advance(replica));
        }
    }

    /// Delivers what the window allows, and starts what the limit allows.
    fn advance(&mut self, index: usize) {
        while self.replicas[index].unacked < self.replicas[index].prefetch.get().into()
            && let Some(arrived) = self.queue.pop_front()
        {
            self.replicas[index].unacked += 1;
            self.after(self.world.round_trip / 2.0, Event::Deliver(index, arrived));
        }
        while self.replicas[index].running < self.replicas[index].limit
            && let Some(arrived) = self.replicas[index].buffer.pop_front()
        {
            self.replicas[index].running += 1;
            let calls = self.replicas.iter().map(|replica| replica.running).sum::<usize>();
            let progress = self.done as f64 / self.world.jobs() as f64;
            // No real handler takes exactly the same time twice.
            let time = (self.world.cost)(&mut self.random, self.run.waits.len())
                * (self.world.slowdown)(calls as f64, progress)
                * (0.98 + 0.04 * self.random.f64());
            self.run.waits.push((self.now - arrived).as_secs_f64());
            self.after(time, Event::Finish(index, Duration::from_secs_f64(time)));
        }
    }

    fn tick(&mut self, index: usize) {
        self.after(TICK, Event::Tick(index));
        let (replica, now) = (&mut self.replicas[index], self.epoch + self.now);
        let (min, max) = self.world.range;
        let times = std::mem::take(&mut replica.times);
        let mut load = Load::new(now, Limits::new(replica.limit, min..=max));
        (load.running, load.waiting, load.succeeded) =
            (replica.running, replica.buffer.len(), times);
        if let Some(scale) = replica.scaler.on_load(&load) {
            assert!((min..=max).contains(&scale.to), "{scale:?} is out of range");
            replica.limit = scale.to;
            if index == 0 {
                self.run.changes.push((self.now.as_secs_f64(), scale.to));
            }
        }
        replica.pace = times.mean().or(replica.pace);
        let demand = Demand {
            slots: replica.limit as f64,
            may_grow: replica.limit < max,
            pace: replica.pace,
            rate: times.count() as f64 / TICK,
            round_trip: Duration::from_secs_f64(self.world.round_trip),
            ..Demand::default()
        };
        let unfinished = (replica.running + replica.buffer.len()) as u64;
        if let Some(Resize::To(size) | Resize::Shed(size)) =
            replica.sizer.review(now, replica.prefetch, unfinished, &demand)
        {
            replica.prefetch = size;
        }
    }
}
