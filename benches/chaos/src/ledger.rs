//! What is known from outside: which messages the broker confirmed, and who has seen them since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

pub(crate) type SharedLedger = Arc<Mutex<Ledger>>;

#[derive(Default)]
pub(crate) struct Ledger {
    /// No message from this number on has been sent.
    pub(crate) next: usize,
    pub(crate) confirmed: usize,
    /// Confirmed, and neither handled nor parked yet.
    pub(crate) outstanding: BTreeSet<usize>,
    /// How often each message was handled or parked.
    outcomes: Vec<u32>,
    /// How many messages have an outcome.
    pub(crate) finished: usize,
    pub(crate) parked: BTreeSet<usize>,
    /// The attempts that may have led to an ack.
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) losses: Vec<Loss>,
    pub(crate) workers: BTreeMap<usize, Vitals>,
}

pub(crate) struct Attempt {
    pub(crate) number: usize,
    pub(crate) worker: usize,
    pub(crate) at: Instant,
}

/// A worker lost its channel, or could not get one.
pub(crate) struct Loss {
    pub(crate) worker: usize,
    pub(crate) at: Instant,
    pub(crate) cause: String,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Vitals {
    /// The highest number that it has handled.
    pub(crate) newest: Option<usize>,
    pub(crate) tasks: usize,
}

impl Ledger {
    pub(crate) fn confirm(&mut self, numbers: &[usize]) {
        self.confirmed += numbers.len();
        // A worker may be quicker than the confirm.
        let is_open = |number: &&usize| self.outcomes.get(**number).is_none_or(|count| *count == 0);
        self.outstanding.extend(numbers.iter().filter(is_open));
    }

    /// Notes one line of a worker's output.
    pub(crate) fn hear(&mut self, worker: usize, line: &str) {
        let (word, rest) = line.split_once(' ').unwrap_or_default();
        let (vitals, at) = (self.workers.entry(worker).or_default(), Instant::now());
        match (word, rest.parse()) {
            ("handled", Ok(number)) => {
                vitals.newest = vitals.newest.max(Some(number));
                self.attempts.push(Attempt { number, worker, at });
                self.finish(number);
            }
            ("failed", Ok(number)) => self.attempts.push(Attempt { number, worker, at }),
            ("tasks", Ok(tasks)) => vitals.tasks = tasks,
            _ => self.losses.push(Loss { worker, at, cause: rest.into() }),
        }
    }

    /// Notes a copy in a parking queue. One that is `redelivered` may have been noted before.
    pub(crate) fn park(&mut self, number: usize, redelivered: bool) {
        if self.parked.insert(number) || !redelivered {
            self.finish(number);
        }
    }

    fn finish(&mut self, number: usize) {
        self.outcomes.resize(self.outcomes.len().max(number + 1), 0);
        self.finished += usize::from(self.outcomes[number] == 0);
        self.outcomes[number] += 1;
        self.outstanding.remove(&number);
    }

    pub(crate) fn duplicates(&self) -> BTreeSet<usize> {
        (0..self.outcomes.len()).filter(|number| self.outcomes[*number] > 1).collect()
    }

    pub(crate) fn vitals(&self, worker: usize) -> Vitals {
        self.workers.get(&worker).copied().unwrap_or_default()
    }
}
