//! Timers that only watch a container: idle events and gauges.

use std::future::pending;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Event;
use super::engine::Engine;
use super::roster::Roster;
use crate::telemetry::set_gauges;

pub(super) async fn run<Never>(engine: &Engine, roster: &Roster) -> Never {
    tokio::join!(announce_idleness(engine, roster), sample_gauges(engine, roster));
    pending().await
}

/// Every second while the figures move, and every five while they do not.
async fn sample_gauges(engine: &Engine, roster: &Roster) {
    let mut last = None;
    while cfg!(feature = "metrics") {
        let status = roster.status();
        set_gauges(&engine.name, &status);
        let is_still = last.replace(status) == Some(status);
        sleep(Duration::from_secs(if is_still { 5 } else { 1 })).await;
    }
}

/// Looks four times an interval, so that handling a message need not read the clock for this.
async fn announce_idleness(engine: &Engine, roster: &Roster) {
    let Some(interval) = engine.settings.idle_after else { return };
    let (mut handled, mut since, mut announced) = (0, Instant::now(), Instant::now());
    loop {
        sleep(interval / 4).await;
        let (status, now) = (roster.status(), Instant::now());
        let total = status.succeeded + status.failed;
        if std::mem::replace(&mut handled, total) != total || status.running > 0 {
            (since, announced) = (now, now);
        } else if now - announced >= interval {
            announced = now;
            engine.emit(Event::Idle { time: now - since });
        }
    }
}
