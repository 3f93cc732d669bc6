//! Takes the bodies of deliveries around amqprs.
//!
//! Through the relay a body would be copied four more times. So amqprs is told that it is empty,
//! and the subscription fetches it from its channel's [`Shelf`].

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::body::{Body, Spares};

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
/// The type, the channel and the size.
const HEAD: usize = 7;
/// Where a content header frame has the size of the body.
const BODY_SIZE: std::ops::Range<usize> = HEAD + 4..HEAD + 12;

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

    /// Appends to `to` what amqprs must see of the whole frames in `from`, and gives their length.
    pub(crate) fn sift(&self, from: &[u8], to: &mut Vec<u8>) -> usize {
        let (mut lanes, mut rest) = (self.lanes.lock(), from);
        while let Some(&[_, high, low, ref size @ ..]) = rest.first_chunk::<HEAD>()
            && let Some(frame) = rest.split_off(..HEAD + u32::from_be_bytes(*size) as usize + 1)
        {
            match lanes.get_mut(usize::from(u16::from_be_bytes([high, low]))) {
                Some(lane) => lane.take(frame, to, &self.spares),
                None => to.extend(frame),
            }
        }
        from.len() - rest.len()
    }
}

impl Lane {
    fn take(&mut self, frame: &[u8], to: &mut Vec<u8>, spares: &Arc<Spares>) {
        let payload = &frame[HEAD..frame.len() - 1];
        match (frame[0], self.tag, body_size(frame)) {
            (HEADER, Some(_), Some(size @ 1..)) => {
                (self.size, self.body) = (size, spares.body(size));
                frame.clone_into(&mut self.header);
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
                to.extend(frame);
            }
        }
    }
}

fn body_size(header: &[u8]) -> Option<usize> {
    u64::from_be_bytes(header.get(BODY_SIZE)?.try_into().ok()?).try_into().ok()
}

/// The tag of a `basic.deliver`, which stands behind the consumer's.
fn delivery_tag(method: &[u8]) -> Option<u64> {
    let [0, 60, 0, 60, consumer_tag, rest @ ..] = method else { return None };
    rest.get(usize::from(*consumer_tag)..)?.first_chunk().copied().map(u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, channel], &(payload.len() as u32).to_be_bytes()[..], payload, &[0xce]].concat()
    }

    fn deliver(channel: u8, tag: u8) -> Vec<u8> {
        frame(METHOD, channel, &[0, 60, 0, 60, 1, b'c', 0, 0, 0, 0, 0, 0, 0, tag, 0, 0, 0])
    }

    fn header(channel: u8, size: u8) -> Vec<u8> {
        frame(HEADER, channel, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, size, 0, 0])
    }

    #[test]
    fn only_delivered_bodies_go_around_however_channels_mix_and_reads_split() {
        let returned =
            [frame(METHOD, 1, &[0, 60, 0, 50]), header(1, 1), frame(BODY, 1, b"r")].concat();
        let (first, second) = (frame(BODY, 1, b"ab"), frame(BODY, 1, b"c"));
        let other = [deliver(2, 7), header(2, 1), frame(BODY, 2, b"x")].concat();
        let empty = [deliver(1, 8), header(1, 0)].concat();
        let sent =
            [deliver(1, 7), header(1, 3), first, other, second, empty.clone(), returned.clone()];
        let seen = [deliver(1, 7), deliver(2, 7), header(2, 0), header(1, 0), empty, returned];
        for piece in 1..60 {
            let (detour, mut unread, mut passed) = (Detour::default(), Vec::new(), Vec::new());
            let shelves = [detour.open(1), detour.open(2)];
            for bytes in sent.concat().chunks(piece) {
                unread.extend(bytes);
                unread.drain(..detour.sift(&unread, &mut passed));
            }
            assert_eq!(passed, seen.concat());
            let bodies = shelves.map(|shelf| {
                Vec::from_iter(shelf.lock().drain().map(|(tag, body)| (tag, body.bytes.clone())))
            });
            assert_eq!(bodies, [[(7, b"abc".to_vec())], [(7, b"x".to_vec())]]);
        }
    }
}
