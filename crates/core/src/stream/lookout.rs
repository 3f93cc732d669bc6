//! Guards a start by time.
//!
//! The broker looks for a chunk that was written since that time, and if there is none, looks
//! again for the stream's end. So it passes over a chunk that is written between the two looks.
//! A second reading, begun afterwards, finds that chunk.

use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::time::timeout;

use super::protocol::{Feed, Fetched};
use crate::backend::{BackendError, ErrorKind, Result};

/// How long either reading may lag behind the other.
const PATIENCE: Duration = Duration::from_secs(3);

/// Gives what a reading fetches `first`, and fails if `lookout` finds something before that.
/// The next start at that time is sure to find it too.
pub(super) async fn compare(
    first: impl Future<Output = Result<Fetched>>,
    lookout: &mut dyn Feed,
) -> Result<Fetched> {
    let (fetched, seen) = match select(pin!(first), lookout.next(Box::pin(ready(())))).await {
        Either::Left((Ok(chunk @ Fetched::Chunk(_)), seen)) => {
            (Some(chunk), timeout(PATIENCE, seen).await.ok().transpose()?)
        }
        Either::Left((other, _)) => return other,
        Either::Right((seen, first)) => {
            (timeout(PATIENCE, first).await.ok().transpose()?, Some(seen?))
        }
    };
    let is_whole = |fetched: &Fetched| match (fetched, &seen) {
        (Fetched::Chunk(ours), Some(Fetched::Chunk(seen))) => {
            ours.offsets().start <= seen.offsets().start
        }
        _ => true,
    };
    fetched.filter(is_whole).ok_or_else(|| {
        let text = "the broker passed over messages that were written just as reading began";
        BackendError::new(ErrorKind::Channel, text)
    })
}
