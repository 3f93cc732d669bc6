//! Manual acks.

use std::sync::Arc;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;

use super::Crew;
use super::output::Unsent;
use super::record::Stopwatch;
use super::retry::Retries;
use crate::Outcome;
use crate::amqp::Publication;
use crate::consumer::{Job, Loan};

impl Crew {
    /// In manual mode the attempt lasts until its handle is used or dropped.
    pub(super) async fn conclude_manual(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        outcome: Outcome,
        output: Vec<Publication>,
        watch: Stopwatch,
        mut returned: oneshot::Receiver<Loan>,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let conclude = move |crew: &Arc<Self>,
                             run: &mut Vec<Job>,
                             loan: Option<Loan>,
                             retries: &mut Retries| {
            // The message is settled by then, so these only count it. They would discard output.
            let is_bare = matches!(outcome, Outcome::Ack) && output.is_empty();
            let outcome = match loan {
                Some(Loan::Requeued) if is_bare => Outcome::Requeue,
                Some(Loan::Rejected) if is_bare => Outcome::Reject,
                Some(Loan::Unused(ack)) => {
                    run[0].ack = ack;
                    match outcome {
                        Outcome::Ack => {
                            Outcome::Failed("the ack handle was dropped unsettled".into())
                        }
                        outcome => outcome,
                    }
                }
                _ => outcome,
            };
            crew.conclude(run, outcome, output, watch, retries)
        };
        let answer = match returned.try_recv() {
            Err(TryRecvError::Empty) if run[0].place.key.is_some() => {
                let patience = self.engine.settings.delivery_timeout;
                timeout(patience, &mut returned).await.ok().map(Result::ok)
            }
            Err(TryRecvError::Empty) => None,
            answer => Some(answer.ok()),
        };
        match answer {
            Some(loan) => conclude(self, run, loan, retries),
            // The slot is freed, or a handler that gathers handles could never get a second.
            None => {
                let mut run = std::mem::take(run);
                self.set_aside(1, |crew| async move {
                    let mut retries = Retries::new();
                    if let Some(unsent) =
                        conclude(&crew, &mut run, returned.await.ok(), &mut retries)
                    {
                        crew.send(unsent, &mut retries).await;
                    }
                    crew.retry_aside(retries);
                });
                None
            }
        }
    }
}
