//! A delivery that shows another message differently.

use std::ops::Range;

use super::Message;
use crate::amqp::{Properties, Table, Value};
use crate::backend::Delivery;

/// A message with part of its body, with its first exchange and routing key, or with the
/// name of its queue.
pub(super) struct View {
    whole: Message,
    body: Range<usize>,
    route: Option<(String, String)>,
    queue: Option<String>,
}

impl View {
    pub(super) fn part(whole: Message, body: Range<usize>) -> Self {
        Self { whole, body, route: None, queue: None }
    }

    pub(super) fn rerouted(whole: Message, queue: &str, route: Option<(String, String)>) -> Self {
        Self { body: 0..whole.body().len(), whole, route, queue: Some(queue.into()) }
    }
}

impl Delivery for View {
    fn tag(&self) -> u64 {
        0
    }

    fn redelivered(&self) -> bool {
        self.whole.redelivered()
    }

    fn exchange(&self) -> &str {
        self.route.as_ref().map_or_else(|| self.whole.exchange(), |route| &route.0)
    }

    fn routing_key(&self) -> &str {
        self.route.as_ref().map_or_else(|| self.whole.routing_key(), |route| &route.1)
    }

    fn body(&self) -> &[u8] {
        &self.whole.body()[self.body.clone()]
    }

    fn properties(&self) -> Properties {
        self.whole.properties()
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.whole.header(name)
    }

    fn headers(&self) -> Table {
        self.whole.headers()
    }

    fn queue(&self) -> Option<&str> {
        Some(self.queue.as_deref().unwrap_or_else(|| self.whole.queue()))
    }

    fn defect(&self) -> Option<&str> {
        self.whole.defect()
    }

    fn note_retry(&self) {
        self.whole.delivery().note_retry();
    }
}
