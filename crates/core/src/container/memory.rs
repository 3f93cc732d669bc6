//! Attempts at messages that went back to their queue, which the broker does not count for us.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::Message;

/// Messages that another process took are never recalled, so old notes must go.
const CAPACITY: usize = 50_000;

type Notes = HashMap<u64, (u32, Option<String>)>;

/// The recent notes, and the ones before those.
#[derive(Default)]
pub(super) struct Memory(Mutex<[Notes; 2]>);

impl Memory {
    /// `unjudged` is the reason of a last attempt that no failure policy has seen.
    pub(super) fn note(&self, message: &Message, attempts: u32, unjudged: Option<String>) {
        let fingerprint = message.fingerprint();
        let [recent, older] = &mut *self.0.lock();
        if recent.len() >= CAPACITY {
            *older = std::mem::take(recent);
        }
        // Messages that look alike share a note. Were it ever lowered, none might reach its end.
        if recent.get(&fingerprint).is_none_or(|(noted, _)| attempts >= *noted) {
            recent.insert(fingerprint, (attempts, unjudged));
        }
    }

    pub(super) fn recall(&self, message: &Message) -> Option<(u32, Option<String>)> {
        if self.0.lock().iter().all(Notes::is_empty) {
            return None;
        }
        let fingerprint = message.fingerprint();
        self.0.lock().iter_mut().find_map(|notes| notes.remove(&fingerprint))
    }
}
