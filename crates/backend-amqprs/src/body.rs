//! Bodies, whose memory is used again if they are large.
//!
//! An allocator gives a freed run of large blocks back to the system, and each page of the next
//! run then costs a fault: more than all else that is done for the message.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;

/// The sizes worth keeping. The greatest is also the most that a connection keeps in all.
const KEPT: RangeInclusive<usize> = 16 << 10..=4 << 20;
/// RabbitMQ takes no larger message.
const LARGEST: usize = 512 << 20;

#[derive(Default)]
pub(crate) struct Body {
    pub(crate) bytes: Vec<u8>,
    home: Option<Arc<Spares>>,
}

/// The memory of one connection's finished bodies.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Vec<u8>>>);

impl Spares {
    /// An empty body, with room for `size` bytes and at most as many more.
    pub(crate) fn body(self: &Arc<Self>, size: usize) -> Body {
        let home = KEPT.contains(&size).then(|| self.clone());
        let spare = home.as_ref().and_then(|home| home.0.lock().pop());
        let spare = spare.filter(|spare| (size..=2 * size).contains(&spare.capacity()));
        Body { bytes: spare.unwrap_or_else(|| Vec::with_capacity(size.min(LARGEST))), home }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let Some(home) = &self.home else { return };
        let mut spares = home.0.lock();
        if spares.iter().chain([&self.bytes]).map(Vec::capacity).sum::<usize>() <= *KEPT.end() {
            self.bytes.clear();
            spares.push(std::mem::take(&mut self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spares_come_back_empty_and_are_bounded() {
        let spares = Arc::<Spares>::default();
        let mut bodies: Vec<_> = (0..10).map(|_| spares.body(1 << 20)).collect();
        bodies.iter_mut().for_each(|body| body.bytes.push(1));
        drop(bodies);
        assert_eq!(spares.0.lock().len(), 4);
        let again = spares.body(1 << 20);
        assert_eq!((again.bytes.len(), spares.0.lock().len()), (0, 3));
    }
}
