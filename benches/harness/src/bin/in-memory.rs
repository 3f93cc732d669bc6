//! The contender that brings its own broker.

use leveret_contenders::{in_memory, play};

fn main() -> anyhow::Result<()> {
    play(|_, job| async move { in_memory::consume(&job).await })
}
