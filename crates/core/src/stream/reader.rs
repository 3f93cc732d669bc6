//! The task behind a line: it fills it from a feed, takes turns in a group, and stores the offset.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::bookmark::Bookmark;
use super::line::{Line, State};
use super::protocol::{AmqpFeed, Feed, Fetched, Request};
use super::tracker::Tracker;
use super::{OffsetStore, Start, StoreError, Streams};
use crate::backend::{BackendError, ErrorKind, Result};

/// How long the last reader of a stream may take to end.
const TURN_TIMEOUT: Duration = Duration::from_secs(12);
/// The broker waits 60 s for a consumer to step down, and then closes its connection.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(25);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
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
    start: Option<Start>,
    _turn: OwnedMutexGuard<()>,
}

struct Progress {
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
        request: Request<'_>,
        line: Arc<Line>,
        place: Arc<Place>,
    ) -> Result<Self> {
        let turn = timeout(TURN_TIMEOUT, place.turn.clone().lock_owned()).await.map_err(|_| {
            BackendError::new(ErrorKind::Channel, "another consumer of this container reads it")
        })?;
        let now = SystemTime::now();
        let mut feed = match &options.protocol {
            Some(protocol) => protocol.open(request).await?,
            None => Box::new(AmqpFeed::new(request)),
        };
        let store = options.store.clone().or_else(|| feed.offsets());
        let progress = Progress { options, line, place, store, storing: Default::default() };
        let start = match request.group {
            Some(_) => None,
            None => Some(progress.activate(&mut *feed).await?),
        };
        // Whoever takes over in a group must go back to when it began to stand by.
        if progress.options.start == Start::Next || start.is_some() {
            progress.place.bookmark.lock().begin(now);
        }
        Ok(Self { feed, progress, start, _turn: turn })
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
            fault = self.progress.follow(&mut *self.feed, self.start) => (fault.err(), true),
            fault = self.progress.keep_storing() => (fault.err(), true),
        };
        let fault = cause.clone().filter(|_| is_fault);
        if let Some(fault) = &fault {
            fail(fault);
        }
        line.update(|state| state.ended = cause);
        self.progress.mark();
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
    /// `start` is set until the first chunk after it.
    async fn follow(&self, feed: &mut dyn Feed, mut start: Option<Start>) -> Result<()> {
        loop {
            match feed.next(Box::pin(self.line.until(|state| state.tracker.has_room()))).await? {
                Fetched::Chunk(chunk) => {
                    let mut offsets = chunk.offsets();
                    if let Some(Start::Offset(first)) = start {
                        self.check_is_same_stream(offsets.end, first)?;
                        offsets.start = offsets.start.max(first);
                    }
                    start.take_if(|_| !offsets.is_empty());
                    self.line.update(|state| state.tracker.receive(chunk, offsets));
                }
                Fetched::Active => start = Some(self.activate(feed).await?),
                Fetched::Inactive => {
                    self.finish_turn().await?;
                    feed.step_down().await?;
                }
            }
        }
    }

    /// Asked for an offset beyond its end, the broker sends what is written next. If reading had
    /// got that far before, this is a new stream under the old name.
    fn check_is_same_stream(&self, end: u64, first: u64) -> Result<()> {
        if end > first || self.line.position().is_none() {
            return Ok(());
        }
        let text = format!(
            "the stream {:?} ends before offset {first}, so it was deleted and made again",
            self.line.stream
        );
        Err(BackendError::new(ErrorKind::NotFound, text))
    }

    async fn activate(&self, feed: &mut dyn Feed) -> Result<Start> {
        if let (Some(store), Some(name)) = (&self.store, &self.options.name) {
            let offset = self.call("load", store.load(name, &self.line.stream)).await?;
            self.place.bookmark.lock().loaded(offset, self.options.store.is_none());
        }
        let (start, position) = {
            let bookmark = self.place.bookmark.lock();
            (bookmark.start(self.options.start), bookmark.position)
        };
        feed.start(start).await?;
        self.line.update(|state| (state.tracker, state.active) = (Tracker::new(position), true));
        tracing::info!(stream = self.line.stream, ?start, "reading");
        Ok(start)
    }

    /// Lets the messages that the container holds finish, so that the next consumer neither
    /// repeats nor overtakes them.
    async fn finish_turn(&self) -> Result<()> {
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
        self.mark();
        self.store().await?;
        self.line.update(|state| state.tracker = Tracker::new(None));
        tracing::info!(stream = self.line.stream, "standing by");
        Ok(())
    }

    fn mark(&self) {
        let (position, mut bookmark) = (self.line.position(), self.place.bookmark.lock());
        bookmark.position = bookmark.position.max(position);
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
