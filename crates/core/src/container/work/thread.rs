//! The thread of a blocking handler, which a timeout cannot end.

use tokio::sync::watch;

use crate::HealthState;
use crate::container::engine::Engine;
use crate::container::health::Witness;
use crate::handler::Call;

pub(super) struct Thread(watch::Sender<()>);

/// Lives as long as the call that it is in.
struct Alive(#[expect(dead_code)] watch::Receiver<()>);

impl Thread {
    pub(super) fn of(call: &mut Call) -> Self {
        let (sender, receiver) = watch::channel(());
        call.insert(Alive(receiver));
        Self(sender)
    }

    pub(super) fn is_running(&self) -> bool {
        !self.0.is_closed()
    }

    /// Waits for its end, so that no later message overtakes it.
    pub(super) async fn join(self, engine: &Engine) {
        let cause =
            "a blocking handler has timed out and still runs, and later messages wait for it";
        tracing::error!(container = engine.name, cause, "blocked");
        let id = Witness::passing();
        engine.board.report(id, None, Some(HealthState::Blocked), Some(cause));
        self.0.closed().await;
        engine.board.report(id, None, None, None);
    }
}
