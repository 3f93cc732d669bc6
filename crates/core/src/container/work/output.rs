//! Replies and outboxes: a message is acked only once what its handler sends is confirmed.

use std::sync::Arc;

use tokio::time::sleep;

use super::Crew;
use super::retry::Retries;
use crate::amqp::Publication;
use crate::consumer::{Job, ack_all};
use crate::count::Counted;
use crate::policy::retry::{self, Next};
use crate::{Ack, Error, Failure, FailureKind};

/// Messages that succeeded, and what must be published before they are acked.
pub(super) struct Unsent {
    pub(super) jobs: Vec<Job>,
    pub(super) output: Vec<Publication>,
}

impl Crew {
    /// Acks at once or with the next commit, or gives back what needs the publisher first.
    pub(super) fn finish(
        self: &Arc<Self>,
        Unsent { mut jobs, mut output }: Unsent,
        may_commit: bool,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let origin = jobs.first()?.ack.channel();
        if let Err(problem) = output.iter().try_for_each(Publication::check) {
            let failure = Failure::permanent(Error::Unpublishable(problem));
            self.conclude_sent(jobs, &Err(failure), retries);
        } else if output.is_empty() {
            self.succeed(jobs);
        } else if let Some(origin) = origin.filter(|_| may_commit) {
            Ack::defer(jobs.iter().map(|job| &job.ack), &mut output);
            self.record_sent(&jobs, None);
            origin.commit_with(output, || ack_all(&mut jobs));
        } else {
            return Some(Unsent { jobs, output });
        }
        None
    }

    /// Publishes while it holds the slot.
    pub(super) async fn send(self: &Arc<Self>, unsent: Unsent, retries: &mut Retries) {
        let sent = self.publish(&unsent.output).await;
        self.conclude_sent(unsent.jobs, &sent, retries);
    }

    /// Publishes without the slot. A single message goes in company, and if that fails again
    /// alone, so it may arrive twice.
    pub(super) fn send_aside(self: &Arc<Self>, mut unsent: Unsent) {
        let ([_], [_]) = (&unsent.jobs[..], &unsent.output[..]) else {
            return self.send_alone(unsent, None);
        };
        let (message, job) = (unsent.output.remove(0), unsent.jobs.remove(0));
        let Some(turn) = self.outputs.join(message, job) else { return };
        self.set_aside(0, |crew| async move {
            let (output, jobs, _turn) = turn.await;
            let _sending = Counted::many(&crew.sending, jobs.len());
            let Err(failure) = crew.publish(&output).await else { return crew.succeed(jobs) };
            let own_failure = Some(failure).filter(|_| jobs.len() == 1);
            for (job, message) in jobs.into_iter().zip(output) {
                let unsent = Unsent { jobs: vec![job], output: vec![message] };
                crew.send_alone(unsent, own_failure.clone());
            }
        });
    }

    /// `failure` is that of a first try, if one was made.
    fn send_alone(self: &Arc<Self>, Unsent { jobs, output }: Unsent, failure: Option<Failure>) {
        self.set_aside(jobs.len(), |crew| async move {
            let mut sent = match failure {
                Some(failure) => Err(failure),
                None => crew.publish(&output).await,
            };
            // Later messages have run by now, so only the publish may be repeated.
            if crew.engine.is_ordered() {
                let (policy, mut attempt) = (&crew.engine.settings.retry, 1);
                while let Err(failure) = &sent
                    && let Next::Wait(wait) = retry::next(policy, attempt, failure, false)
                    && crew.wait(&jobs[0], sleep(wait)).await.is_some()
                {
                    (sent, attempt) = (crew.publish(&output).await, attempt + 1);
                }
                sent = sent.map_err(|failure| failure.with_kind(FailureKind::Permanent));
            }
            let mut retries = Retries::new();
            crew.conclude_sent(jobs, &sent, &mut retries);
            crew.retry_aside(retries);
        });
    }

    async fn publish(&self, output: &[Publication]) -> Result<(), Failure> {
        Box::pin(self.engine.broker.publish_all(output)).await.map_err(Failure::from)
    }

    fn conclude_sent(
        self: &Arc<Self>,
        jobs: Vec<Job>,
        sent: &Result<(), Failure>,
        retries: &mut Retries,
    ) {
        match sent {
            Ok(()) => self.succeed(jobs),
            Err(failure) => {
                self.record_sent(&jobs, Some(failure.kind()));
                jobs.into_iter().for_each(|job| self.fail(job, failure.clone(), retries));
            }
        }
    }

    fn succeed(&self, mut jobs: Vec<Job>) {
        self.record_sent(&jobs, None);
        ack_all(&mut jobs);
    }
}
