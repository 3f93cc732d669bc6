//! Pure decisions. Each takes events and a time, and touches no channel and no clock.

pub(crate) mod breaker;
pub(crate) mod prefetch;
pub(crate) mod recovery;
pub(crate) mod retry;
