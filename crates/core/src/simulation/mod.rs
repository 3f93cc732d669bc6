//! The real scaler and prefetch sizing on virtual time, over many seeds.
//!
//! `cargo test -p leveret-core simulation -- --nocapture` prints the figures.

mod model;

use fastrand::Rng;
use model::World;

const SEEDS: u64 = 12;

fn burst(jobs: usize, seconds: f64, max: usize) -> World {
    World {
        backlog: jobs,
        arrivals: (0, 0.0),
        cost: Box::new(move |_, _| seconds),
        slowdown: Box::new(|_, _| 1.0),
        range: (1, max),
        replicas: 1,
        round_trip: 0.0005,
    }
}

fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// With a sigma of 1 and a mean of 1.
fn log_normal(random: &mut Rng) -> f64 {
    let normal = (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    (normal - 0.5).exp()
}

/// Past `knee` calls at once, throughput falls.
fn collapse(calls: f64, knee: f64) -> f64 {
    if calls <= knee { 1.0 } else { calls / knee * (1.0 + (calls - knee) / (2.0 * knee)) }
}

impl World {
    fn spread(self, factor: fn(&mut Rng) -> f64) -> Self {
        let cost = self.cost;
        Self { cost: Box::new(move |random, job| cost(random, job) * factor(random)), ..self }
    }

    fn slowed(self, slowdown: impl Fn(f64, f64) -> f64 + 'static) -> Self {
        Self { slowdown: Box::new(slowdown), ..self }
    }

    /// Whether every seed ends within `limit` times `ideal` seconds.
    #[must_use]
    fn meets(&self, name: &str, ideal: f64, limit: f64) -> bool {
        let mut ratios: Vec<_> = (0..SEEDS).map(|seed| self.run(seed).seconds / ideal).collect();
        ratios.sort_by(f64::total_cmp);
        let (median, worst) = (ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
        println!("{name}: {median:.2} of the ideal time, {worst:.2} at worst, limit {limit}");
        worst <= limit
    }
}

fn all(results: impl IntoIterator<Item = bool>) -> bool {
    results.into_iter().filter(|met| !met).count() == 0
}

#[test]
fn a_burst_takes_little_more_than_the_ideal_time() {
    assert!(all([
        burst(20_000, 0.02, 64).meets("burst", 6.25, 1.1),
        burst(20_000, 0.02, 64).spread(log_normal).meets("uneven", 6.25, 1.3),
        burst(500, 2.0, 50).meets("long", 20.0, 1.15),
        burst(100_000, 1.0, 10_000).meets("wide", 10.0, 1.25),
        World { round_trip: 0.05, ..burst(40_000, 0.02, 64) }.meets("far", 12.5, 1.15),
    ]));
}

#[test]
fn handler_times_from_a_tenth_of_a_millisecond_to_a_minute() {
    assert!(all([(1e-4, 80_000, 4), (1e-3, 40_000, 16), (0.2, 4_000, 40), (60.0, 200, 20)].map(
        |(seconds, jobs, max)| {
            let ideal = jobs as f64 * seconds / max as f64;
            burst(jobs, seconds, max).meets(&format!("{seconds} s"), ideal, 1.15)
        }
    )));
}

#[test]
fn finds_a_knee_wherever_it_is() {
    assert!(all([3.0, 7.0, 16.0, 24.0, 45.0, 100.0].map(|knee| {
        let world = burst(2_000 * knee as usize, 0.01, 256).slowed(move |n, _| collapse(n, knee));
        world.meets(&format!("knee {knee}"), 20.0, 1.11)
    })));
}

#[test]
fn finds_a_knee_through_noise_and_slow_jobs() {
    let knee = |jobs, seconds| burst(jobs, seconds, 256).slowed(|n, _| collapse(n, 20.0));
    assert!(all([
        knee(40_000, 0.01).spread(exponential).meets("exponential", 20.0, 1.3),
        knee(40_000, 0.01).spread(log_normal).meets("log-normal", 20.0, 1.3),
        knee(20_000, 0.1).meets("100 ms", 100.0, 1.12),
        knee(20_000, 1.0).meets("1 s", 1000.0, 1.3),
    ]));
}

#[test]
fn follows_a_knee_that_moves() {
    assert!(all([[32.0, 8.0, 32.0], [10.0, 50.0, 20.0]].map(|knees: [f64; 3]| {
        let ideal = knees.iter().map(|knee| 40_000.0 / 3.0 * 0.01 / knee).sum();
        let slowdown = move |n, done: f64| collapse(n, knees[(done * 3.0) as usize]);
        burst(40_000, 0.01, 256).slowed(slowdown).meets(&format!("{knees:?}"), ideal, 1.17)
    })));
}

#[test]
fn stays_near_the_size_of_a_pool() {
    for (pool, seconds, jobs) in [(2.0, 0.0005, 20_000), (24.0, 0.02, 24_000)] {
        let world = burst(jobs, seconds, 256).slowed(move |n, _| (n / pool).max(1.0));
        assert!(world.meets(&format!("pool {pool}"), jobs as f64 * seconds / pool, 1.1));
        let last = world.run(0).changes.last().unwrap().1;
        assert!(last as f64 <= 2.0 * pool, "{last} slots for a pool of {pool}");
    }
}

#[test]
fn many_cheap_steps_down_do_not_add_up() {
    // Throughput nears that of 8 calls ever more slowly, and is noisy enough for a ramp to pass it.
    let world = burst(200_000, 0.002, 64).spread(exponential).slowed(|n, _| 1.0 + n / 8.0);
    let (_, peak) = *world.run(0).changes.iter().max_by_key(|(_, level)| level).unwrap();
    let ideal = 200_000.0 * 0.002 * (1.0 / peak as f64 + 1.0 / 8.0);
    assert!(world.meets("soft limit", ideal, 1.25));
}

#[test]
fn replicas_share_a_downstream() {
    assert!(all([(2, 1.15), (4, 1.35), (8, 1.7)].map(|(replicas, limit)| {
        let world = burst(96_000, 0.02, 128).slowed(|n, _| collapse(n, 32.0));
        World { replicas, ..world }.meets(&format!("{replicas} replicas"), 60.0, limit)
    })));
}

#[test]
fn a_few_slow_jobs_do_not_make_the_others_wait() {
    let cost = Box::new(|random: &mut Rng, _| if random.f64() < 0.01 { 1.0 } else { 0.005 });
    let world = World { arrivals: (60_000, 2_000.0), cost, ..burst(0, 0.0, 64) };
    for seed in 0..SEEDS {
        let mut waits = world.run(seed).waits;
        waits.sort_by(f64::total_cmp);
        let p99 = waits[waits.len() * 99 / 100];
        println!("skew: p99 wait {:.1} ms", p99 * 1e3);
        assert!(p99 < 0.005, "seed {seed}: {p99}");
    }
}

#[test]
fn sinks_to_the_minimum_under_a_trickle_and_stays_there() {
    let cost = Box::new(|_: &mut Rng, job| if job < 5_000 { 0.02 } else { 0.002 });
    let world = World { arrivals: (12_000, 100.0), cost, ..burst(5_000, 0.0, 64) };
    for seed in 0..SEEDS {
        let changes = world.run(seed).changes;
        let &(when, level) = changes.last().unwrap();
        assert!(level == 1 && when < 20.0, "seed {seed}: {changes:?}");
    }
}
