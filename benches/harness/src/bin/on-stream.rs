//! The contenders that read a stream.

use leveret_contenders::{container, play, stream};

fn main() -> anyhow::Result<()> {
    play(|name, job| async move {
        match name.as_str() {
            "stream-loop" => stream::by_hand(&job).await,
            _ => {
                stream::container(&job, &container::broker(leveret_lapin::Lapin::new(), &job)?)
                    .await
            }
        }
    })
}
