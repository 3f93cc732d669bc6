//! Connections, opened on demand and shared below their channel limit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::Mutex;

use super::link::{CALL_TIMEOUT, Link, Shared, within};
use crate::backend::{self, Backend, Endpoint, ErrorKind};
use crate::{Error, Result};

/// Connects to the first endpoint that answers, starting from the one that did last.
pub(super) struct Dialer {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) endpoints: Vec<Endpoint>,
    preferred: AtomicUsize,
}

impl Dialer {
    pub(super) fn new(backend: Arc<dyn Backend>, endpoints: Vec<Endpoint>) -> Self {
        Self { backend, endpoints, preferred: AtomicUsize::new(0) }
    }

    async fn dial(&self, role: &str) -> Result<Shared> {
        let (first, count) = (self.preferred.load(Relaxed), self.endpoints.len());
        let mut untried = count;
        loop {
            untried -= 1;
            let index = (first + count - 1 - untried) % count;
            let mut endpoint = self.endpoints[index].clone();
            endpoint.connection_name = format!("{} ({role})", endpoint.connection_name);
            match self.connect(&mut endpoint).await {
                Ok(connection) => {
                    tracing::info!(backend = self.backend.name(), %endpoint, role, "connected");
                    self.preferred.store(index, Relaxed);
                    return Ok(connection);
                }
                Err(cause) if untried == 0 => {
                    return Err(Error::broker(format!("connect to {endpoint}"), cause));
                }
                Err(cause) => tracing::warn!(%endpoint, %cause, "trying the next host"),
            }
        }
    }

    async fn connect(&self, endpoint: &mut Endpoint) -> backend::Result<Shared> {
        *endpoint = endpoint.refreshed().await?;
        let connection = within(endpoint.connect_timeout, self.backend.connect(endpoint)).await?;
        Ok(Shared::new(connection, endpoint.clone()))
    }
}

/// The connections of one role.
pub(super) struct Connections {
    dialer: Arc<Dialer>,
    role: &'static str,
    /// Locked while dialling, so that a crowd of consumers makes one attempt and not one each.
    state: Mutex<State>,
    failures: AtomicU64,
    /// Held while looking for idle connections, so that nobody takes that for a use.
    tidying: parking_lot::Mutex<()>,
}

#[derive(Default)]
struct State {
    open: Vec<Arc<Shared>>,
    last_failure: Option<Error>,
}

impl Connections {
    pub(super) fn new(dialer: Arc<Dialer>, role: &'static str) -> Self {
        let (state, failures, tidying) = Default::default();
        Self { dialer, role, state, failures, tidying }
    }

    pub(super) async fn open(&self) -> Result<Link> {
        let shared = self.connection().await?;
        match within(CALL_TIMEOUT, shared.connection.open_channel()).await {
            Ok(channel) => Ok(Link::new(channel, shared)),
            Err(cause) => {
                if cause.kind() == ErrorKind::TimedOut {
                    self.state.lock().await.open.retain(|other| !Arc::ptr_eq(other, &shared));
                }
                Err(Error::broker("open a channel", cause))
            }
        }
    }

    async fn connection(&self) -> Result<Arc<Shared>> {
        let failures_before = self.failures.load(Relaxed);
        let mut state = self.state.lock().await;
        state.open.retain(|shared| shared.connection.is_open() && !shared.is_spent());
        if let Some(shared) = state.open.iter().find(|shared| shared.has_room()) {
            return Ok(shared.clone());
        }
        if self.failures.load(Relaxed) != failures_before
            && let Some(error) = &state.last_failure
        {
            return Err(error.clone());
        }
        match self.dialer.dial(self.role).await {
            Ok(connection) => {
                let shared = Arc::new(connection);
                state.open.push(shared.clone());
                Ok(shared)
            }
            Err(error) => {
                self.failures.fetch_add(1, Relaxed);
                Err(state.last_failure.insert(error).clone())
            }
        }
    }

    /// Closes the connections without channels, and says whether none is left.
    pub(super) async fn close_idle(&self) -> bool {
        let (idle, none_left) = {
            let _turn = self.tidying.lock();
            // Whoever holds the lock is about to use a connection.
            let Ok(mut state) = self.state.try_lock() else { return false };
            let idle: Vec<_> = state.open.extract_if(.., |shared| shared.is_idle()).collect();
            (idle, state.open.is_empty())
        };
        for shared in idle {
            if let Err(cause) = within(CALL_TIMEOUT, shared.connection.close()).await {
                tracing::debug!(%cause, "the connection did not close cleanly");
            }
        }
        none_left
    }
}
