//! Reads a flood of deliveries in fewer, larger pieces.
//!
//! The broker writes every few messages, and a client that keeps up pays for a wake-up and a
//! system call each time. Leaving the socket alone for a timer tick saves most of those. That is
//! free only while the broker has credit for longer than the tick, and a lone message never waits.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const TICK: Duration = Duration::from_millis(1);
/// This many deliveries in a tick are a flood.
const FLOOD: u32 = 16;
/// So are a quarter as many with this many bytes, or on a channel with this many consumers, whose
/// queues each send a few at a time.
const SMALL_FLOOD: (usize, u32) = (128 * 1024, 16);
/// Where deliveries cannot be counted, this many bytes in a tick are one.
pub(super) const TORRENT: usize = 256 * 1024;
/// A channel must have credit for this many times its deliveries in a tick, and for this many.
const RESERVE: (u32, u32) = (3, 64);

/// What the methods of one direction say of each channel's flow.
#[derive(Default)]
pub(super) struct Flow(BTreeMap<[u8; 2], Counts>);

#[derive(Default)]
struct Counts {
    deliveries: u32,
    consumers: u32,
    /// The last that was set.
    prefetch: u16,
}

impl Flow {
    pub(super) fn note(&mut self, channel: [u8; 2], method: &[u8]) {
        let mut change = |change: &dyn Fn(&mut Counts)| change(self.0.entry(channel).or_default());
        match *method {
            // basic.deliver, qos, consume and cancel; then channel.close and its answer.
            [0, 60, 0, 60, ..] => change(&|it| it.deliveries = it.deliveries.saturating_add(1)),
            [0, 60, 0, 10, _, _, _, _, high, low, ..] => {
                change(&|it| it.prefetch = u16::from_be_bytes([high, low]));
            }
            [0, 60, 0, 20, ..] => change(&|it| it.consumers += 1),
            [0, 60, 0, 30, ..] => change(&|it| it.consumers = it.consumers.saturating_sub(1)),
            [0, 20, 0, 40 | 41, ..] => _ = self.0.remove(&channel),
            _ => {}
        }
    }

    fn consumers(&self, channel: [u8; 2]) -> u32 {
        self.0.get(&channel).map_or(0, |it| it.consumers)
    }

    fn credit(&self, channel: [u8; 2]) -> u32 {
        self.0.get(&channel).map_or(0, |it| it.consumers.saturating_mul(it.prefetch.into()))
    }
}

pub(super) struct Pacer {
    pause: Pin<Box<Sleep>>,
    is_paused: bool,
    counting_since: Instant,
    /// Read since then.
    pub(super) bytes: usize,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self {
            pause: Box::pin(sleep(TICK)),
            is_paused: false,
            counting_since: Instant::now(),
            bytes: 0,
        }
    }

    /// Ready when the socket should be read.
    pub(super) fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_paused {
            ready!(self.pause.as_mut().poll(cx));
            (self.is_paused, self.counting_since) = (false, Instant::now());
        }
        Poll::Ready(())
    }

    /// Notes that a read has emptied the socket, and says whether a pause follows.
    pub(super) fn emptied(&mut self, inbound: &mut Flow, outbound: &Flow) -> bool {
        let now = Instant::now();
        let is_stale = now - self.counting_since > TICK;
        let deliveries: u32 = inbound.0.values().map(|it| it.deliveries).sum();
        let is_crowded = |channel| outbound.consumers(channel) >= SMALL_FLOOD.1;
        let counts_more = self.bytes >= SMALL_FLOOD.0 || inbound.0.keys().copied().any(is_crowded);
        if is_stale || deliveries >= if counts_more { FLOOD / 4 } else { FLOOD } {
            let has_reserve = |(channel, it): (&[u8; 2], &Counts)| {
                outbound.credit(*channel) >= it.deliveries.saturating_mul(RESERVE.0).max(RESERVE.1)
            };
            if !is_stale && inbound.0.iter().all(has_reserve) {
                self.pause(now);
            }
            inbound.0.clear();
            (self.counting_since, self.bytes) = (now, 0);
        }
        self.is_paused
    }

    /// The same for a protocol that is known only by its bytes, and has credit for megabytes.
    pub(super) fn emptied_of_bytes(&mut self) -> bool {
        let now = Instant::now();
        if self.bytes >= TORRENT {
            self.pause(now);
        }
        if self.is_paused || now - self.counting_since > TICK {
            (self.counting_since, self.bytes) = (now, 0);
        }
        self.is_paused
    }

    fn pause(&mut self, now: Instant) {
        // tokio rounds this up to its next tick.
        self.pause.as_mut().reset(now + TICK / 2);
        self.is_paused = true;
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    /// Whether a read of `deliveries` is followed by a pause. Another channel is narrow and idle.
    async fn pauses(consumers: u32, prefetch: u16, deliveries: u32) -> bool {
        let (mut pacer, mut inbound, mut outbound) =
            (Pacer::new(), Flow::default(), Flow::default());
        for (channel, prefetch) in [([0, 1], prefetch), ([0, 2], 1)] {
            let qos = [&[0, 60, 0, 10, 0, 0, 0, 0][..], &prefetch.to_be_bytes(), &[0]].concat();
            outbound.note(channel, &qos);
            (0..consumers).for_each(|_| outbound.note(channel, &[0, 60, 0, 20]));
        }
        (0..deliveries).for_each(|_| inbound.note([0, 1], &[0, 60, 0, 60]));
        let before = Instant::now();
        pacer.emptied(&mut inbound, &outbound);
        poll_fn(|cx| pacer.poll_due(cx)).await;
        Instant::now() > before
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_with_credit_in_reserve_is_paced() {
        assert!(pauses(1, 2000, 50).await);
        assert!(pauses(500, 1, 50).await);
        assert!(pauses(500, 1, 5).await);
        assert!(!pauses(500, 1, 1).await);
        assert!(!pauses(1, 2000, 5).await);
        assert!(!pauses(1, 100, 50).await);
    }
}
