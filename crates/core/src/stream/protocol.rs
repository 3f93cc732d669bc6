//! The seam between leveret and a way to read a stream.
//!
//! A [`Protocol`] only fetches. The core decides where to start, what is finished and when to
//! store it, and after any error it drops the [`Feed`] and opens another.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

#[doc(hidden)]
pub use super::over_amqp::AmqpFeed;
use super::{OffsetStore, Start};
pub use crate::backend::owned::OwnedDelivery;
pub use crate::backend::run::Chunk;
use crate::backend::{Connection, Endpoint, Result};

/// A way to read streams that also keeps offsets and has single active consumer.
#[async_trait]
pub trait Protocol: Send + Sync + 'static {
    /// Gets ready to read one stream, and joins the group if there is one.
    async fn open(&self, request: Request<'_>) -> Result<Box<dyn Feed>>;

    /// The partitions of a super stream, in order. Empty if there is no such super stream.
    async fn partitions(&self, endpoint: &Endpoint, super_stream: &str) -> Result<Vec<String>>;
}

/// What to read.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The stream, which may be a partition.
    pub stream: &'a str,
    /// The super stream that it is a partition of.
    pub super_stream: Option<&'a str>,
    /// The group in which to take turns as the single active consumer.
    pub group: Option<&'a str>,
    /// Whether it is only for the offsets. Then no filter applies, and what cannot be unpacked
    /// counts as messages with a defect.
    pub is_survey: bool,
    /// The node that the container is connected to, and its login.
    pub endpoint: &'a Endpoint,
    /// The AMQP 0-9-1 connection to that node.
    pub connection: &'a Arc<dyn Connection>,
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("stream", &self.stream).finish_non_exhaustive()
    }
}

/// One reading of one stream. Dropping it ends that in the background.
///
/// An error of kind [`NotFound`](crate::backend::ErrorKind::NotFound) must mean that the stream
/// was deleted, since a new stream of that name is then read from its beginning.
#[async_trait]
pub trait Feed: Send + 'static {
    /// The offsets that the broker keeps, if this protocol can reach them.
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>>;

    /// Begins to read. It is called once, or in a group after each [`Fetched::Active`]. The first
    /// chunk may begin before `start`.
    async fn start(&mut self, start: Start) -> Result<()>;

    /// Waits for what comes next. It yields no more than a bounded number of chunks until `room`
    /// has completed. If it is dropped, only [`close`](Self::close) and the offsets are used after.
    async fn next(&mut self, room: BoxFuture<'_, ()>) -> Result<Fetched>;

    /// The first offset that retention has left, if this protocol can tell. Without
    /// [`offsets`](Self::offsets) it is asked only after a gap, when the stream is not empty.
    async fn oldest(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Answers [`Fetched::Inactive`], which lets the next consumer take over. The broker may
    /// apply the answer to a later turn, which must then not begin after `resume`.
    async fn step_down(&mut self, resume: Start) -> Result<()>;

    /// Stops reading and leaves the group, waiting briefly for the broker to agree.
    async fn close(&mut self);
}

/// What a [`Feed`] yields.
#[non_exhaustive]
pub enum Fetched {
    /// The next messages.
    Chunk(Arc<dyn Chunk>),
    /// It is this consumer's turn in its group.
    Active,
    /// It is not, or no longer.
    Inactive,
}

impl fmt::Debug for Fetched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chunk(chunk) => f.debug_tuple("Chunk").field(&chunk.offsets()).finish(),
            Self::Active => f.write_str("Active"),
            Self::Inactive => f.write_str("Inactive"),
        }
    }
}
