//! Part of a chunk, as the core takes it.

use std::ops::Range;

use bytes::Bytes;
use leveret_core::backend::Delivery;
use leveret_core::stream::protocol::{Chunk, OwnedDelivery};

use crate::{Converter, NativeMessage};

type Natives<'a> = Vec<NativeMessage<'a>>;

self_cell::self_cell!(
    /// Messages that borrow from their chunk. A count on it for each would cost as much as decoding.
    pub(crate) struct Decoded {
        owner: Bytes,
        #[covariant]
        dependent: Natives,
    }
);

pub(crate) struct Piece {
    pub(super) offsets: Range<u64>,
    pub(super) decoded: Decoded,
    /// What the user's converter made of them, if there is one.
    pub(super) converted: Vec<Option<OwnedDelivery>>,
    pub(super) fingerprint: u64,
}

impl Piece {
    pub(crate) fn convert(&mut self, converter: &Converter) {
        self.converted = self.decoded.with_dependent_mut(|_, natives| {
            natives.iter_mut().map(|native| native.convert(converter)).collect()
        });
    }
}

impl Chunk for Piece {
    fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    fn message(&self, index: usize) -> &dyn Delivery {
        match self.converted.get(index) {
            Some(Some(converted)) => converted,
            _ => &self.decoded.borrow_dependent()[index],
        }
    }

    fn fingerprint(&self, _index: usize) -> u64 {
        self.fingerprint
    }
}
