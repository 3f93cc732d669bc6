//! Random values under the names of our own headers, as a careless or forging producer sets them.

use fastrand::Rng;
use leveret::amqp::{Table, Value};

use super::{attempts, delays};
use crate::harness::*;

in_memory!(whatever_its_headers_a_failing_message_is_parked_once);

const NAMES: [&str; 12] = [
    "queue",
    "nul\0",
    "x-death",
    "x-delivery-count",
    "x-exception-message",
    "x-leveret-attempts",
    "x-leveret-death",
    "x-leveret-parked-at",
    "x-leveret-queue",
    "x-leveret-retry",
    "x-original-exchange",
    "x-original-routingKey",
];

fn table(random: &mut Rng, queue: &str, depth: u32) -> Table {
    let entry =
        |name: &&str| random.bool().then(|| (name.to_string(), value(random, queue, depth)));
    NAMES[..if depth == 0 { NAMES.len() } else { 2 }].iter().filter_map(entry).collect()
}

fn value(random: &mut Rng, queue: &str, depth: u32) -> Value {
    match random.u8(..if depth < 3 { 12 } else { 8 }) {
        0 => Value::Null,
        1 => random.i64(..).into(),
        2 => random.u8(..4).into(),
        3 => Value::Text(vec![random.u8(..); random.usize(..300)]),
        4 | 5 => queue.into(),
        6 => format!("{queue}.retry.20ms").into(),
        7 => "\0".repeat(random.usize(..300)).into(),
        8 => table(random, queue, depth + 1).into(),
        9 => (0..random.u8(..80)).fold(Value::Null, |inner, _| vec![inner].into()),
        _ => Value::Array(vec![table(random, queue, depth + 1).into()]),
    }
}

/// Set `LEVERET_TEST_FUZZ` to a number of messages for a longer run.
async fn whatever_its_headers_a_failing_message_is_parked_once(lab: &Lab) {
    let count = std::env::var("LEVERET_TEST_FUZZ").map_or(500, |count| count.parse().unwrap());
    let (queue, calls, mut random) = (lab.filled(0).await, Recorder::default(), Rng::with_seed(1));
    lab.memory().set_history(false);
    lab.publish((0..count).map(|number| {
        let mut message = numbered(&queue, number);
        message.headers = table(&mut random, &queue, 0);
        message
    }))
    .await;
    let builder = lab.container(&queue).retry(delays([ms(20), ms(20)])).circuit_breaker(false);
    let container = builder.start(calls.failing(|_| true)).await.unwrap();
    let mut parked = numbers(&lab.parked(&queue, count).await);
    parked.sort_unstable();
    assert_eq!(parked, Vec::from_iter(0..count));
    assert!((0..count).all(|number| attempts(&calls, number).is_sorted_by(|a, b| a < b)));
    lab.finish(&container, &queue).await;
}
