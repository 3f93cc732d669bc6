//! The task behind a line: it fills it from a feed, takes turns in a group, and stores the offset.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::bookmark::Bookmark;
use super::continuity::Continuity;
use super::line::{Line, State};
use super::pin::{self, Pin};
use super::protocol::{Feed, Fetched};
use super::source::{Purpose, Source};
use super::tracker::Tracker;
use super::{OffsetStore, Start, StoreError, Streams, lookout};
use crate::backend::{BackendError, ErrorKind, Result};
use crate::broker::within;

/// How long the last reader of a stream may take to end.
const TURN_TIMEOUT: Duration = Duration::from_secs(12);
/// The broker waits 60 s for a consumer to step down, and then closes its connection.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(25);
/// A load is part of a subscription and the last store part of a close, which each get 15 s.
const STORE_TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// What the successive readers of one stream share. They take turns, so each finds its
/// forerunner's last word.
#[derive(Default)]
pub(super) struct Place {
    turn: Arc<tokio::sync::Mutex<()>>,
    bookmark: Mutex<Bookmark>,
}

impl Place {
    /// Forgets all progress if `fault` says that the stream is gone.
    pub(super) fn note(&self, fault: &BackendError, options: &Streams, stream: &str) {
        if fault.kind() == ErrorKind::NotFound {
            self.bookmark.lock().forget();
            options.tracking.forget(stream);
        }
    }
}

pub(super) struct Reader {
    feed: Box<dyn Feed>,
    progress: Progress,
    continuity: Continuity,
    _turn: OwnedMutexGuard<()>,
}

struct Progress {
    source: Source,
    options: Arc<Streams>,
    line: Arc<Line>,
    place: Arc<Place>,
    store: Option<Arc<dyn OffsetStore>>,
    storing: tokio::sync::Mutex<()>,
}

impl Reader {
    /// Returns once it is reading, or has joined its group.
    pub(super) async fn open(
        options: Arc<Streams>,
        source: Source,
        line: Arc<Line>,
        place: Arc<Place>,
    ) -> Result<Self> {
        let turn = timeout(TURN_TIMEOUT, place.turn.clone().lock_owned()).await.map_err(|_| {
            BackendError::new(ErrorKind::Channel, "another consumer of this container reads it")
        })?;
        let group = options.name.clone().filter(|_| options.single_active);
        let mut feed = source.open(&options, &line.stream, Purpose::Read(group.as_deref())).await?;
        let store = options.store.clone().or_else(|| feed.offsets());
        let progress =
            Progress { source, options, line, place, store, storing: Default::default() };
        let mut continuity = Continuity::new(Start::Next, false, None);
        if group.is_none() {
            continuity = progress.activate(&mut *feed).await?;
        } else if progress.options.start() == Start::Next {
            // Whoever takes over must go back to when it began to stand by.
            progress.keep(progress.find_pin().await?);
        }
        Ok(Self { feed, progress, continuity, _turn: turn })
    }

    /// Reads until `closed`, a fault, or the end of the line's use. `Ok` means that the offset is
    /// stored. It calls `fail` at once on a fault, since cleaning up may take a while.
    pub(super) async fn run(
        mut self,
        closed: impl Future<Output = BackendError>,
        fail: impl FnOnce(&BackendError),
    ) -> Result<()> {
        let Progress { line, place, options, .. } = &self.progress;
        let (cause, is_fault) = tokio::select! {
            biased;
            cause = closed => (Some(cause), false),
            () = line.until(State::retire) => (None, false),
            fault = self.progress.follow(&mut *self.feed, &mut self.continuity) => (fault.err(), true),
            fault = self.progress.keep_storing() => (fault.err(), true),
        };
        let fault = cause.clone().filter(|_| is_fault);
        if let Some(fault) = &fault {
            fail(fault);
        }
        line.update(|state| state.ended = cause);
        self.progress.mark(&self.continuity);
        let result = match fault {
            Some(fault) => {
                place.note(&fault, options, &line.stream);
                Err(fault)
            }
            None => self.progress.store().await,
        };
        timeout(CLOSE_TIMEOUT, self.feed.close()).await.ok();
        result
    }
}

impl Progress {
    async fn follow(&self, feed: &mut dyn Feed, continuity: &mut Continuity) -> Result<()> {
        let Self { line, .. } = self;
        loop {
            let next = feed.next(Box::pin(line.until(|state| state.tracker.has_room())));
            let fetched = match continuity.take_doubt() {
                Some(start) => Box::pin(self.beside_lookout(next, start)).await,
                None => next.await,
            };
            match fetched {
                Ok(Fetched::Chunk(chunk)) => {
                    let offsets = continuity.admit(&chunk, &line.stream)?;
                    line.receive(chunk, offsets);
                    continuity.report_gap(feed, &line.stream).await;
                }
                Ok(Fetched::Active) => *continuity = self.activate(feed).await?,
                Ok(Fetched::Inactive) => {
                    self.finish_turn(continuity).await?;
                    let resume = self.place.bookmark.lock().start(self.options.start());
                    feed.step_down(resume).await?;
                }
                // What comes next cannot be read. Each attempt would repeat what is in hand.
                Err(fault) if fault.kind() == ErrorKind::PreconditionFailed => {
                    let finished = line.until(|state| state.tracker.is_empty());
                    timeout(HAND_OVER_TIMEOUT, finished).await.ok();
                    return self.store().await.and(Err(fault));
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    async fn beside_lookout(
        &self,
        first: impl Future<Output = Result<Fetched>>,
        start: Start,
    ) -> Result<Fetched> {
        let mut second = self.second_feed(start, Purpose::Read(None)).await?;
        let fetched = lookout::compare(first, &mut *second).await;
        timeout(CLOSE_TIMEOUT, second.close()).await.ok();
        fetched
    }

    async fn find_pin(&self) -> Result<Option<Pin>> {
        let start = self.options.start();
        if !self.place.bookmark.lock().needs_pin(start) {
            return Ok(None);
        }
        let mut last = self.second_feed(Start::Last, Purpose::Survey).await?;
        let pin = pin::find(start, &mut *last).await;
        timeout(CLOSE_TIMEOUT, last.close()).await.ok();
        pin.map(Some)
    }

    fn keep(&self, pin: Option<Pin>) {
        pin.into_iter().for_each(|pin| self.place.bookmark.lock().pin(pin));
    }

    async fn second_feed(&self, start: Start, purpose: Purpose<'_>) -> Result<Box<dyn Feed>> {
        let second = async {
            let mut second = self.source.open(&self.options, &self.line.stream, purpose).await?;
            second.start(start).await.map(|()| second)
        };
        within(OPEN_TIMEOUT, second).await
    }

    async fn activate(&self, feed: &mut dyn Feed) -> Result<Continuity> {
        if let (Some(store), Some(name)) = (&self.store, &self.options.name) {
            let offset = self.call("load", store.load(name, &self.line.stream)).await?;
            let is_brokers = self.options.store.is_none();
            let missed =
                self.place.bookmark.lock().stored().filter(|_| is_brokers && offset.is_none());
            let oldest = if missed.is_some() { feed.oldest().await? } else { None };
            // Retention discards a stored offset that it passes. It is still the same stream.
            if oldest <= missed {
                self.place.bookmark.lock().loaded(offset, is_brokers);
            }
        }
        let pin = self.find_pin().await?;
        let (start, position, witness, abandoned) = {
            let mut bookmark = self.place.bookmark.lock();
            let start = bookmark.start(self.options.start());
            (start, bookmark.position, bookmark.witness, bookmark.abandoned.take())
        };
        if let Some(reached) = abandoned {
            let (stream, text) = (&*self.line.stream, "the stream was deleted and made again");
            tracing::warn!(stream, reached, ?start, "{text}");
        }
        let is_resumed = position.is_some() || start != self.options.start();
        let continuity = Continuity::new(start, is_resumed, witness);
        feed.start(continuity.start()).await?;
        self.keep(pin);
        self.line.update(|state| (state.tracker, state.active) = (Tracker::new(position), true));
        tracing::info!(stream = &*self.line.stream, ?start, "reading");
        Ok(continuity)
    }

    /// Lets the messages that the container holds finish, so that the next consumer neither
    /// repeats nor overtakes them.
    async fn finish_turn(&self, continuity: &Continuity) -> Result<()> {
        self.line.update(|state| state.active = false);
        let finished = self.line.until(|state| !state.tracker.has_lent());
        timeout(HAND_OVER_TIMEOUT, finished).await.map_err(|_| {
            let text = format!(
                "the turn on {:?} passed to another consumer, and the messages in hand did not \
                 finish within {HAND_OVER_TIMEOUT:?}; it will handle them again",
                self.line.stream
            );
            BackendError::new(ErrorKind::TimedOut, text)
        })?;
        self.mark(continuity);
        self.store().await?;
        self.line.update(|state| state.tracker = Tracker::new(None));
        tracing::info!(stream = &*self.line.stream, "standing by");
        Ok(())
    }

    fn mark(&self, continuity: &Continuity) {
        let (position, mut bookmark) = (self.line.position(), self.place.bookmark.lock());
        bookmark.position = bookmark.position.max(position);
        bookmark.witness = continuity.witness().or(bookmark.witness);
    }

    async fn keep_storing(&self) -> Result<()> {
        if self.store.is_none() || self.options.name.is_none() {
            return std::future::pending().await;
        }
        let (tracking, mut counted) = (&self.options.tracking, 0);
        loop {
            // The first offset goes at once: it pins the start for whoever comes next.
            let is_eager =
                tracking.checkpoints.is_some() || self.place.bookmark.lock().stored().is_none();
            let due = self.line.until(|state| {
                let finished = state.tracker.finished();
                let is_counted = finished.abs_diff(counted) >= tracking.messages;
                counted = if is_counted { finished } else { counted };
                state.awaited =
                    if is_eager { 0 } else { counted.saturating_add(tracking.messages) };
                is_counted || is_eager && self.unstored(state.tracker.position()).is_some()
            });
            timeout(tracking.interval, due).await.ok();
            self.store().await?;
        }
    }

    fn unstored(&self, position: Option<u64>) -> Option<u64> {
        let offset = self.options.tracking.storable(&self.line.stream, position);
        offset.filter(|_| offset > self.place.bookmark.lock().stored())
    }

    async fn store(&self) -> Result<()> {
        let _storing = self.storing.lock().await;
        if let (Some(store), Some(name)) = (&self.store, &self.options.name)
            && let Some(offset) = self.unstored(self.line.position())
        {
            self.call("store", store.store(name, &self.line.stream, offset)).await?;
            self.place.bookmark.lock().set_stored(offset);
        }
        Ok(())
    }

    async fn call<T>(
        &self,
        action: &str,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T> {
        let silence = |_| Err(format!("no answer within {STORE_TIMEOUT:?}").into());
        timeout(STORE_TIMEOUT, call).await.unwrap_or_else(silence).map_err(|error| {
            let kind = error.downcast_ref().map_or(ErrorKind::Channel, BackendError::kind);
            let stream = &self.line.stream;
            BackendError::new(kind, format!("cannot {action} the offset in {stream:?}: {error}"))
        })
    }
}
