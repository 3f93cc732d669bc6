//! What a consumer does after a fault: when to try again, and when to give up.

use std::time::Duration;

use backon::ExponentialBackoff;
use tokio::time::Instant;

use crate::backend::ErrorKind;
use crate::{Error, Recovery, Severity};

/// After consuming for this long, the next fault is retried at once.
const QUIET: Duration = Duration::from_secs(2);
/// Connections lost in a row, each just after subscribing and with nothing handled, before a
/// message that the client cannot read is suspected.
const SUSPICIOUS_LOSSES: u32 = 3;

/// The circumstances of a fault.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scene {
    /// The container's start has not returned yet.
    pub(crate) starting: bool,
    /// The consumer still reads other queues.
    pub(crate) partial: bool,
    /// How many attempts the consumer has finished in its life.
    pub(crate) handled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Try again after this long. A start that is under way waits for that.
    Retry(Duration),
    /// The same, but a start may return.
    Tolerate(Duration),
    GiveUp,
}

pub(crate) struct Faults {
    settings: Recovery,
    pauses: ExponentialBackoff,
    /// Since when the consumer has been subscribed, and what it had handled by then.
    up: Option<(Instant, u64)>,
    any: bool,
    misses: u32,
    sudden_losses: u32,
}

impl Faults {
    pub(crate) fn new(settings: Recovery) -> Self {
        let pauses = settings.backoff.pauses();
        Self { settings, pauses, up: None, any: false, misses: 0, sudden_losses: 0 }
    }

    /// Notes that every queue is subscribed. If that is news, says whether it follows a fault.
    pub(crate) fn up(&mut self, now: Instant, handled: u64) -> Option<bool> {
        self.misses = 0;
        self.up.is_none().then(|| {
            self.up = Some((now, handled));
            self.any
        })
    }

    /// Whether a message that the client cannot read seems to be ending each connection.
    pub(crate) fn suspects_a_message(&self) -> bool {
        self.sudden_losses >= SUSPICIOUS_LOSSES
    }

    pub(crate) fn judge(&mut self, now: Instant, fault: &Error, scene: Scene) -> Verdict {
        let (up, was_first) = (self.up.take(), !std::mem::replace(&mut self.any, true));
        let was_quiet = up.is_some_and(|(since, _)| was_first || now - since > QUIET);
        if let Some((since, handled)) = up {
            let is_sudden = now - since <= QUIET && handled == scene.handled;
            let is_loss = fault.kind() == Some(ErrorKind::Connection);
            self.sudden_losses = if is_sudden && is_loss { self.sudden_losses + 1 } else { 0 };
            // A consumer that gets work done between faults is not spinning.
            if was_quiet || handled != scene.handled || self.settings.backoff.limit.is_some() {
                self.pauses = self.settings.backoff.pauses();
            }
        }
        let is_missing = matches!(fault, Error::MissingQueue(_));
        let severity = self.severity(fault, scene);
        let is_fatal = match severity {
            Some(Severity::Fatal) => true,
            Some(Severity::FailStart) => scene.starting,
            Some(Severity::Tolerate) | None => false,
        };
        if is_missing {
            self.misses = if is_fatal { self.misses + 1 } else { 0 };
        }
        if is_fatal && !(is_missing && self.misses <= self.settings.declaration_retries) {
            return Verdict::GiveUp;
        }
        let pause = match self.settings.probe_interval.filter(|_| scene.partial) {
            _ if was_quiet => Some(Duration::ZERO),
            Some(interval) => Some(interval),
            None if scene.partial => self.pauses.next().or(Some(self.settings.backoff.max)),
            None => self.pauses.next().map(|pause| pause.max(self.quarantine())),
        };
        match pause {
            None => Verdict::GiveUp,
            Some(pause) if severity == Some(Severity::Tolerate) => Verdict::Tolerate(pause),
            Some(pause) => Verdict::Retry(pause),
        }
    }

    /// `None` for a fault that a start should wait out.
    fn severity(&self, fault: &Error, scene: Scene) -> Option<Severity> {
        let Recovery { missing_queue, mismatch, refused_login, wait_at_start, .. } = self.settings;
        match fault {
            Error::MissingQueue(_) if missing_queue == Severity::Fatal && scene.partial => {
                Some(Severity::Tolerate)
            }
            Error::MissingQueue(_) => Some(missing_queue),
            Error::Mismatch { .. } => Some(mismatch),
            Error::QueueInUse(_) => Some(Severity::Tolerate),
            _ if fault.kind() == Some(ErrorKind::Login) => Some(refused_login),
            _ if fault.kind().is_some_and(ErrorKind::is_refusal) => Some(Severity::FailStart),
            _ => (!wait_at_start).then_some(Severity::Tolerate),
        }
    }

    /// Each such loss counts toward the message's delivery limit, past which a quorum queue drops
    /// it. These pauses put the 20th more than a day away.
    fn quarantine(&self) -> Duration {
        let doublings = self.sudden_losses.checked_sub(2 * SUSPICIOUS_LOSSES);
        doublings.map_or(Duration::ZERO, |n| Duration::from_secs(3_u64.pow(n.min(9))))
    }
}
