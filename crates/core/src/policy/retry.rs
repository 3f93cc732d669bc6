//! What follows a failed attempt.

use std::time::Duration;

use crate::amqp::MAX_DELAY;
use crate::{Failure, FailureKind, OnFailure, Retry, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Try again here after this long.
    Wait(Duration),
    /// Have the broker hold a copy for this long.
    Delay(Duration),
    GiveUp,
}

/// Decides after `attempt` has failed, when all attempts at this delivery have `spent` that much
/// time. `may_delay` says whether the message may leave its place.
pub(crate) fn decide(
    settings: &Settings,
    attempt: u32,
    spent: Duration,
    failure: &Failure,
    may_delay: bool,
) -> Next {
    let left = settings.delivery_timeout.saturating_sub(spent);
    match next(&settings.retry, attempt, failure, may_delay) {
        // No item is blamed for its batch before it has failed alone.
        Next::GiveUp | Next::Delay(_)
            if failure.is_shared
                && settings.on_failure != OnFailure::Requeue
                && !left.is_zero() =>
        {
            Next::Wait(Duration::ZERO)
        }
        Next::Wait(wait) if wait >= left => match settings.retry.delays.first() {
            Some(delay) if may_delay => Next::Delay(wait.max(*delay)),
            _ => Next::GiveUp,
        },
        next => next,
    }
}

/// What the retry settings alone would have.
pub(crate) fn next(retry: &Retry, attempt: u32, failure: &Failure, may_delay: bool) -> Next {
    let delayed = attempt.checked_sub(retry.in_place).map(|index| retry.delays.get(index as usize));
    let longest = retry.max_backoff.max(retry.backoff);
    match (delayed, failure.wait()) {
        _ if failure.kind() == FailureKind::Permanent => Next::GiveUp,
        (Some(None), _) => Next::GiveUp,
        (_, Some(asked)) if may_delay && asked > longest => Next::Delay(round_up(asked)),
        (_, Some(asked)) => Next::Wait(asked),
        (Some(Some(delay)), None) => Next::Delay(*delay),
        (None, None) => {
            let wait = retry.backoff.as_secs_f64() * retry.multiplier.powf((attempt - 1).into());
            Next::Wait(Duration::try_from_secs_f64(wait).map_or(longest, |wait| wait.min(longest)))
        }
    }
}

/// Each delay needs a queue, so those that handlers choose come from a ladder of ten per decade.
fn round_up(delay: Duration) -> Duration {
    let rungs = [100, 120, 150, 200, 250, 300, 400, 500, 600, 800];
    let ladder = (0..10).flat_map(|decade| rungs.map(|rung| rung * 10_u64.pow(decade)));
    ladder
        .map(Duration::from_millis)
        .find(|rung| *rung >= delay)
        .unwrap_or(MAX_DELAY)
        .min(MAX_DELAY)
}

#[cfg(test)]
mod tests {
    use super::Next::*;
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn steps(retry: &Retry, failure: &Failure) -> Vec<Next> {
        (1..)
            .map(|attempt| next(retry, attempt, failure, true))
            .take_while(|n| *n != GiveUp)
            .collect()
    }

    #[test]
    fn waits_grow_to_a_cap_and_delays_follow() {
        let failure = Failure::from("down");
        let retry = Retry::default().delays(vec![5000 * MS]);
        assert_eq!(steps(&retry, &failure), [Wait(200 * MS), Wait(400 * MS), Delay(5000 * MS)]);
        assert_eq!(steps(&retry, &Failure::permanent("bad")), []);
        assert_eq!(steps(&Retry::attempts(5000), &failure).last(), Some(&Wait(10_000 * MS)));
    }

    #[test]
    fn a_long_wait_of_the_handlers_choosing_goes_to_the_broker_if_it_may() {
        let asks = |millis| Failure::from("later").retry_after(millis * MS);
        assert_eq!(steps(&Retry::attempts(2), &asks(1234)), [Wait(1234 * MS)]);
        assert_eq!(steps(&Retry::attempts(2), &asks(43_210)), [Delay(50_000 * MS)]);
        assert_eq!(next(&Retry::default(), 1, &asks(43_210), false), Wait(43_210 * MS));
    }
}
