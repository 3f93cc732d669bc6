//! Keeps a connection's secret from expiring.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::link::{CALL_TIMEOUT, within};
use crate::backend::{Connection, Endpoint};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// The task that renews one connection's secret, until this is dropped.
pub(super) struct Renewal {
    _task: AbortOnDropHandle<()>,
}

impl Renewal {
    /// `None` unless `endpoint` has a secret that expires, and a source of new ones.
    pub(super) fn start(connection: &Arc<dyn Connection>, endpoint: Endpoint) -> Option<Self> {
        (endpoint.lifetime.is_some() && endpoint.credential_source.is_some()).then(|| {
            let task = tokio::spawn(renew(Arc::downgrade(connection), endpoint));
            Self { _task: AbortOnDropHandle::new(task) }
        })
    }
}

/// Each wait is half of the time that is left, so a source that fails is asked ever more often.
async fn renew(connection: Weak<dyn Connection>, mut endpoint: Endpoint) {
    let open = || connection.upgrade().filter(|connection| connection.is_open());
    let mut given = Instant::now();
    while let Some(lifetime) = endpoint.lifetime {
        sleep((lifetime.saturating_sub(given.elapsed()) / 2).max(SHORTEST_PAUSE)).await;
        let Some(connection) = open() else { return };
        let asked = Instant::now();
        let renewed = match endpoint.refreshed().await {
            Ok(fresh) if fresh.username != endpoint.username => {
                tracing::info!(%endpoint, "the user has changed, which takes a new connection");
                return;
            }
            Ok(fresh) => {
                let update = connection.update_secret(fresh.password());
                within(CALL_TIMEOUT, update).await.map(|()| fresh)
            }
            Err(cause) => Err(cause),
        };
        match renewed {
            Ok(fresh) => (endpoint, given) = (fresh, asked),
            Err(cause) => tracing::warn!(%endpoint, %cause, "could not renew the secret"),
        }
    }
}
