//! One attempt, as extractors and middleware see it.

use std::any::Any;
use std::sync::Arc;

use super::{Failure, Outcome, States};
use crate::Message;

/// One attempt at a message or a batch: all that extractors and middleware can draw on.
#[derive(Debug)]
pub struct Call {
    /// Apart from a batch, which spares the usual case an allocation.
    pub(super) only: Option<Message>,
    batch: Vec<Message>,
    pub(super) states: Option<Arc<States>>,
    pub(super) values: Vec<Box<dyn Any + Send>>,
    /// Items of a batch that the handler does not get.
    pub(super) skipped: Skipped,
}

impl Call {
    #[inline]
    pub(crate) fn new(message: Message, states: Option<Arc<States>>) -> Self {
        Self { only: Some(message), ..Self::of_batch(Vec::new(), states) }
    }

    #[inline]
    pub(crate) fn of_batch(batch: Vec<Message>, states: Option<Arc<States>>) -> Self {
        Self { only: None, batch, states, values: Vec::new(), skipped: Vec::new() }
    }

    /// The message, or the first of a batch.
    #[inline]
    pub fn message(&self) -> &Message {
        &self.messages()[0]
    }

    /// All messages of this attempt: one, unless the handler takes a [`Batch`](super::Batch).
    #[inline]
    pub fn messages(&self) -> &[Message] {
        self.only.as_ref().map_or(&self.batch, std::slice::from_ref)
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

    /// All that is needed of the call once its arguments are extracted.
    #[inline]
    pub(super) fn gaps(&mut self) -> Gaps {
        let is_lone = self.batch.is_empty() && self.skipped.is_empty();
        let gaps = || Box::new((self.messages().len(), std::mem::take(&mut self.skipped)));
        Gaps((!is_lone).then(gaps))
    }
}

/// For an extractor whose value the container provides.
pub(super) fn provided<T>(value: Option<T>) -> Result<T, Failure> {
    let missing = || format!("there is no {} for this argument", std::any::type_name::<T>());
    value.ok_or_else(|| Failure::permanent(missing()))
}

/// How many items a batch has, and those that its handler does not get.
pub(super) struct Gaps(Option<Box<(usize, Skipped)>>);

/// By position.
type Skipped = Vec<(usize, Failure)>;

impl Gaps {
    /// Puts the skipped items' failures in their places among the handler's verdicts.
    #[inline]
    pub(super) fn fill(self, outcome: Outcome) -> Outcome {
        if self.0.as_ref().is_none_or(|gaps| gaps.1.is_empty())
            && !matches!(outcome, Outcome::Each(_))
        {
            return outcome;
        }
        self.merge(outcome)
    }

    fn merge(self, outcome: Outcome) -> Outcome {
        let (count, skipped) = self.0.map_or((1, Vec::new()), |gaps| *gaps);
        let mut verdicts = outcome.for_each_of(count - skipped.len());
        let mut skipped = skipped.into_iter().peekable();
        let verdict = |at| match skipped.next_if(|(position, _)| *position == at) {
            Some((_, failure)) => Some(Outcome::Failed(failure)),
            None => verdicts.next(),
        };
        Outcome::Each((0..count).map_while(verdict).collect())
    }
}

/// A call with no container around it, for trying a handler or a middleware by itself.
impl From<Message> for Call {
    fn from(message: Message) -> Self {
        Self::new(message, None)
    }
}
