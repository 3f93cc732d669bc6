//! The contenders that use amqprs.

use leveret_contenders::by_hand::{self, Amqprs};
use leveret_contenders::{container, play};

fn main() -> anyhow::Result<()> {
    play(|name, job| async move {
        match name.as_str() {
            "amqprs-batch" => by_hand::consume::<Amqprs>(&job, 64).await,
            "amqprs-each" => by_hand::consume::<Amqprs>(&job, 1).await,
            _ => {
                container::consume(&job, &container::broker(leveret_amqprs::Amqprs::new(), &job)?)
                    .await
            }
        }
    })
}
