//! Takes deliveries around amqprs.
//!
//! It would get each through the loopback socket, copy it four times and pass it through two more
//! tasks. So the relay decodes them with amqprs's codec, and gives them to their subscriptions.

use std::mem::take;
use std::sync::{Arc, Weak};

use amqprs::Deliver;
use parking_lot::Mutex;

use crate::body::{Body, Spares};
use crate::frame::{BODY, Frame, HEADER, METHOD};
use crate::properties::LazyProperties;
use crate::subscription::Consumers;

const CHANNEL_CLOSE: [u8; 4] = [0, 20, 0, 40];

/// The way around for one connection.
#[derive(Default)]
pub(crate) struct Detour {
    /// By channel id.
    lanes: Mutex<Vec<Lane>>,
    spares: Arc<Spares>,
}

#[derive(Default)]
struct Lane {
    consumers: Weak<Consumers>,
    /// The broker has closed the channel. It may still send on it, and amqprs would then end the
    /// connection.
    is_closed: bool,
    /// The delivery whose content is arriving.
    method: Option<Deliver>,
    properties: LazyProperties,
    body: Body,
    size: usize,
}

impl Detour {
    /// Makes the consumers of a new channel. An earlier channel with that id keeps its own.
    pub(crate) fn open(&self, channel: u16) -> Arc<Consumers> {
        let (consumers, mut lanes) = (Arc::default(), self.lanes.lock());
        let count = lanes.len().max(usize::from(channel) + 1);
        lanes.resize_with(count, Lane::default);
        lanes[usize::from(channel)] =
            Lane { consumers: Arc::downgrade(&consumers), ..Lane::default() };
        consumers
    }

    /// Appends to `rest` what amqprs must see of `frames`. `None` if one breaks the protocol.
    pub(crate) fn sift<'a>(
        &self,
        frames: impl Iterator<Item = Frame<'a>>,
        rest: &mut Vec<u8>,
    ) -> Option<()> {
        let mut lanes = self.lanes.lock();
        for frame in frames {
            match lanes.get_mut(usize::from(frame.channel())) {
                Some(lane) if lane.is_closed => {}
                Some(lane) => lane.take(frame, rest, &self.spares)?,
                None => rest.extend(frame.0),
            }
        }
        Some(())
    }
}

impl Lane {
    fn take(&mut self, frame: Frame<'_>, rest: &mut Vec<u8>, spares: &Arc<Spares>) -> Option<()> {
        match (frame.kind(), frame.payload(), self.method.is_some()) {
            (METHOD, [0, 60, 0, 60, arguments @ ..], _) => {
                self.method = Some(amqp_serde::from_bytes(arguments).ok()?);
                return Some(());
            }
            (HEADER, fields, true) => {
                let (size, properties) = fields.get(4..)?.split_first_chunk()?;
                self.size = u64::from_be_bytes(*size).try_into().ok()?;
                self.properties = LazyProperties::new(properties);
                self.body = spares.body(self.size);
            }
            (BODY, piece, true) => self.body.bytes.extend(piece),
            (kind, payload, _) => {
                self.is_closed = kind == METHOD && payload.starts_with(&CHANNEL_CLOSE);
                rest.extend(frame.0);
                return Some(());
            }
        }
        if let Some(method) = self.method.take_if(|_| self.body.bytes.len() >= self.size) {
            let (properties, body) = (take(&mut self.properties), take(&mut self.body));
            if let Some(consumers) = self.consumers.upgrade() {
                consumers.deliver(method, properties, body);
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::tests::{frame, frames, header};

    fn deliver(channel: u16, tag: u8) -> Vec<u8> {
        frame(METHOD, channel, &[0, 60, 0, 60, 1, b'c', 0, 0, 0, 0, 0, 0, 0, tag, 0, 0, 0])
    }

    #[test]
    fn only_deliveries_go_around_however_channels_mix() {
        let returned =
            [frame(METHOD, 1, &[0, 60, 0, 50]), header(1, 1), frame(BODY, 1, b"r")].concat();
        let (first, second) = (frame(BODY, 1, b"ab"), frame(BODY, 1, b"c"));
        let other = [deliver(2, 7), header(2, 1), frame(BODY, 2, b"x")].concat();
        let empty = [deliver(1, 8), header(1, 0)].concat();
        let sent = [deliver(1, 7), header(1, 3), first, other, second, empty, returned.clone()];

        let (detour, mut rest) = (Detour::default(), Vec::new());
        let channels = [detour.open(1), detour.open(2)];
        let inboxes = channels.each_ref().map(|consumers| consumers.add("c", "queue"));
        detour.sift(frames(&sent.concat()), &mut rest).unwrap();
        assert_eq!(rest, returned);
        let received = inboxes.map(|(mut inbox, _)| {
            let deliveries = std::iter::from_fn(|| inbox.try_recv().ok());
            Vec::from_iter(deliveries.map(|it| (it.tag(), it.body().to_vec())))
        });
        assert_eq!(received, [vec![(7, b"abc".into()), (8, vec![])], vec![(7, b"x".into())]]);
    }

    #[test]
    fn nothing_follows_the_brokers_close_of_a_channel() {
        let (close, close_ok) =
            (frame(METHOD, 1, &CHANNEL_CLOSE), frame(METHOD, 1, &[0, 20, 0, 41]));
        let sent = [close.clone(), deliver(1, 7), header(1, 0), close_ok].concat();
        let (detour, mut rest) = (Detour::default(), Vec::new());
        let consumers = detour.open(1);
        let (inbox, _) = consumers.add("c", "queue");
        detour.sift(frames(&sent), &mut rest).unwrap();
        assert_eq!((rest, inbox.len()), (close, 0));
    }

    #[test]
    fn a_delivery_that_is_cut_short_is_an_error() {
        let (method, header) = (deliver(1, 7), header(1, 3));
        let [method, header] = [&method, &header].map(|it| frames(it).next().unwrap().payload());
        let short_methods = (4..method.len()).map(|size| frame(METHOD, 1, &method[..size]));
        let short_headers =
            (0..12).map(|size| [deliver(1, 7), frame(HEADER, 1, &header[..size])].concat());
        for sent in short_methods.chain(short_headers) {
            let detour = Detour::default();
            let _consumers = detour.open(1);
            assert_eq!(detour.sift(frames(&sent), &mut Vec::new()), None);
        }
    }
}
