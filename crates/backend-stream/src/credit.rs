//! How many chunks to ask for ahead.

/// The bytes to have on their way or waiting, which cover the time that credit takes to act.
const BUDGET: usize = 4 << 20;
const MAX_CHUNKS: usize = 64;

/// The broker counts credit in chunks of any size, so this goes by the sizes seen lately.
pub(crate) struct Credit {
    /// Chunks that were asked for and not yet taken.
    open: usize,
    /// Follows a larger chunk at once, and smaller ones slowly.
    size: usize,
}

impl Credit {
    pub(crate) fn new() -> Self {
        Self { open: 0, size: BUDGET }
    }

    pub(crate) fn took(&mut self, bytes: usize) {
        self.open = self.open.saturating_sub(1);
        self.size = bytes.max(self.size - self.size / 4);
    }

    /// The credit to give now. It waits until half is used, to save frames.
    pub(crate) fn due(&mut self) -> Option<u16> {
        let window = (BUDGET / self.size.max(1)).clamp(1, MAX_CHUNKS);
        (self.open <= window / 2)
            .then(|| (window - std::mem::replace(&mut self.open, window)) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_size_of_chunks_and_never_shuts() {
        let (mut credit, mut at_broker) = (Credit::new(), 0);
        for (size, window) in [(100, MAX_CHUNKS), (BUDGET / 8, 8), (BUDGET * 9, 1), (0, MAX_CHUNKS)]
        {
            let mut most = 0;
            for round in 0..300 {
                at_broker += usize::from(credit.due().unwrap_or(0));
                assert!((1..=MAX_CHUNKS).contains(&at_broker));
                most = if round < 100 { 0 } else { most.max(at_broker) };
                at_broker -= 1;
                credit.took(size);
            }
            assert_eq!(most, window);
        }
    }
}
