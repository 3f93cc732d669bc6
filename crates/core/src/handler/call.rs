//! One attempt, as extractors and middleware see it.

use std::any::Any;
use std::sync::Arc;

use super::{Failure, Outcome, States};
use crate::Message;

/// One attempt at a message or a batch: all that extractors and middleware can draw on.
#[derive(Debug)]
pub struct Call {
    pub(super) messages: Messages,
    pub(super) states: Option<Arc<States>>,
    pub(super) values: Vec<Box<dyn Any + Send>>,
    /// Items of a batch that the handler does not get, by position.
    pub(super) skipped: Vec<(usize, Failure)>,
}

/// Spares the usual case an allocation.
#[derive(Debug)]
pub(crate) enum Messages {
    One(Message),
    Many(Vec<Message>),
}

impl Call {
    pub(crate) fn new(messages: Messages, states: Option<Arc<States>>) -> Self {
        Self { messages, states, values: Vec::new(), skipped: Vec::new() }
    }

    /// The message, or the first of a batch.
    #[inline]
    pub fn message(&self) -> &Message {
        &self.messages()[0]
    }

    /// All messages of this attempt: one, unless the handler takes a [`Batch`](super::Batch).
    #[inline]
    pub fn messages(&self) -> &[Message] {
        match &self.messages {
            Messages::One(message) => std::slice::from_ref(message),
            Messages::Many(messages) => messages,
        }
    }

    /// Leaves a value for later middleware or an extractor.
    pub fn insert<T: Send + 'static>(&mut self, value: T) {
        self.values.push(Box::new(value));
    }

    /// The last value of this type that was [inserted](Self::insert). Every argument, and every
    /// item of a batch, can read it.
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.values.iter().rev().find_map(|value| value.downcast_ref())
    }

    /// Takes the last value of this type that was [inserted](Self::insert).
    pub fn remove<T: 'static>(&mut self) -> Option<T> {
        let at = self.values.iter().rposition(|value| value.is::<T>())?;
        self.values.remove(at).downcast().ok().map(|value| *value)
    }

    /// Spares a clone, and leaves the call good only for its [gaps](Self::gaps).
    #[inline]
    pub(super) fn take_message(&mut self) -> Message {
        match std::mem::replace(&mut self.messages, Messages::Many(Vec::new())) {
            Messages::One(message) => message,
            Messages::Many(mut messages) => messages.swap_remove(0),
        }
    }

    /// All that is needed of the call once its arguments are extracted.
    #[inline]
    pub(super) fn gaps(self) -> Gaps {
        Gaps { count: self.messages().len().max(1), skipped: self.skipped }
    }
}

/// For an extractor whose value the container provides.
pub(super) fn provided<T>(value: Option<T>) -> Result<T, Failure> {
    let missing = || format!("there is no {} for this argument", std::any::type_name::<T>());
    value.ok_or_else(|| Failure::permanent(missing()))
}

/// The items of an attempt that its handler does not get, and how many there are in all.
pub(super) struct Gaps {
    count: usize,
    skipped: Vec<(usize, Failure)>,
}

impl Gaps {
    /// Puts the skipped items' failures in their places among the handler's verdicts.
    #[inline]
    pub(super) fn fill(self, outcome: Outcome) -> Outcome {
        if self.skipped.is_empty() && !matches!(outcome, Outcome::Each(_)) {
            return outcome;
        }
        self.merge(outcome)
    }

    fn merge(self, outcome: Outcome) -> Outcome {
        let mut verdicts = outcome.for_each_of(self.count - self.skipped.len());
        let mut skipped = self.skipped.into_iter().peekable();
        let verdict = |at| match skipped.next_if(|(position, _)| *position == at) {
            Some((_, failure)) => Some(Outcome::Failed(failure)),
            None => verdicts.next(),
        };
        Outcome::Each((0..self.count).map_while(verdict).collect())
    }
}

/// A call with no container around it, for trying a handler or a middleware by itself.
impl From<Message> for Call {
    fn from(message: Message) -> Self {
        Self::new(Messages::One(message), None)
    }
}
