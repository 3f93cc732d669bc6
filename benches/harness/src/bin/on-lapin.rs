//! The contenders that use lapin.

use leveret_contenders::by_hand::{self, Lapin};
use leveret_contenders::{container, play};

fn main() -> anyhow::Result<()> {
    play(|name, job| async move {
        match name.as_str() {
            "lapin-batch" => by_hand::consume::<Lapin>(&job, 64).await,
            "lapin-each" => by_hand::consume::<Lapin>(&job, 1).await,
            _ => {
                container::consume(&job, &container::broker(leveret_lapin::Lapin::new(), &job)?)
                    .await
            }
        }
    })
}
