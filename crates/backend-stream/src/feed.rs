//! One subscription: its chunks, its credit, and its turns in a group.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use leveret_core::backend::{BackendError, ErrorKind, Result, async_trait};
use leveret_core::stream::protocol::{Chunk, Feed, Fetched, Request};
use leveret_core::stream::{OffsetStore, Start};
use tokio::sync::Semaphore;

use crate::chunk::Unpacker;
use crate::connection::{BrokerOffsets, Inbox, Link, Notice};
use crate::credit::Credit;
use crate::{Converter, Native};

pub(crate) struct NativeFeed {
    stream: String,
    properties: HashMap<String, String>,
    converter: Option<Arc<Converter>>,
    is_survey: bool,
    link: Arc<Link>,
    inbox: Inbox,
    credit: Credit,
    /// The rest of the chunk that is being handed out.
    unpacker: Option<Unpacker>,
    /// The broker's question about this consumer's turn, until it is answered.
    question: Option<u32>,
    /// Where reading goes on. `None` before the start and between turns.
    place: Option<Start>,
}

impl NativeFeed {
    pub(crate) async fn open(native: &Native, request: Request<'_>) -> Result<Self> {
        let stream = request.stream;
        let mut properties = HashMap::new();
        if let Some(group) = request.group {
            properties.insert("single-active-consumer".into(), "true".into());
            properties.insert("name".into(), group.into());
            properties
                .extend(request.super_stream.map(|name| ("super-stream".into(), name.into())));
        }
        if !request.is_survey {
            native.customizers.iter().for_each(|customize| customize(stream, &mut properties));
        }
        let (link, inbox) = native.dial_leader(request.endpoint, stream).await?;
        if request.group.is_some() {
            link.subscribe(stream, Start::Next, &properties).await?;
        }
        Ok(Self {
            stream: stream.into(),
            properties,
            converter: native.converter.clone().filter(|_| !request.is_survey),
            is_survey: request.is_survey,
            link: Arc::new(link),
            inbox,
            credit: Credit::new(),
            unpacker: None,
            question: None,
            place: None,
        })
    }

    async fn fetch(&mut self, mut room: BoxFuture<'_, ()>) -> Result<Fetched> {
        let mut has_room = false;
        loop {
            if has_room && let Some(piece) = self.next_piece()? {
                return Ok(Fetched::Chunk(piece));
            }
            tokio::select! {
                biased;
                notice = self.inbox.notices.recv() => {
                    let notice = notice.ok_or_else(|| self.link.cause())?;
                    if let Some(fetched) = self.heed(notice).await? {
                        return Ok(fetched);
                    }
                }
                () = &mut room, if !has_room && self.place.is_some() => has_room = true,
                Some((chunk, _space)) = self.inbox.chunks.recv(), if has_room => self.take(&chunk)?,
            }
        }
    }

    fn take(&mut self, chunk: &Bytes) -> Result<()> {
        self.credit.took(chunk.len());
        let from = if let Some(Start::Offset(offset)) = self.place { offset } else { 0 };
        self.unpacker = Some(Unpacker::new(chunk, from)?);
        self.give_credit()
    }

    fn next_piece(&mut self) -> Result<Option<Arc<dyn Chunk>>> {
        let Some(unpacker) = &mut self.unpacker else { return Ok(None) };
        let Some(mut piece) = unpacker.next_piece(self.is_survey)? else {
            self.unpacker = None;
            return Ok(None);
        };
        self.place = Some(Start::Offset(piece.offsets().end));
        if let Some(converter) = &self.converter {
            piece.convert(&**converter);
        }
        Ok(Some(Arc::new(piece)))
    }

    fn give_credit(&mut self) -> Result<()> {
        let due = self.place.and_then(|_| self.credit.due());
        due.map_or(Ok(()), |chunks| self.link.give_credit(chunks))
    }

    async fn heed(&mut self, notice: Notice) -> Result<Option<Fetched>> {
        match (notice, self.place) {
            // The turn goes on. Chunks that are on their way come again, and are passed over.
            (Notice::Turn { question, is_active: true }, Some(place)) => {
                self.link.answer_turn(question, place).map(|()| None)
            }
            (Notice::Turn { question, is_active }, _) => {
                (self.question, self.place, self.unpacker) = (Some(question), None, None);
                // The broker sent the last chunk of a turn before this notice.
                while let Ok((chunk, _space)) = self.inbox.chunks.try_recv() {
                    self.credit.took(chunk.len());
                }
                Ok(Some(if is_active { Fetched::Active } else { Fetched::Inactive }))
            }
            // Whether it counts is up to the broker, and too little credit would end all reading.
            (Notice::CreditRefused, _) => {
                self.credit = Credit::new();
                self.give_credit().map(|()| None)
            }
            (Notice::StreamChanged, _) => {
                self.inbox.space.close();
                self.link.probe(&self.stream).await?;
                let text =
                    format!("the stream {:?} was deleted, or its leader changed", self.stream);
                Err(BackendError::new(ErrorKind::Channel, text))
            }
        }
    }
}

#[async_trait]
impl Feed for NativeFeed {
    fn offsets(&self) -> Option<Arc<dyn OffsetStore>> {
        Some(Arc::new(BrokerOffsets(self.link.clone())))
    }

    async fn start(&mut self, start: Start) -> Result<()> {
        let now = SystemTime::now();
        match self.question.take() {
            Some(question) => {
                self.link.answer_turn(question, start)?;
                self.link.probe(&self.stream).await?;
            }
            None => self.link.subscribe(&self.stream, start, &self.properties).await?,
        }
        self.place = Some(if start == Start::Next { Start::Time(now) } else { start });
        self.give_credit()
    }

    async fn next(&mut self, room: BoxFuture<'_, ()>) -> Result<Fetched> {
        let mut guard = CloseOnDrop(Some(self.inbox.space.clone()));
        let fetched = self.fetch(room).await;
        guard.0 = None;
        fetched
    }

    async fn oldest(&mut self) -> Result<Option<u64>> {
        self.link.oldest(&self.stream).await
    }

    async fn step_down(&mut self, resume: Start) -> Result<()> {
        let Some(question) = self.question.take() else { return Ok(()) };
        self.link.answer_turn(question, resume)
    }

    async fn close(&mut self) {
        self.inbox.space.close();
        self.link.close().await;
    }
}

/// Once reading is given up, a full inbox must not hold up the answer to the last store.
struct CloseOnDrop(Option<Arc<Semaphore>>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        if let Some(space) = &self.0 {
            space.close();
        }
    }
}
