//! What a container asks of its consumers beyond the plain case.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::amqp::MAX_NAME;
use crate::backend::{BackendError, Settlement, Subscribe};
use crate::settings::{Batching, Consume};

pub(crate) type TagFn = Box<dyn Fn(&str) -> String + Send + Sync>;
pub(crate) type SettleFn = Box<dyn Fn(Settlement, Result<(), &BackendError>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) consume: Consume,
    pub(crate) transacted: bool,
    /// Whether the prefetch is automatic.
    pub(crate) is_tuned: bool,
    pub(crate) ack_batch: Option<Batching>,
    pub(crate) tag: Option<TagFn>,
    pub(crate) on_settle: Option<SettleFn>,
}

impl Options {
    /// A request whose tag is not one of those that `is_taken` knows.
    pub(super) fn request(&self, queue: &str, is_taken: impl Fn(&str) -> bool) -> Subscribe {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = SERIAL.fetch_add(1, Relaxed);
        let chosen = self.tag.as_ref().map(|tag| tag(queue).replace('\0', ""));
        let tag = match chosen.filter(|tag| !tag.is_empty()) {
            None => format!("leveret-{}-{serial}", std::process::id()),
            Some(mut tag) => {
                tag.truncate(tag.floor_char_boundary(MAX_NAME - 21));
                if is_taken(&tag) { format!("{tag}.{serial}") } else { tag }
            }
        };
        let mut request = Subscribe::new(queue, tag);
        (request.exclusive, request.no_local) = (self.consume.exclusive, self.consume.no_local);
        request.arguments = self.consume.arguments.clone();
        request
    }

    pub(super) fn observe(&self, settlement: Settlement, failure: Option<&BackendError>) {
        if let Some(observer) = &self.on_settle {
            observer(settlement, failure.map_or(Ok(()), Err));
        }
    }
}
