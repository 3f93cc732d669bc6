//! Takes settlements and published messages around amqprs.
//!
//! It would write each to the relay with a system call of its own, and hold it back while an
//! earlier call waits for its answer. So the relay puts them among amqprs's frames itself.

use leveret_core::amqp::Publication;
use leveret_core::backend::Settlement;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::convert;
use crate::frame::{self, BODY, HEADER, METHOD};

/// The frames of one connection that the relay has yet to take.
#[derive(Default)]
pub(crate) struct Shortcut {
    frames: Mutex<Vec<u8>>,
    pub(crate) added: Notify,
}

impl Shortcut {
    /// The broker gets what `write` appends before anything that amqprs is asked to send later.
    pub(crate) fn add(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut frames = self.frames.lock();
        if frames.is_empty() {
            self.added.notify_one();
        }
        write(&mut frames);
    }

    pub(crate) fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.frames.lock())
    }
}

/// `basic.ack`, `basic.nack` or `basic.reject`.
pub(crate) fn write_settlement(to: &mut Vec<u8>, channel: u16, settlement: Settlement) {
    // The bits stand for `multiple` and `requeue`, in those methods that have them.
    let (method, tag, bits) = match settlement {
        Settlement::Ack(tag) => (80, tag, 0),
        Settlement::AckUpTo(tag) => (80, tag, 1),
        Settlement::HandBack(tag) => (120, tag, 2),
        Settlement::Requeue(tag) => (90, tag, 1),
        Settlement::Reject(tag) => (90, tag, 0),
    };
    frame::write(to, METHOD, channel, &[&[0, 60, 0, method], &tag.to_be_bytes(), &[bits]]);
}

/// `basic.publish` with its content, in frames of at most `frame_max` bytes.
pub(crate) fn write_message(
    to: &mut Vec<u8>,
    channel: u16,
    frame_max: usize,
    message: &Publication,
) {
    let (exchange, key) = (message.exchange.as_bytes(), message.routing_key.as_bytes());
    let lengths = [exchange.len() as u8, key.len() as u8];
    let method = [
        &[0, 60, 0, 40, 0, 0, lengths[0]],
        exchange,
        &lengths[1..],
        key,
        &[message.mandatory.into()],
    ];
    frame::write(to, METHOD, channel, &method);
    let mut header = Vec::with_capacity(512);
    header.extend([0, 60, 0, 0].into_iter().chain((message.body.len() as u64).to_be_bytes()));
    amqp_serde::to_buffer(&convert::basic_properties(message), &mut header)
        .expect("properties are plain data");
    frame::write(to, HEADER, channel, &[&header]);
    for piece in message.body.chunks(frame_max - frame::OVERHEAD) {
        frame::write(to, BODY, channel, &[piece]);
    }
}
