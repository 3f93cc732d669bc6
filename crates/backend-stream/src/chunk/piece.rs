//! Part of a chunk, as the core takes it.

use std::ops::Range;

use leveret_core::backend::Delivery;
use leveret_core::stream::protocol::Chunk;

use crate::message::Converted;
use crate::{Converter, NativeMessage};

pub(crate) struct Piece<M> {
    pub(super) first: u64,
    pub(super) messages: Vec<M>,
    pub(super) fingerprint: u64,
}

impl Piece<NativeMessage> {
    pub(crate) fn convert(self, converter: &Converter) -> Piece<Converted> {
        let messages = self.messages.iter().map(|native| Converted::new(native, converter));
        Piece { first: self.first, messages: messages.collect(), fingerprint: self.fingerprint }
    }
}

impl<M: Delivery> Chunk for Piece<M> {
    fn offsets(&self) -> Range<u64> {
        self.first..self.first + self.messages.len() as u64
    }

    fn message(&self, index: usize) -> &dyn Delivery {
        &self.messages[index]
    }

    fn fingerprint(&self, _index: usize) -> u64 {
        self.fingerprint
    }
}
