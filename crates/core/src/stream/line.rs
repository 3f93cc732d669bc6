//! One stream on one channel: chunks come in from its reader, and go out as tagged deliveries.

use std::num::NonZeroU16;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::protocol::Chunk;
use super::tracker::{Span, Tracker};
use crate::backend::run::Run;
use crate::backend::{BackendError, Delivery, End, Settlement, Subscription};

pub(super) struct Line {
    pub(super) stream: Arc<str>,
    /// The channel's last delivery tag.
    last_tag: Arc<AtomicU64>,
    state: Mutex<State>,
    changed: Notify,
}

pub(super) struct State {
    pub(super) tracker: Tracker<Arc<dyn Chunk>>,
    /// False while another consumer has the turn, or is about to.
    pub(super) active: bool,
    pub(super) ended: Option<BackendError>,
    /// The count of finished messages from which the reader wants to hear of each change.
    pub(super) awaited: u64,
    /// The consumer tags, oldest first. A change of prefetch makes a second for a moment, which
    /// takes over the flow.
    taps: Vec<(String, NonZeroU16)>,
    /// The tag that is still passing on its last deliveries. No other may overtake it.
    busy: Option<Arc<str>>,
    wakers: Vec<Waker>,
    retired: bool,
}

impl State {
    /// Says whether the line has no more use, and if so keeps it that way.
    pub(super) fn retire(&mut self) -> bool {
        self.retired |= self.taps.is_empty() && !self.tracker.has_lent();
        self.retired
    }

    pub(super) fn cancel(&mut self, consumer_tag: &str) {
        self.taps.retain(|(tag, _)| tag != consumer_tag);
    }

    /// Says whether this tag was the busy one.
    fn rest(&mut self, consumer_tag: &str) -> bool {
        self.busy.take_if(|busy| &**busy == consumer_tag).is_some()
    }
}

impl Line {
    pub(super) fn new(stream: &str, last_tag: Arc<AtomicU64>) -> Arc<Self> {
        let state = Mutex::new(State {
            tracker: Tracker::new(None),
            active: false,
            ended: None,
            awaited: u64::MAX,
            taps: Vec::new(),
            busy: None,
            wakers: Vec::new(),
            retired: false,
        });
        Arc::new(Self { stream: stream.into(), last_tag, state, changed: Notify::new() })
    }

    /// Adds a subscription, unless the line is retired.
    pub(super) fn tap(self: &Arc<Self>, consumer_tag: &str, prefetch: NonZeroU16) -> Option<Tap> {
        self.update(|state| {
            (!state.retired).then(|| {
                state.taps.push((consumer_tag.into(), prefetch));
                state.tracker.open_window();
                Tap { line: self.clone(), consumer_tag: consumer_tag.into(), run: None }
            })
        })
    }

    pub(super) fn position(&self) -> Option<u64> {
        self.state.lock().tracker.position()
    }

    /// Adds messages.
    pub(super) fn receive(&self, chunk: Arc<dyn Chunk>, offsets: Range<u64>) {
        let mut state = self.state.lock();
        if !state.tracker.has_waiting() {
            state.wakers.drain(..).for_each(Waker::wake);
        }
        state.tracker.receive(chunk, offsets);
        if state.tracker.finished() >= state.awaited {
            self.changed.notify_waiters();
        }
    }

    /// Gives the offset of a rejected message. It wakes the reader only if that has something to
    /// do: with two tasks woken, tokio would move one to another core, away from its messages.
    pub(super) fn settle(&self, settlement: Settlement) -> Option<u64> {
        let mut state = self.state.lock();
        let rejected = state.tracker.settle(settlement);
        state.wakers.drain(..).for_each(Waker::wake);
        if state.tracker.finished() >= state.awaited || !state.tracker.has_lent() {
            self.changed.notify_waiters();
        }
        rejected
    }

    /// Makes a change, and wakes all who wait for one.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        state.wakers.drain(..).for_each(Waker::wake);
        drop(state);
        self.changed.notify_waiters();
        result
    }

    pub(super) async fn until(&self, mut reached: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if reached(&mut self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

/// One consumer tag on a line.
pub(super) struct Tap {
    line: Arc<Line>,
    consumer_tag: Arc<str>,
    run: Option<Run>,
}

impl Subscription for Tap {
    fn poll_deliveries(
        &mut self,
        cx: &mut Context<'_>,
        _: &mut Vec<Arc<dyn Delivery>>,
    ) -> Poll<Result<(), End>> {
        let Self { line, consumer_tag, run } = self;
        let mut state = line.state.lock();
        if state.rest(consumer_tag) {
            state.wakers.drain(..).for_each(Waker::wake);
        }
        let Some(place) = state.taps.iter().position(|(tag, _)| **tag == **consumer_tag) else {
            return Poll::Ready(Err(End::Cancelled));
        };
        if let Some(cause) = &state.ended {
            return Poll::Ready(Err(End::Closed(cause.clone())));
        }
        let has_turn = state.active && state.busy.is_none() && place + 1 == state.taps.len();
        let prefetch = if has_turn { state.taps[place].1.get().into() } else { 0 };
        let reserve = |count| line.last_tag.fetch_add(count, Relaxed) + 1;
        let Some((first_tag, span)) = state.tracker.lend(prefetch, reserve) else {
            if !state.wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
                state.wakers.push(cx.waker().clone());
            }
            return Poll::Pending;
        };
        let span = span.clone();
        state.busy = Some(consumer_tag.clone());
        let has_room = state.tracker.has_room();
        drop(state);
        if has_room {
            line.changed.notify_waiters();
        }
        let Span { chunk, offsets, redelivered } = span;
        let index = |offset| (offset - chunk.offsets().start) as u32;
        let (stream, indices) = (line.stream.clone(), index(offsets.start)..index(offsets.end));
        *run = Some(Run { stream, chunk, indices, first_tag, redelivered });
        Poll::Ready(Ok(()))
    }

    fn take_run(&mut self) -> Option<Run> {
        self.run.take()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.line.update(|state| {
            state.rest(&self.consumer_tag);
            state.cancel(&self.consumer_tag);
        });
    }
}
