//! Waits that end.

use std::panic::Location;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const VIRTUAL_PATIENCE: Duration = secs(3 * 60 * 60);
const REAL_PATIENCE: Duration = secs(60);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Waits until `condition` holds, and notices at most 1 ms or 1% of the wait late.
#[track_caller]
pub(crate) fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    until(async move || condition().await.then_some(()).ok_or("it does not hold".into()))
}

/// Waits until `probe` gives a value. Its last error goes into the panic.
#[track_caller]
pub(super) fn until<T>(
    mut probe: impl AsyncFnMut() -> Result<T, String>,
) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        let (began, really_began) = (Instant::now(), std::time::Instant::now());
        loop {
            let seen = match probe().await {
                Ok(value) => return value,
                Err(seen) => seen,
            };
            let waited = began.elapsed();
            let in_time = waited < VIRTUAL_PATIENCE && really_began.elapsed() < REAL_PATIENCE;
            assert!(in_time, "waited {waited:.0?} in vain at {caller}: {seen}");
            sleep((waited / 100).max(ms(1))).await;
        }
    }
}

/// Holds handlers until the test opens it.
#[derive(Clone, Default)]
pub(crate) struct Latch(watch::Sender<bool>);

impl Latch {
    pub(crate) fn open(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_open(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) fn opened(&self) -> impl Future<Output = ()> + use<> {
        let latch = self.0.clone();
        async move { drop(latch.subscribe().wait_for(|open| *open).await) }
    }
}
