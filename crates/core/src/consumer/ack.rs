//! The right to settle one delivery.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::window::Window;
use super::{Job, Origin, Together};
use crate::amqp::Publication;
use crate::backend::Settlement;

/// The right to settle one message. Each method consumes it, so settling twice does not compile.
///
/// Settling never waits; the frame leaves within about a millisecond. If the channel is gone by
/// then, the broker delivers the message again.
///
/// Dropping it unsettled counts as a failed attempt in a container, and returns the message to
/// its queue in a [`BlockingQueueConsumer`](super::BlockingQueueConsumer).
///
/// ```compile_fail,E0382
/// # fn twice(ack: leveret_core::Ack) {
/// ack.ack();
/// ack.reject();
/// # }
/// ```
#[must_use = "a message stays with this consumer until it is settled"]
pub struct Ack {
    /// `None` once settled.
    claim: Option<Claim>,
    /// Who is told what becomes of the right. Boxed, since every message has room for it.
    lender: Option<Box<oneshot::Sender<Loan>>>,
}

/// What became of a right that was lent, unless it was used to ack.
pub(crate) enum Loan {
    Unused(Ack),
    Requeued,
    Rejected,
}

enum Claim {
    /// One delivery, or all of a stream's run.
    Whole { window: Arc<Window>, tags: Range<u64> },
    /// One item of a producer batch.
    Part(Arc<Split>),
}

/// Later ones win when the items of a batch disagree, since they lose less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Ack,
    Reject,
    HandBack,
    Requeue,
}

/// Settles a producer batch when its last item lets go.
struct Split {
    whole: Ack,
    verdict: Mutex<Verdict>,
    /// What its items will publish, on a transacted channel.
    output: Mutex<Vec<Publication>>,
}

impl Drop for Split {
    fn drop(&mut self) {
        let (verdict, output) = (*self.verdict.get_mut(), std::mem::take(self.output.get_mut()));
        match self.whole.channel().filter(|_| verdict <= Verdict::Reject && !output.is_empty()) {
            Some(origin) => origin.commit_with(output, || self.whole.settle(verdict)),
            None => self.whole.settle(verdict),
        }
    }
}

impl Ack {
    pub(super) fn new(window: Arc<Window>, first_tag: u64, count: usize) -> Self {
        let tags = first_tag..first_tag.saturating_add(count as u64);
        Self { claim: Some(Claim::Whole { window, tags }), lender: None }
    }

    /// The message is done: the broker forgets it.
    pub fn ack(mut self) {
        self.settle(Verdict::Ack);
    }

    /// Puts the message back in its queue, to be delivered again at once. A quorum queue drops
    /// a message that has come back 20 times, which a container's crash guard forestalls.
    pub fn requeue(mut self) {
        self.settle(Verdict::Requeue);
        self.lender.take().map(|lender| lender.send(Loan::Requeued));
    }

    /// Refuses the message: the broker dead-letters it, or **drops** it if its queue has no
    /// dead-letter exchange.
    pub fn reject(mut self) {
        self.settle(Verdict::Reject);
        self.lender.take().map(|lender| lender.send(Loan::Rejected));
    }

    /// Whether settling would do nothing, because the channel is gone. The broker will deliver
    /// the message again.
    pub fn is_void(&self) -> bool {
        self.window().is_some_and(|window| window.settler.is_void())
    }

    /// Whether settling would do anything.
    pub(crate) fn is_live(&self) -> bool {
        self.claim.is_some() && !self.is_void()
    }

    /// The channel that the message came from, unless it is settled.
    pub(crate) fn channel(&self) -> Option<Origin> {
        self.window().cloned().map(Origin)
    }

    /// Moves the right out, and leaves a handle that does nothing.
    pub(crate) fn take(&mut self) -> Self {
        Self { claim: self.claim.take(), lender: self.lender.take() }
    }

    /// Moves the right into a handle for a handler. The receiver gets an error once that has acked.
    pub(crate) fn lend(&mut self) -> (Self, oneshot::Receiver<Loan>) {
        let (lender, returned) = oneshot::channel();
        (Self { claim: self.claim.take(), lender: Some(lender.into()) }, returned)
    }

    /// Whether this is for one item of a producer batch.
    pub(crate) fn is_part(&self) -> bool {
        matches!(self.claim, Some(Claim::Part(_)))
    }

    /// If `acks` are all for one producer batch, takes `output` for the commit that settles it.
    pub(crate) fn defer<'a>(
        mut acks: impl Iterator<Item = &'a Self>,
        output: &mut Vec<Publication>,
    ) {
        if let Some(Self { claim: Some(Claim::Part(split)), .. }) = acks.next()
            && acks.all(|ack| matches!(&ack.claim, Some(Claim::Part(s)) if Arc::ptr_eq(s, split)))
        {
            split.output.lock().append(output);
        }
    }

    /// Shares the right among any number of items. With none, the message is acked.
    pub(crate) fn split(self) -> impl Iterator<Item = Self> {
        let (verdict, output) = (Mutex::new(Verdict::Ack), Mutex::default());
        let split = Arc::new(Split { whole: self, verdict, output });
        std::iter::repeat_with(move || Self {
            claim: Some(Claim::Part(split.clone())),
            lender: None,
        })
    }

    pub(super) fn window(&self) -> Option<&Arc<Window>> {
        match self.claim.as_ref()? {
            Claim::Whole { window, .. } => Some(window),
            Claim::Part(split) => split.whole.window(),
        }
    }

    /// How many messages it is for.
    #[inline]
    pub(super) fn count(&self) -> usize {
        match &self.claim {
            Some(Claim::Whole { tags, .. }) => (tags.end - tags.start) as usize,
            _ => 1,
        }
    }

    /// Moves out the right to its first `count` messages, if it is for more.
    #[inline]
    pub(super) fn split_to(&mut self, count: usize) -> Option<Self> {
        let has_more = self.count() > count;
        let Some(Claim::Whole { window, tags }) = self.claim.as_mut().filter(|_| has_more) else {
            return None;
        };
        let first = Self::new(window.clone(), tags.start, count);
        tags.start += count as u64;
        Some(first)
    }

    /// Moves the right out, if it is to whole messages.
    fn take_whole(&mut self) -> Option<(Arc<Window>, Range<u64>)> {
        match self.claim.take_if(|claim| matches!(claim, Claim::Whole { .. }))? {
            Claim::Whole { window, tags } => Some((window, tags)),
            Claim::Part(_) => None,
        }
    }

    fn settle(&mut self, verdict: Verdict) {
        match self.claim.take() {
            Some(Claim::Whole { window, tags }) => window.settle(tags.map(|tag| match verdict {
                Verdict::Ack => Settlement::Ack(tag),
                Verdict::Reject => Settlement::Reject(tag),
                Verdict::HandBack => Settlement::HandBack(tag),
                Verdict::Requeue => Settlement::Requeue(tag),
            })),
            Some(Claim::Part(split)) => {
                let mut shared = split.verdict.lock();
                *shared = verdict.max(*shared);
            }
            None => {}
        }
    }
}

/// Acks all of `jobs`, which it empties. The acks leave together, and those of one window take
/// its locks once.
pub(crate) fn ack_all(jobs: &mut Vec<Job>) {
    let _together = Together::of(jobs);
    if jobs.len() > 1 {
        let mut ranges = Vec::with_capacity(jobs.len());
        let mut claims = jobs.iter_mut().filter_map(|job| job.ack.take_whole()).peekable();
        while let Some((window, tags)) = claims.next() {
            ranges.push(tags);
            if claims.peek().is_none_or(|(next, _)| !Arc::ptr_eq(next, &window)) {
                window.settle(ranges.iter().cloned().flatten().map(Settlement::Ack));
                ranges.clear();
            }
        }
    }
    // What is left is a lone job, or items of a producer batch.
    jobs.iter_mut().for_each(|job| job.ack.settle(Verdict::Ack));
    jobs.clear();
}

impl Drop for Ack {
    fn drop(&mut self) {
        if self.claim.is_some() {
            match self.lender.take() {
                Some(lender) => drop(lender.send(Loan::Unused(self.take()))),
                None => self.settle(Verdict::HandBack),
            }
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ack").finish_non_exhaustive()
    }
}
