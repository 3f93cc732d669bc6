//! Reads a flood of deliveries in fewer, larger pieces.
//!
//! The broker writes every few messages, and a client that keeps up pays for a wake-up and a
//! system call each time. Leaving the socket alone for a timer tick saves most of those. That is
//! free only while the broker has credit for longer than the tick, and a lone message never waits.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const TICK: Duration = Duration::from_millis(1);
/// This many deliveries in a tick are a flood.
const FLOOD: u32 = 16;
/// A smaller prefetch could run out during a pause.
const WIDE: u16 = 384;

/// What the methods of one direction say of the flow.
#[derive(Default)]
pub(super) struct Flow {
    deliveries: u32,
    /// The channels whose last prefetch was small.
    narrow: BTreeSet<[u8; 2]>,
}

impl Flow {
    pub(super) fn note(&mut self, channel: [u8; 2], method: &[u8]) {
        match *method {
            // basic.deliver, basic.qos, then channel.close and its answer.
            [0, 60, 0, 60, ..] => self.deliveries = self.deliveries.saturating_add(1),
            [0, 60, 0, 10, _, _, _, _, high, low, ..] if u16::from_be_bytes([high, low]) < WIDE => {
                self.narrow.insert(channel);
            }
            [0, 60, 0, 10, ..] | [0, 20, 0, 40 | 41, ..] => _ = self.narrow.remove(&channel),
            _ => {}
        }
    }
}

pub(super) struct Pacer {
    pause: Pin<Box<Sleep>>,
    is_paused: bool,
    counting_since: Instant,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { pause: Box::pin(sleep(TICK)), is_paused: false, counting_since: Instant::now() }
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
        if is_stale || inbound.deliveries >= FLOOD {
            (inbound.deliveries, self.counting_since) = (0, now);
            if !is_stale && outbound.narrow.is_empty() {
                // tokio rounds this up to its next tick.
                self.pause.as_mut().reset(now + TICK / 2);
                self.is_paused = true;
            }
        }
        self.is_paused
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    /// Whether a read of `deliveries` is followed by a pause.
    async fn pauses(prefetch: u16, deliveries: u32) -> bool {
        let (mut pacer, mut inbound, mut outbound) =
            (Pacer::new(), Flow::default(), Flow::default());
        outbound.note(
            [0, 1],
            &[&[0, 60, 0, 10, 0, 0, 0, 0][..], &prefetch.to_be_bytes(), &[0]].concat(),
        );
        (0..deliveries).for_each(|_| inbound.note([0, 1], &[0, 60, 0, 60]));
        let before = Instant::now();
        pacer.emptied(&mut inbound, &outbound);
        poll_fn(|cx| pacer.poll_due(cx)).await;
        Instant::now() > before
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_flood_through_wide_windows_is_paced() {
        assert!(pauses(2000, 50).await);
        assert!(!pauses(2000, 1).await);
        assert!(!pauses(50, 50).await);
    }
}
