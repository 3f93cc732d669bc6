//! Handlers that note each call.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leveret::handler::{Handler, IntoOutcome};
use leveret::{Message, Outcome};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::wait::until;
use super::{Latch, number};

/// One call of a handler, for a [numbered](super::numbered) message.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) number: usize,
    pub(crate) queue: String,
    pub(crate) attempt: u32,
    pub(crate) redelivered: bool,
    pub(crate) began: Instant,
    /// When it returned, panicked or was dropped.
    pub(crate) ended: Option<Instant>,
    pub(crate) succeeded: bool,
}

/// The calls of one or more handlers. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Recorder(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    calls: Vec<Call>,
    succeeded: BTreeSet<usize>,
    running: usize,
    peak: usize,
}

/// A call that lasts until this is dropped.
pub(crate) struct Running {
    recorder: Recorder,
    index: usize,
}

/// Making handlers.
impl Recorder {
    /// A handler that does `work`.
    pub(crate) fn handler<W, F>(&self, work: W) -> impl Handler<(Message,)> + use<W, F>
    where
        W: Fn(Call) -> F + Send + Sync + 'static,
        F: Future<Output: IntoOutcome> + Send + 'static,
    {
        let recorder = self.clone();
        move |message: Message| {
            let running = recorder.begin(&message);
            let work = work(running.call());
            async move {
                let outcome = work.await.into_outcome();
                if matches!(outcome, Outcome::Ack) {
                    running.succeed();
                }
                outcome
            }
        }
    }

    /// A handler that succeeds after `time`; if that is zero, without ever waiting.
    pub(crate) fn taking(&self, time: Duration) -> impl Handler<(Message,)> + use<> {
        self.handler(move |_| async move {
            if !time.is_zero() {
                sleep(time).await;
            }
        })
    }

    /// A handler that succeeds once `latch` is open.
    pub(crate) fn behind(&self, latch: &Latch) -> impl Handler<(Message,)> + use<> {
        let latch = latch.clone();
        self.handler(move |_| latch.opened())
    }

    /// A handler that fails with "no luck" in the calls that `fails` picks.
    pub(crate) fn failing<P>(&self, fails: P) -> impl Handler<(Message,)> + use<P>
    where
        P: Fn(&Call) -> bool + Send + Sync + 'static,
    {
        self.handler(move |call| {
            std::future::ready(if fails(&call) { Err("no luck") } else { Ok(()) })
        })
    }

    /// Notes a call by hand, for a handler with other arguments.
    pub(crate) fn begin(&self, message: &Message) -> Running {
        let mut log = self.0.lock();
        log.running += 1;
        log.peak = log.peak.max(log.running);
        log.calls.push(Call {
            number: number(message.body()),
            queue: message.queue().into(),
            attempt: message.attempt(),
            redelivered: message.redelivered(),
            began: Instant::now(),
            ended: None,
            succeeded: false,
        });
        Running { recorder: self.clone(), index: log.calls.len() - 1 }
    }
}

/// Looking at the calls.
impl Recorder {
    /// Every call, in the order of their beginning.
    pub(crate) fn all(&self) -> Vec<Call> {
        self.0.lock().calls.clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().calls.len()
    }

    /// The calls for one message.
    pub(crate) fn of(&self, number: usize) -> Vec<Call> {
        self.0.lock().calls.iter().filter(|call| call.number == number).cloned().collect()
    }

    /// The message of each call.
    pub(crate) fn numbers(&self) -> Vec<usize> {
        self.0.lock().calls.iter().map(|call| call.number).collect()
    }

    /// How many different messages have succeeded.
    pub(crate) fn succeeded(&self) -> usize {
        self.0.lock().succeeded.len()
    }

    pub(crate) fn running(&self) -> usize {
        self.0.lock().running
    }

    /// The most calls that ran at once since this was last asked.
    pub(crate) fn take_peak(&self) -> usize {
        let log = &mut *self.0.lock();
        std::mem::replace(&mut log.peak, log.running)
    }

    /// Waits until at least `count` calls have begun.
    #[track_caller]
    pub(crate) fn wait_begun(&self, count: usize) -> impl Future<Output = ()> {
        self.wait(move |log| log.calls.len() >= count)
    }

    /// Waits until at least `count` different messages have succeeded.
    #[track_caller]
    pub(crate) fn wait_succeeded(&self, count: usize) -> impl Future<Output = ()> {
        self.wait(move |log| log.succeeded.len() >= count)
    }

    /// Asserts that the messages below `count` were each delivered and handled once, and no other.
    #[track_caller]
    pub(crate) fn assert_each_once(&self, count: usize) {
        let mut numbers = self.numbers();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..count));
        let again: Vec<_> = self.all().into_iter().filter(|call| call.redelivered).collect();
        assert!(again.is_empty(), "{} were redelivered, such as {:?}", again.len(), again[0]);
    }

    #[track_caller]
    fn wait(&self, reached: impl Fn(&Log) -> bool) -> impl Future<Output = ()> {
        until(async move || {
            let log = self.0.lock();
            let (calls, running, succeeded) = (log.calls.len(), log.running, log.succeeded.len());
            let seen = || format!("{calls} calls, {running} running, {succeeded} succeeded");
            reached(&log).then_some(()).ok_or_else(seen)
        })
    }
}

impl Running {
    pub(crate) fn call(&self) -> Call {
        self.recorder.0.lock().calls[self.index].clone()
    }

    pub(crate) fn succeed(self) {
        let log = &mut *self.recorder.0.lock();
        log.calls[self.index].succeeded = true;
        log.succeeded.insert(log.calls[self.index].number);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut log = self.recorder.0.lock();
        log.running -= 1;
        log.calls[self.index].ended = Some(Instant::now());
    }
}
