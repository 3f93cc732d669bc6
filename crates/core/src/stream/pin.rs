//! Finds out where "from now on" is. To ask for the end again after a fault would skip what was
//! written in between, and so would a start by time if the broker's clock is behind ours.

use std::future::ready;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout_at};

use super::Start;
use super::continuity::Witness;
use super::protocol::{Feed, Fetched};
use crate::backend::Result;

/// How long to wait for the newest chunk, and then for the rest of it.
const PATIENCE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_millis(50));
/// How far the clocks may differ.
const SKEW: Duration = Duration::from_secs(5 * 60);

/// Where to resume while no message has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pin {
    pub(super) start: Start,
    pub(super) witness: Option<Witness>,
}

/// Pins `start`, which is `Next` or `Last`, by a feed that has begun at the `last` chunk.
pub(super) async fn find(start: Start, last: &mut dyn Feed) -> Result<Pin> {
    let (now, mut deadline) = (SystemTime::now(), Instant::now() + PATIENCE.0);
    let (mut first, mut newest) = (None, None);
    while Instant::now() < deadline
        && let Ok(fetched) = timeout_at(deadline, last.next(Box::pin(ready(())))).await
        && let Fetched::Chunk(chunk) = fetched?
    {
        deadline = deadline.min(Instant::now() + PATIENCE.1);
        first.get_or_insert(chunk.offsets().start);
        newest = Some(chunk);
    }
    let Some((first, newest)) = first.zip(newest) else {
        // An empty stream says nothing, and nor does a slow one, so `First` would not be safe.
        return Ok(Pin { start: Start::Time(now - SKEW), witness: None });
    };
    let next = if start == Start::Last { first } else { newest.offsets().end };
    // A witness is read again, so it must be readable.
    let is_readable = |_: &Witness| newest.message(newest.offsets().count() - 1).defect().is_none();
    Ok(Pin { start: Start::Offset(next), witness: Witness::last_of(&*newest).filter(is_readable) })
}
