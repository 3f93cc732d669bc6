//! The live line of each listener.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use leveret::{Container, Registry};
use tokio::task::JoinSet;

use crate::terminal::{self, Terminal};

const TICK: Duration = Duration::from_millis(250);
/// The weight of the latest tick in the rate.
const SMOOTHING: f64 = 0.25;

/// Shows the lines until the result is dropped.
pub(super) fn show(registry: Registry, terminal: &Terminal) -> impl Drop + use<> {
    let (terminal, mut task) = (terminal.clone(), JoinSet::new());
    task.spawn(async move {
        let mut lines = HashMap::new();
        loop {
            for (name, container) in registry.containers() {
                let new = || {
                    (
                        terminal
                            .live("{spinner:.green} {prefix:.bold} {wide_msg}")
                            .with_prefix(terminal::line(name)),
                        Rate::new(),
                    )
                };
                let (line, rate) = lines.entry(name).or_insert_with(new);
                line.set_message(describe(&container, rate));
                line.tick();
            }
            tokio::time::sleep(TICK).await;
        }
    });
    task
}

fn describe(container: &Container, rate: &mut Rate) -> String {
    let (status, overall) = (container.status(), container.health().overall);
    let figures = format!(
        "{} done · {} failed · {:.0}/s · {} of {} busy · {} waiting",
        HumanCount(status.succeeded),
        HumanCount(status.failed),
        rate.update(status.succeeded),
        status.running,
        status.concurrency,
        status.buffered,
    );
    format!("{} · {}", overall.state, overall.cause.as_deref().map_or(figures, terminal::line))
}

struct Rate {
    per_second: f64,
    count: u64,
    at: Instant,
}

impl Rate {
    fn new() -> Self {
        Self { per_second: 0.0, count: 0, at: Instant::now() }
    }

    fn update(&mut self, count: u64) -> f64 {
        let latest =
            count.saturating_sub(self.count) as f64 / self.at.elapsed().max(TICK).as_secs_f64();
        let per_second = self.per_second + SMOOTHING * (latest - self.per_second);
        *self = Self { per_second, count, at: Instant::now() };
        per_second
    }
}
