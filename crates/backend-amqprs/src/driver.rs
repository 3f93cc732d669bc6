//! Runs the calls of one channel in order, and sends nothing once the channel has ended.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use amqprs::channel::{BasicCancelArguments, Channel as Client};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use leveret_core::amqp::Publication;
use leveret_core::backend::{BackendError, ErrorKind, Result, Settlement};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::confirms::Confirms;
use crate::connection::Link;
use crate::error;
use crate::shortcut::{write_message, write_settlement};
use crate::subscription::Consumers;

pub(crate) type ClientResult<T> = Result<T, amqprs::error::Error>;

pub(crate) type Job = Box<dyn FnOnce(Client) -> BoxFuture<'static, ()> + Send>;

/// What a channel's handle, task, callbacks and subscriptions share.
pub(crate) struct Driver {
    pub(crate) link: Arc<Link>,
    id: u16,
    /// Why no new work is taken, if it is not. amqprs sends on a closed channel without a check.
    /// The broker then ends the connection, or applies the frame to a newer channel with that id.
    /// So every send holds this lock.
    gate: Mutex<Result<()>>,
    jobs: mpsc::UnboundedSender<Job>,
    /// Tells the task to finish its jobs and close.
    closing: CancellationToken,
    /// Nothing more may be sent. Cancelled only under the gate's lock.
    severed: CancellationToken,
    /// No reply will come, and the cause is known.
    silent: CancellationToken,
    pub(crate) confirms: Mutex<Confirms>,
    pub(crate) consumers: Arc<Consumers>,
}

impl Driver {
    pub(crate) fn new(id: u16, link: Arc<Link>) -> (Arc<Self>, mpsc::UnboundedReceiver<Job>) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let driver = Self {
            consumers: link.around.detour.open(id),
            id,
            gate: Mutex::new(Ok(())),
            jobs,
            closing: link.closing.child_token(),
            severed: CancellationToken::new(),
            silent: CancellationToken::new(),
            confirms: Mutex::default(),
            link,
        };
        (Arc::new(driver), inbox)
    }

    /// Fails with the cause once the channel or its connection has ended.
    pub(crate) fn check(&self) -> Result<()> {
        self.admit(&self.gate.lock())
    }

    /// Why the channel has ended, for a caller who knows that it has.
    pub(crate) fn cause(&self) -> BackendError {
        self.check().err().unwrap_or_else(error::channel_ended)
    }

    fn admit(&self, gate: &Result<()>) -> Result<()> {
        gate.clone()?;
        self.link.cause().cloned().map_or(Ok(()), Err)
    }

    pub(crate) fn settle(&self, settlement: Settlement) -> Result<()> {
        self.send(|to| write_settlement(to, self.id, settlement))
    }

    pub(crate) fn publish(&self, batch: &[Publication]) -> Result<()> {
        let mut frames = Vec::new();
        batch.iter().for_each(|it| write_message(&mut frames, self.id, self.link.frame_max, it));
        self.send(|to| if to.is_empty() { *to = frames } else { to.append(&mut frames) })
    }

    fn send(&self, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let gate = self.gate.lock();
        self.admit(&gate).map(|()| self.link.around.shortcut.add(write))
    }

    /// Queues `call` at once. It runs to its end, whether or not the result is awaited.
    pub(crate) fn call<T, C, F>(self: &Arc<Self>, call: C) -> impl Future<Output = Result<T>>
    where
        T: Send + 'static,
        C: FnOnce(Client) -> F + Send + 'static,
        F: Future<Output = ClientResult<T>> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let driver = self.clone();
        let job = move |client| async move { drop(reply.send(driver.gated(call(client)).await)) };
        let gate = self.gate.lock();
        if self.admit(&gate).is_ok() {
            let _ = self.jobs.send(Box::new(|client| job(client).boxed()));
        }
        answer.map(|answer| answer.unwrap_or_else(|_| Err(self.cause())))
    }

    pub(crate) fn cancel(self: &Arc<Self>, tag: &str) -> impl Future<Output = Result<()>> {
        let arguments = BasicCancelArguments::new(tag);
        self.call(async |client| client.basic_cancel(arguments).await.map(drop))
    }

    /// Refuses new work, and has the task close the channel behind the work that it has.
    pub(crate) fn start_close(&self) -> Result<()> {
        let mut gate = self.gate.lock();
        let was_open = self.admit(&gate);
        let closed = BackendError::new(ErrorKind::Channel, "the channel is closed");
        *gate = Err(was_open.clone().err().unwrap_or(closed));
        self.closing.cancel();
        was_open
    }

    /// The broker has closed the channel. Nothing is sent once this returns.
    pub(crate) fn refused(&self, cause: BackendError) {
        self.link.leak_id();
        self.sever(cause);
        self.expect_no_replies();
    }

    /// amqprs's task for this channel has exited.
    pub(crate) fn dispatcher_exited(&self) {
        // A send can wait for ever on a lost connection. On a live one, our own close may still
        // have to hand the id back.
        match self.link.cause() {
            Some(cause) if self.link.gone.is_cancelled() => self.sever(cause.clone()),
            _ => drop(self.start_close()),
        }
        self.expect_no_replies();
    }

    fn expect_no_replies(&self) {
        *self.confirms.lock() = Confirms::default();
        self.silent.cancel();
    }

    fn sever(&self, cause: BackendError) {
        let mut gate = self.gate.lock();
        if !self.severed.is_cancelled() {
            *gate = Err(cause);
            self.severed.cancel();
            self.closing.cancel();
        }
    }

    /// Runs `call`, polling it only under the gate's lock and only while it may send.
    async fn gated<T>(&self, call: impl Future<Output = ClientResult<T>>) -> Result<T> {
        let mut call = pin!(async {
            tokio::select! {
                biased;
                () = self.severed.cancelled() => None,
                outcome = call => outcome.ok(),
            }
        });
        let outcome = poll_fn(|cx| {
            let _gate = self.gate.lock();
            call.as_mut().poll(cx)
        });
        if let Some(output) = outcome.await {
            return Ok(output);
        }
        // amqprs's error says nothing of the cause. Its callbacks do, but may come a little later.
        self.silent.cancelled().await;
        Err(self.cause())
    }

    /// The channel's task. `Ok` means that the broker agreed to our close.
    pub(crate) async fn run(
        &self,
        client: Client,
        mut jobs: mpsc::UnboundedReceiver<Job>,
    ) -> Result<()> {
        while let Some(Some(job)) = self.closing.run_until_cancelled(jobs.recv()).await {
            job(client.clone()).await;
        }
        let _ = self.start_close();
        jobs.close();
        while let Some(job) = jobs.recv().await {
            job(client.clone()).await;
        }
        self.gated(client.close()).await
    }
}
