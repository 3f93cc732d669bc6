//! The usual reason to stop.

use std::future::pending;

/// Completes on Ctrl-C or, on Unix, on the SIGTERM that supervisors send.
///
/// As with all of tokio's signals, those no longer end the process once this has been polled.
pub async fn shutdown_signal() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminate() => {}
        else => pending().await,
    }
}

#[cfg(unix)]
async fn terminate() -> Option<()> {
    use tokio::signal::unix::{SignalKind, signal};
    signal(SignalKind::terminate()).ok()?.recv().await
}

#[cfg(not(unix))]
async fn terminate() -> Option<()> {
    None
}
