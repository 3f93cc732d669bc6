//! What a consumer asks and tells the broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use leveret_core::backend::{Result, async_trait};
use leveret_core::stream::{OffsetStore, Start, StoreError};
use tokio::time::sleep;

use super::dial::Node;
use super::frame::{Frame, key};
use super::link::{PEEK, PEEKED};
use super::{Link, code};
use crate::chunk::Unpacker;
use crate::cursor::{Cursor, Malformed};

/// Each connection reads on one subscription.
const SUBSCRIPTION: u8 = 1;
const MAX_READ_BACK_PAUSE: Duration = Duration::from_millis(200);

impl Link {
    /// Subscribes without credit. The broker would hold new chunks back while less than half of
    /// the first credit is left.
    pub(crate) async fn subscribe(
        &self,
        stream: &str,
        start: Start,
        properties: &HashMap<String, String>,
    ) -> Result<()> {
        let fields = |frame: Frame| {
            place(frame.u8(SUBSCRIPTION).text(stream), start).u16(0).map(properties.iter())
        };
        code::check(Cursor(&self.call(key::SUBSCRIBE, fields).await?).u16()?)
    }

    /// Lets the broker send so many more chunks.
    pub(crate) fn give_credit(&self, chunks: u16) -> Result<()> {
        self.send(Frame::new(key::CREDIT).u8(SUBSCRIPTION).u16(chunks))
    }

    /// Answers a [`Notice::Turn`](super::Notice::Turn).
    pub(crate) fn answer_turn(&self, question: u32, start: Start) -> Result<()> {
        let frame = Frame::new(key::CONSUMER_UPDATE | key::ANSWER).u32(question).u16(code::OK);
        self.send(place(frame, start))
    }

    /// Checks that the stream is there, and that all sent before has been dealt with.
    pub(crate) async fn probe(&self, stream: &str) -> Result<()> {
        self.leader(stream).await.map(drop)
    }

    pub(super) async fn leader(&self, stream: &str) -> Result<Node> {
        let answer = self.call(key::METADATA, |frame| frame.u32(1).text(stream)).await?;
        let mut fields = Cursor(&answer);
        let nodes = fields.list(|node| {
            let (number, host, port) = (node.u16()?, node.text()?, node.u32()?);
            Ok((number, Node { host, port: port.try_into().map_err(|_| Malformed)? }))
        })?;
        let (_count, _stream) = (fields.u32()?, fields.text()?);
        code::check(fields.u16()?)?;
        let leader = fields.u16()?;
        let found = nodes.into_iter().find(|(number, _)| *number == leader);
        found.map(|(_, node)| node).ok_or_else(|| code::refusal(code::NOT_AVAILABLE))
    }

    /// Empty if there is no such super stream.
    pub(crate) async fn partitions(&self, super_stream: &str) -> Result<Vec<String>> {
        let answer = self.call(key::PARTITIONS, |frame| frame.text(super_stream)).await?;
        let mut fields = Cursor(&answer);
        match fields.u16()? {
            code::NO_STREAM => Ok(Vec::new()),
            code => code::check(code).and_then(|()| Ok(fields.list(Cursor::text)?)),
        }
    }

    /// The first offset that retention has left, unless the stream is empty.
    ///
    /// The broker updates its own figure only once it has deleted all that is due, while a new
    /// subscription goes by the files. So this reads the first chunk, of whatever kind.
    pub(crate) async fn oldest(&self, stream: &str) -> Result<Option<u64>> {
        if self.is_empty(stream).await? {
            return Ok(None);
        }
        let (chunk, _peeking) = (self.expect(PEEKED)?, Peeking(self));
        let fields = |frame: Frame| {
            let all_kinds = [("chunk_selector", "all")].into_iter();
            place(frame.u8(PEEK).text(stream), Start::First).u16(1).map(all_kinds)
        };
        code::check(Cursor(&self.call(key::SUBSCRIBE, fields).await?).u16()?)?;
        Ok(Some(Unpacker::new(&chunk.await?, 0)?.offset))
    }

    async fn is_empty(&self, stream: &str) -> Result<bool> {
        let answer = self.call(key::STREAM_STATS, |frame| frame.text(stream)).await?;
        let mut fields = Cursor(&answer);
        code::check(fields.u16()?)?;
        let figures = fields.list(|figure| Ok((figure.text()?, figure.u64()?.cast_signed())))?;
        Ok(!figures.iter().any(|(name, offset)| name == "first_chunk_id" && *offset >= 0))
    }

    async fn offset(&self, name: &str, stream: &str) -> Result<Option<u64>> {
        let answer = self.call(key::QUERY_OFFSET, |frame| frame.text(name).text(stream)).await?;
        let mut fields = Cursor(&answer);
        match fields.u16()? {
            code::NO_OFFSET => Ok(None),
            code => code::check(code).and_then(|()| Ok(Some(fields.u64()?))),
        }
    }
}

/// Ends the subscription of a peek, also of one that is given up.
struct Peeking<'a>(&'a Link);

impl Drop for Peeking<'_> {
    fn drop(&mut self) {
        self.0.send(Frame::new(key::UNSUBSCRIBE).u32(self.0.next_call()).u8(PEEK)).ok();
    }
}

fn place(frame: Frame, start: Start) -> Frame {
    match start {
        Start::First => frame.u16(1),
        Start::Last => frame.u16(2),
        Start::Next => frame.u16(3),
        Start::Offset(offset) => frame.u16(4).u64(offset),
        Start::Time(time) => {
            let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
            frame.u16(5).u64(millis.try_into().unwrap_or(i64::MAX).cast_unsigned())
        }
    }
}

/// The offsets that the broker keeps inside each stream.
pub(crate) struct BrokerOffsets(pub(crate) Arc<Link>);

#[async_trait]
impl OffsetStore for BrokerOffsets {
    async fn load(&self, name: &str, stream: &str) -> Result<Option<u64>, StoreError> {
        Ok(self.0.offset(name, stream).await?)
    }

    /// The broker does not answer a store, so this reads the offset until it is there.
    async fn store(&self, name: &str, stream: &str, offset: u64) -> Result<(), StoreError> {
        let Self(link) = self;
        link.send(Frame::new(key::STORE_OFFSET).text(name).text(stream).u64(offset))?;
        let mut pause = Duration::from_millis(1);
        while link.offset(name, stream).await? < Some(offset) {
            sleep(pause).await;
            pause = MAX_READ_BACK_PAUSE.min(pause * 2);
        }
        Ok(())
    }
}
