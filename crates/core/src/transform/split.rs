//! Producer batches: several messages sent as one.

use crate::{Failure, Message};

/// Each item costs some memory of its own, so a body of empty items must not be endless.
const MAX_ITEMS: usize = 100_000;

/// Recognises and splits producer batches.
///
/// Each item is handled, retried and parked on its own. The batch is acked when all are done.
pub trait Splitter: Send + Sync + 'static {
    /// Gives the items, or `None` if `message` is not a batch. It sees every message, so that
    /// answer should be quick. [`Message::slice`] makes an item without copying.
    fn split(&self, message: &Message) -> Result<Option<Vec<Message>>, Failure>;
}

/// Splits nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoBatches;

impl Splitter for NoBatches {
    fn split(&self, _: &Message) -> Result<Option<Vec<Message>>, Failure> {
        Ok(None)
    }
}

/// The batches of Spring's `BatchingRabbitTemplate`, of up to 100,000 items. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpringBatches;

impl Splitter for SpringBatches {
    fn split(&self, message: &Message) -> Result<Option<Vec<Message>>, Failure> {
        const FORMAT: &str = "springBatchFormat";
        if message.header(FORMAT).is_none_or(|format| format.as_str() != Some("lengthHeader4")) {
            return Ok(None);
        }
        let batch = message.clone().edit(|batch| {
            batch.headers.retain(|name, _| name != FORMAT && name != "amqp_batchSize");
        });
        let (body, mut items, mut at) = (batch.body(), Vec::new(), 0);
        while at < body.len() {
            let length = body[at..].first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize);
            let end = length.and_then(|length| length.checked_add(at + 4));
            let Some(item) = end.and_then(|end| batch.slice(at + 4..end)) else {
                let (number, size) = (items.len() + 1, body.len());
                return Err(Failure::permanent(format!(
                    "malformed batch: item {number}, at byte {at}, runs past the end at {size}; \
                     if the body is compressed, add the `Decompress` post-processor"
                )));
            };
            if items.len() == MAX_ITEMS {
                return Err(Failure::permanent(format!("the batch has over {MAX_ITEMS} items")));
            }
            at += 4 + item.body().len();
            items.push(item);
        }
        Ok(Some(items))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::amqp::Publication;

    fn split(body: Vec<u8>) -> Result<Vec<Vec<u8>>, Failure> {
        let batch = Publication::to_queue("q").header("springBatchFormat", "lengthHeader4");
        let items = SpringBatches.split(&batch.body(body).into())?.unwrap();
        assert!(items.iter().all(|item| item.headers().is_empty()));
        Ok(items.iter().map(|item| item.body().to_vec()).collect())
    }

    fn join(items: &[Vec<u8>]) -> Vec<u8> {
        items
            .iter()
            .flat_map(|item| [&(item.len() as u32).to_be_bytes(), &item[..]].concat())
            .collect()
    }

    #[test]
    fn refuses_a_negative_length_and_too_many_items() {
        assert!(split(vec![0xff; 8]).unwrap_err().to_string().starts_with("malformed batch"));
        assert_eq!(split(vec![0; 4 * MAX_ITEMS]).unwrap().len(), MAX_ITEMS);
        assert!(split(vec![0; 4 * MAX_ITEMS + 4]).unwrap_err().to_string().contains("over 100000"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_body_is_refused_or_split_without_loss(
            body in prop::collection::vec(prop_oneof![6 => Just(0u8), 2 => 0..6u8, 1 => any::<u8>()], 0..40),
        ) {
            if let Ok(items) = split(body.clone()) {
                prop_assert_eq!(join(&items), body);
            }
        }

        #[test]
        fn gives_back_what_was_joined(items: Vec<Vec<u8>>) {
            prop_assert_eq!(split(join(&items)).unwrap(), items);
        }
    }
}
