//! Manual acks.

use std::sync::Arc;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout;

use super::Crew;
use super::output::Unsent;
use super::record::Stopwatch;
use super::retry::Retries;
use crate::amqp::Publication;
use crate::consumer::Job;
use crate::{Ack, Outcome};

impl Crew {
    /// In manual mode the attempt lasts until its handle is used or dropped.
    pub(super) async fn conclude_manual(
        self: &Arc<Self>,
        run: &mut Vec<Job>,
        outcome: Outcome,
        output: Vec<Publication>,
        watch: Stopwatch,
        mut returned: oneshot::Receiver<Ack>,
        retries: &mut Retries,
    ) -> Option<Unsent> {
        let conclude =
            move |crew: &Arc<Self>, run: &mut Vec<Job>, ack: Option<Ack>, retries: &mut Retries| {
                let outcome = match (ack.map(|ack| run[0].ack = ack), outcome) {
                    (Some(()), Outcome::Ack) => {
                        Outcome::Failed("the ack handle was dropped unsettled".into())
                    }
                    (_, outcome) => outcome,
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
            Some(ack) => conclude(self, run, ack, retries),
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
