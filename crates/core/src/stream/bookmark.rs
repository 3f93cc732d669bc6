//! What a container knows of its place in one stream, from one connection to the next.

use super::Start;
use super::continuity::Witness;
use super::pin::Pin;

#[derive(Debug, Default)]
pub(super) struct Bookmark {
    /// The first unfinished offset, as of the last reader's end.
    pub(super) position: Option<u64>,
    /// The last message received, as of then.
    pub(super) witness: Option<Witness>,
    /// How far reading had got in a deleted stream, until that is reported.
    pub(super) abandoned: Option<u64>,
    stored: Option<u64>,
    /// Where the stream ended when the container first wanted to read.
    pinned: Option<Start>,
    /// Whether the stream was deleted since then.
    recreated: bool,
    /// An offset in the deleted stream, which a user's store may still hold.
    stale: Option<u64>,
}

impl Bookmark {
    /// Takes in what the store holds. The broker's own store goes with its stream.
    pub(super) fn loaded(&mut self, offset: Option<u64>, is_brokers: bool) {
        if is_brokers && offset.is_none() && self.stored.is_some() {
            self.forget();
        }
        self.stored = offset.filter(|_| is_brokers || offset != self.stale);
        self.position = self.position.max(self.stored.map(|offset| offset.saturating_add(1)));
    }

    pub(super) fn stored(&self) -> Option<u64> {
        self.stored
    }

    pub(super) fn set_stored(&mut self, offset: u64) {
        (self.stored, self.stale) = (Some(offset), None);
    }

    /// Whether reading would begin at the stream's end, wherever that is by then.
    pub(super) fn needs_pin(&self, configured: Start) -> bool {
        matches!(self.start(configured), Start::Next | Start::Last)
    }

    pub(super) fn pin(&mut self, Pin { start, witness }: Pin) {
        (self.pinned, self.witness) = (Some(start), witness);
    }

    pub(super) fn start(&self, configured: Start) -> Start {
        match self.position {
            Some(position) => Start::Offset(position),
            None if self.recreated => Start::First,
            None => self.pinned.unwrap_or(configured),
        }
    }

    /// Notes that the stream was deleted, so that its offsets mean nothing any more.
    pub(super) fn forget(&mut self) {
        self.stale = self.stored.take().or(self.stale);
        self.abandoned = self.position.take().or(self.abandoned);
        (self.witness, self.recreated) = (None, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resumes_at_the_later_of_its_own_place_and_the_stored_one() {
        let mut bookmark = Bookmark { position: Some(7), ..Bookmark::default() };
        for (stored, resumed) in [(3, 7), (9, 10)] {
            bookmark.loaded(Some(stored), true);
            assert_eq!(bookmark.start(Start::First), Start::Offset(resumed));
        }
    }

    #[test]
    fn a_new_stream_of_the_same_name_is_read_from_its_beginning() {
        let mut brokers = Bookmark::default();
        brokers.loaded(Some(50), true);
        brokers.loaded(None, true);
        assert_eq!(brokers.start(Start::Next), Start::First);

        let mut users = Bookmark::default();
        users.loaded(Some(50), false);
        users.forget();
        users.loaded(Some(50), false);
        assert_eq!(users.start(Start::Next), Start::First);
        users.loaded(Some(2), false);
        assert_eq!(users.start(Start::Next), Start::Offset(3));
    }
}
