//! Runs the calls of one channel in order, and sends nothing once the channel has ended.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use amqprs::channel::{
    BasicAckArguments, BasicCancelArguments, BasicNackArguments, BasicRejectArguments,
    Channel as Client,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use leveret_core::backend::{BackendError, ErrorKind, Result, Settlement};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::confirms::Confirms;
use crate::connection::Link;
use crate::detour::Shelf;
use crate::error;
use crate::subscription::Consumers;

pub(crate) type ClientResult<T> = Result<T, amqprs::error::Error>;

pub(crate) enum Job {
    Settle(Settlement),
    Call(Box<dyn FnOnce(Client) -> BoxFuture<'static, ()> + Send>),
}

/// What a channel's handle, task, callbacks and subscriptions share.
pub(crate) struct Driver {
    pub(crate) link: Arc<Link>,
    gate: Mutex<Gate>,
    jobs: mpsc::UnboundedSender<Job>,
    /// Tells the task to finish its jobs and close.
    closing: CancellationToken,
    /// Nothing more may be sent. Cancelled only under the gate's lock.
    severed: CancellationToken,
    /// No reply will come, and the cause is known.
    silent: CancellationToken,
    pub(crate) confirms: Mutex<Confirms>,
    pub(crate) consumers: Consumers,
    pub(crate) shelf: Arc<Shelf>,
}

/// amqprs sends on a closed channel without a check. The broker then ends the connection, or
/// applies the frame to a newer channel with that id. So every send holds this lock.
struct Gate {
    /// The client for as long as new work is taken, and then why it is not.
    client: Result<Client>,
    /// Jobs that the task has yet to finish.
    backlog: usize,
}

impl Driver {
    pub(crate) fn new(
        client: Client,
        link: Arc<Link>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Job>) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let driver = Self {
            shelf: link.detour.open(client.channel_id()),
            gate: Mutex::new(Gate { client: Ok(client), backlog: 0 }),
            jobs,
            closing: link.closing.child_token(),
            severed: CancellationToken::new(),
            silent: CancellationToken::new(),
            confirms: Mutex::default(),
            consumers: Consumers::default(),
            link,
        };
        (Arc::new(driver), inbox)
    }

    /// Fails with the cause once the channel or its connection has ended.
    pub(crate) fn check(&self) -> Result<()> {
        self.admit(&self.gate.lock()).map(drop)
    }

    /// Why the channel has ended, for a caller who knows that it has.
    pub(crate) fn cause(&self) -> BackendError {
        self.check().err().unwrap_or_else(error::channel_ended)
    }

    fn admit<'a>(&self, gate: &'a Gate) -> Result<&'a Client> {
        let client = gate.client.as_ref().map_err(Clone::clone)?;
        self.link.cause().cloned().map_or(Ok(client), Err)
    }

    fn enqueue(&self, gate: &mut Gate, job: Job) {
        gate.backlog += 1;
        let _ = self.jobs.send(job);
    }

    pub(crate) fn settle(&self, settlement: Settlement) -> Result<()> {
        let mut gate = self.gate.lock();
        let client = self.admit(&gate)?;
        // With nothing ahead of it, the frame can skip our task. If amqprs's bounded queue does
        // not take it at once, the dropped future has sent nothing.
        if gate.backlog > 0 || send(client, settlement).now_or_never().is_none() {
            self.enqueue(&mut gate, Job::Settle(settlement));
        }
        Ok(())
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
        let mut gate = self.gate.lock();
        if self.admit(&gate).is_ok() {
            self.enqueue(&mut gate, Job::Call(Box::new(|client| job(client).boxed())));
        }
        answer.map(|answer| answer.unwrap_or_else(|_| Err(self.cause())))
    }

    pub(crate) fn cancel(self: &Arc<Self>, tag: &str) -> impl Future<Output = Result<()>> {
        let tag = tag.to_owned();
        self.call(async move |client| cancel(&client, &tag).await)
    }

    /// Refuses new work, and has the task close the channel behind the work that it has.
    pub(crate) fn start_close(&self) -> Result<()> {
        let mut gate = self.gate.lock();
        let was_open = self.admit(&gate).map(drop);
        let closed = BackendError::new(ErrorKind::Channel, "the channel is closed");
        gate.client = Err(was_open.clone().err().unwrap_or(closed));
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
            gate.client = Err(cause);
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
            self.perform(&client, job).await;
        }
        let _ = self.start_close();
        jobs.close();
        while let Some(job) = jobs.recv().await {
            self.perform(&client, job).await;
        }
        // amqprs loses the connection when our close crosses the broker's. A round trip with no
        // effect first draws out any refusal of an earlier settlement or publish.
        self.gated(cancel(&client, "")).await?;
        self.gated(client.close()).await
    }

    async fn perform(&self, client: &Client, job: Job) {
        match job {
            Job::Settle(settlement) => drop(self.gated(send(client, settlement)).await),
            Job::Call(call) => call(client.clone()).await,
        }
        self.gate.lock().backlog -= 1;
    }
}

async fn send(client: &Client, settlement: Settlement) -> ClientResult<()> {
    match settlement {
        Settlement::Ack(tag) => client.basic_ack(BasicAckArguments::new(tag, false)).await,
        Settlement::AckUpTo(tag) => client.basic_ack(BasicAckArguments::new(tag, true)).await,
        Settlement::HandBack(tag) => {
            client.basic_nack(BasicNackArguments::new(tag, false, true)).await
        }
        Settlement::Requeue(tag) => client.basic_reject(BasicRejectArguments::new(tag, true)).await,
        Settlement::Reject(tag) => client.basic_reject(BasicRejectArguments::new(tag, false)).await,
    }
}

async fn cancel(client: &Client, tag: &str) -> ClientResult<()> {
    client.basic_cancel(BasicCancelArguments::new(tag)).await.map(drop)
}
