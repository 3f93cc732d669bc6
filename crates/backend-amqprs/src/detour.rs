//! Takes the bodies of deliveries around amqprs.
//!
//! Through the relay a body would be copied four more times. So amqprs is told that it is empty,
//! and the subscription fetches it from its channel's [`Shelf`].

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::body::{Body, Spares};
use crate::frame::{BODY, BODY_SIZE, Frame, HEADER, METHOD};

/// The bodies of one channel, by delivery tag.
pub(crate) type Shelf = Mutex<HashMap<u64, Body>>;

/// The way around for one connection.
#[derive(Default)]
pub(crate) struct Detour {
    /// By channel id.
    lanes: Mutex<Vec<Lane>>,
    spares: Arc<Spares>,
}

#[derive(Default)]
struct Lane {
    shelf: Weak<Shelf>,
    /// The tag of the delivery whose content is arriving.
    tag: Option<u64>,
    /// Its content header, held until the body is whole.
    header: Vec<u8>,
    body: Body,
    size: usize,
}

impl Detour {
    /// Gives a new channel its shelf. An earlier channel with that id keeps its own.
    pub(crate) fn open(&self, channel: u16) -> Arc<Shelf> {
        let (shelf, mut lanes) = (Arc::default(), self.lanes.lock());
        let count = lanes.len().max(usize::from(channel) + 1);
        lanes.resize_with(count, Lane::default);
        lanes[usize::from(channel)] = Lane { shelf: Arc::downgrade(&shelf), ..Lane::default() };
        shelf
    }

    /// Appends to `to` what amqprs must see of `frames`.
    pub(crate) fn sift<'a>(&self, frames: impl Iterator<Item = Frame<'a>>, to: &mut Vec<u8>) {
        let mut lanes = self.lanes.lock();
        for frame in frames {
            match lanes.get_mut(usize::from(frame.channel())) {
                Some(lane) => lane.take(frame, to, &self.spares),
                None => to.extend(frame.0),
            }
        }
    }
}

impl Lane {
    fn take(&mut self, frame: Frame<'_>, to: &mut Vec<u8>, spares: &Arc<Spares>) {
        let payload = frame.payload();
        match (frame.kind(), self.tag, frame.body_size()) {
            (HEADER, Some(_), Some(size @ 1..)) => {
                (self.size, self.body) = (size, spares.body(size));
                frame.0.clone_into(&mut self.header);
                self.header[BODY_SIZE].fill(0);
            }
            (BODY, Some(tag), _) => {
                self.body.bytes.extend(payload);
                if self.body.bytes.len() >= self.size {
                    let body = std::mem::take(&mut self.body);
                    self.shelf.upgrade().map(|shelf| shelf.lock().insert(tag, body));
                    to.append(&mut self.header);
                    self.tag = None;
                }
            }
            (kind, ..) => {
                self.tag = delivery_tag(payload).filter(|_| kind == METHOD);
                to.extend(frame.0);
            }
        }
    }
}

/// The tag of a `basic.deliver`, which stands behind the consumer's.
fn delivery_tag(method: &[u8]) -> Option<u64> {
    let [0, 60, 0, 60, consumer_tag, rest @ ..] = method else { return None };
    rest.get(usize::from(*consumer_tag)..)?.first_chunk().copied().map(u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::tests::{frame, frames, header};

    fn deliver(channel: u16, tag: u8) -> Vec<u8> {
        frame(METHOD, channel, &[0, 60, 0, 60, 1, b'c', 0, 0, 0, 0, 0, 0, 0, tag, 0, 0, 0])
    }

    #[test]
    fn only_delivered_bodies_go_around_however_channels_mix() {
        let returned =
            [frame(METHOD, 1, &[0, 60, 0, 50]), header(1, 1), frame(BODY, 1, b"r")].concat();
        let (first, second) = (frame(BODY, 1, b"ab"), frame(BODY, 1, b"c"));
        let other = [deliver(2, 7), header(2, 1), frame(BODY, 2, b"x")].concat();
        let empty = [deliver(1, 8), header(1, 0)].concat();
        let sent =
            [deliver(1, 7), header(1, 3), first, other, second, empty.clone(), returned.clone()];
        let seen = [deliver(1, 7), deliver(2, 7), header(2, 0), header(1, 0), empty, returned];
        let (detour, mut passed) = (Detour::default(), Vec::new());
        let shelves = [detour.open(1), detour.open(2)];
        detour.sift(frames(&sent.concat()), &mut passed);
        assert_eq!(passed, seen.concat());
        let bodies = shelves.map(|shelf| {
            Vec::from_iter(shelf.lock().drain().map(|(tag, body)| (tag, body.bytes.clone())))
        });
        assert_eq!(bodies, [[(7, b"abc".to_vec())], [(7, b"x".to_vec())]]);
    }
}
