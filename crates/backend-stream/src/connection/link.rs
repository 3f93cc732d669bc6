//! An open connection: one task that reads, writes and beats, and ends with its handle.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use leveret_core::backend::{BackendError, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::code;
use super::dial::Node;
use super::frame::{self, Frame, key};
use crate::cursor::Cursor;

const READ_BUFFER: usize = 16 << 10;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Credit counts chunks, so it cannot bound memory when they suddenly grow. With this many bytes
/// in the inbox, the socket is not read.
const INBOX_BYTES: usize = 32 << 20;
/// What a chunk takes of the inbox at least, so that their number is bounded too.
const LEAST_CHARGE: usize = 256;

/// A subscription for one chunk, which comes as the answer to the call with this number.
pub(super) const PEEK: u8 = 2;
pub(super) const PEEKED: u32 = u32::MAX;

/// The callers that wait for an answer, or why none will come.
type Calls = Mutex<Result<HashMap<u32, oneshot::Sender<Bytes>>>>;

pub(crate) struct Link {
    /// The address that the node advertises.
    pub(super) node: Option<Node>,
    outbox: UnboundedSender<Vec<u8>>,
    calls: Arc<Calls>,
    last_call: AtomicU32,
    patience: Duration,
    task: AbortOnDropHandle<()>,
}

/// What the broker sends unasked. Both queues end with the connection.
pub(crate) struct Inbox {
    /// Apart from the chunks, so that they are heard while handlers are busy.
    pub(crate) notices: UnboundedReceiver<Notice>,
    pub(crate) chunks: UnboundedReceiver<(Bytes, OwnedSemaphorePermit)>,
    /// Once this is closed, chunks are thrown away.
    pub(crate) space: Arc<Semaphore>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Notice {
    /// The consumer's turn in its group begins or ends. The broker waits for the answer.
    Turn { question: u32, is_active: bool },
    /// The stream was deleted, or its leader changed.
    StreamChanged,
    /// Credit came just after the end of a turn.
    CreditRefused,
}

impl Link {
    pub(super) fn start(
        socket: impl AsyncRead + AsyncWrite + Send + 'static,
        node: Option<Node>,
        heartbeat: Duration,
    ) -> (Self, Inbox) {
        let (outbox, frames) = unbounded_channel();
        let (notify, notices) = unbounded_channel();
        let (deliver, chunks) = unbounded_channel();
        let space = Arc::new(Semaphore::new(INBOX_BYTES));
        let calls = Arc::new(Mutex::new(Ok(HashMap::new())));
        let sorter = Sorter { calls: calls.clone(), notify, deliver, space: space.clone() };
        // Two periods, as for a silent peer in AMQP.
        let patience = 2 * heartbeat;
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (from, to) = tokio::io::split(socket);
            let Err(cause) = tokio::select! {
                // A flood of chunks must not hold back credit or heartbeats.
                biased;
                ended = write(to, frames, heartbeat / 2) => ended,
                ended = sorter.read(from, patience) => ended,
            };
            *sorter.calls.lock() = Err(cause);
        }));
        let link = Self { node, outbox, calls, last_call: AtomicU32::new(0), patience, task };
        (link, Inbox { notices, chunks, space })
    }

    /// Queues a frame that has no answer.
    pub(super) fn send(&self, frame: Frame) -> Result<()> {
        self.outbox.send(frame.finish()?).map_err(|_| self.cause())
    }

    /// Sends a request, and gives the fields of its answer.
    pub(super) async fn call(
        &self,
        key: u16,
        fields: impl FnOnce(Frame) -> Frame,
    ) -> Result<Bytes> {
        let number = self.next_call();
        let answer = self.expect(number)?;
        self.send(fields(Frame::new(key).u32(number)))?;
        answer.await
    }

    pub(super) fn next_call(&self) -> u32 {
        self.last_call.fetch_add(1, Relaxed)
    }

    /// Gets ready for the answer to call `number`.
    pub(super) fn expect(&self, number: u32) -> Result<impl Future<Output = Result<Bytes>>> {
        let (caller, answer) = oneshot::channel();
        self.calls.lock().as_mut().map_err(|cause| cause.clone())?.insert(number, caller);
        Ok(async {
            let answer = timeout(self.patience, answer).await;
            answer.map_err(|_| frame::silence(self.patience))?.map_err(|_| self.cause())
        })
    }

    /// Why the connection ended.
    pub(crate) fn cause(&self) -> BackendError {
        self.calls.lock().as_ref().err().cloned().unwrap_or_else(frame::lost)
    }

    /// Takes leave, which keeps a warning out of the broker's log.
    pub(crate) async fn close(&self) {
        let leave = self.call(key::CLOSE, |frame| frame.u16(code::OK).text("done"));
        timeout(CLOSE_TIMEOUT, leave).await.ok();
        self.task.abort();
    }
}

/// Writes what is queued, and a heartbeat whenever nothing was for as long as `pause`.
async fn write(
    mut socket: impl AsyncWrite + Unpin,
    mut frames: UnboundedReceiver<Vec<u8>>,
    pause: Duration,
) -> Result<Infallible> {
    loop {
        let frame = match timeout(pause, frames.recv()).await {
            Ok(queued) => queued.ok_or_else(frame::lost)?,
            Err(_) => Frame::new(key::HEARTBEAT).finish()?,
        };
        frame::write(&mut socket, &frame).await?;
    }
}

/// Passes each frame that arrives to whoever waits for it.
struct Sorter {
    calls: Arc<Calls>,
    notify: UnboundedSender<Notice>,
    deliver: UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    space: Arc<Semaphore>,
}

impl Sorter {
    async fn read(&self, socket: impl AsyncRead + Unpin, patience: Duration) -> Result<Infallible> {
        let mut socket = BufReader::with_capacity(READ_BUFFER, socket);
        loop {
            let (key, fields) = frame::read(&mut socket, patience).await?;
            if let Some(notice) = self.sort(key, &fields).await? {
                self.notify.send(notice).ok();
            }
        }
    }

    async fn sort(&self, key: u16, frame: &Bytes) -> Result<Option<Notice>> {
        const CREDIT_ANSWER: u16 = key::CREDIT | key::ANSWER;
        let mut fields = Cursor(frame);
        match key {
            key::DELIVER if frame.first() == Some(&PEEK) => self.answer(PEEKED, frame.slice(1..)),
            key::DELIVER => {
                let _subscription = fields.u8()?;
                let charge = frame.len().clamp(LEAST_CHARGE, INBOX_BYTES) as u32;
                if let Ok(space) = self.space.clone().acquire_many_owned(charge).await {
                    self.deliver.send((frame.slice_ref(fields.0), space)).ok();
                }
            }
            key::CONSUMER_UPDATE => {
                let (question, _subscription) = (fields.u32()?, fields.u8()?);
                return Ok(Some(Notice::Turn { question, is_active: fields.u8()? != 0 }));
            }
            key::METADATA_UPDATE => return Ok(Some(Notice::StreamChanged)),
            key::CLOSE => return Err(code::closed(fields)?),
            CREDIT_ANSWER => return Ok(Some(Notice::CreditRefused)),
            key::ANSWER.. => self.answer(fields.u32()?, frame.slice_ref(fields.0)),
            // A heartbeat has done its work by arriving.
            _ => {}
        }
        Ok(None)
    }

    fn answer(&self, number: u32, fields: Bytes) {
        let caller = self.calls.lock().as_mut().ok().and_then(|all| all.remove(&number));
        if let Some(caller) = caller {
            caller.send(fields).ok();
        }
    }
}
