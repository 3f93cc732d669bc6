//! A channel with the manners that backends expect: one call at a time, each with a deadline.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::renewal::Renewal;
use crate::backend::{BackendError, Channel, Connection, Endpoint, ErrorKind, Result, Settlement};

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Once 32 settlements are on their way to a quorum queue, RabbitMQ holds later ones in the
/// channel, and a close discards those without a word. Only another subscription would tell when
/// they are through, and it could take a message. So a close after this many frames waits this long.
const SPATE: (usize, Duration) = (24, Duration::from_millis(200));

pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let text = format!("the broker did not answer within {limit:?}");
        Err(BackendError::new(ErrorKind::TimedOut, text))
    })
}

/// A pooled connection. The pool holds one reference and each channel another.
pub(super) struct Shared {
    pub(super) connection: Arc<dyn Connection>,
    kept: AtomicBool,
    _renewal: Option<Renewal>,
}

impl Shared {
    pub(super) fn new(connection: Box<dyn Connection>, endpoint: Endpoint) -> Self {
        let connection = connection.into();
        let _renewal = Renewal::start(&connection, endpoint);
        Self { connection, kept: AtomicBool::new(false), _renewal }
    }

    pub(super) fn has_room(self: &Arc<Self>) -> bool {
        // A dropped channel closes in the background, and keeps its id until then.
        let limit = self.connection.channel_limit();
        Arc::strong_count(self) <= limit - limit / 8
    }

    pub(super) fn is_idle(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1 && !self.kept.load(Relaxed)
    }

    pub(super) fn is_spent(self: &Arc<Self>) -> bool {
        self.is_idle() && !self.has_room()
    }
}

/// One channel of a pooled connection.
pub(crate) struct Link {
    channel: Box<dyn Channel>,
    /// True while a call is under way, and so for good once one was dropped midway.
    in_call: Mutex<bool>,
    /// The settlements sent since the last pause, and when the last of them was.
    spate: parking_lot::Mutex<Option<(usize, Instant)>>,
    /// Its place in the pool, until it is released.
    shared: parking_lot::Mutex<Option<Arc<Shared>>>,
    _connection: Arc<dyn Connection>,
}

impl Link {
    pub(super) fn new(channel: Box<dyn Channel>, shared: Arc<Shared>) -> Self {
        let _connection = shared.connection.clone();
        Self {
            channel,
            in_call: Mutex::new(false),
            spate: None.into(),
            shared: Some(shared).into(),
            _connection,
        }
    }

    /// Lets the connection count as idle, although handles may still point at this channel.
    pub(crate) fn release(&self) {
        self.shared.lock().take();
    }

    /// Makes one call. If it times out or is dropped, only [`Link::close`] works afterwards.
    pub(crate) async fn call<'a, T, F>(
        &'a self,
        call: impl FnOnce(&'a dyn Channel) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.call_within(CALL_TIMEOUT, call).await
    }

    pub(super) async fn call_within<'a, T, F>(
        &'a self,
        limit: Duration,
        call: impl FnOnce(&'a dyn Channel) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        within(limit, async {
            let mut in_call = self.in_call.lock().await;
            if std::mem::replace(&mut *in_call, true) {
                return Err(BackendError::new(ErrorKind::Channel, "an earlier call was abandoned"));
            }
            let result = call(&*self.channel).await;
            *in_call = false;
            result
        })
        .await
    }

    pub(crate) fn settle(&self, settlement: Settlement) -> Result<()> {
        let (mut spate, now) = (self.spate.lock(), Instant::now());
        let before = spate.filter(|(_, last)| now - *last < SPATE.1);
        *spate = Some((1 + before.map_or(0, |(frames, _)| frames), now));
        self.channel.settle(settlement)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.channel.is_open()
    }

    /// Keeps the connection open when it has no channels, since an exclusive queue lives on it.
    pub(super) fn keep_connection(&self) {
        self.shared.lock().iter().for_each(|shared| shared.kept.store(true, Relaxed));
    }

    /// Closes the channel behind every settlement.
    pub(crate) async fn close(&self) -> Result<()> {
        let spate = self.spate.lock().filter(|(frames, _)| *frames >= SPATE.0);
        if let Some((_, last)) = spate.filter(|_| self.is_open()) {
            sleep_until(last + SPATE.1).await;
        }
        within(CALL_TIMEOUT, self.channel.close()).await
    }
}
