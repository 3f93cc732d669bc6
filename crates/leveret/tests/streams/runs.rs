//! The messages of a chunk wait and sprint as one job, and still each have their own fate.

use std::sync::{Arc, Mutex};

use leveret::amqp::Publication;
use leveret::parked::headers::{EXCHANGE, QUEUE, ROUTING_KEY};
use leveret::{Container, ContainerBuilder, Failure, Message, Outcome};
use tokio::time::sleep;

use crate::{Lab, SECOND};

/// Writes 1,000 messages, which `shape` may change, and reads them with one slot.
async fn read<T: Send + 'static, F: Future<Output = Outcome> + Send + 'static>(
    lab: &Lab,
    shape: impl Fn(u64, Publication) -> Publication,
    configure: impl FnOnce(ContainerBuilder) -> ContainerBuilder,
    handle: impl Fn(&Message) -> (T, F) + Send + Sync + 'static,
) -> (Container, Arc<Mutex<Vec<T>>>) {
    (0..1000).for_each(|n| _ = lab.0.publish(shape(n, Publication::to_queue("events"))));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let handler = move |message: Message| {
        let (note, handling) = handle(&message);
        record.lock().unwrap().push(note);
        handling
    };
    let builder = configure(lab.named().store_every(1, SECOND).read("events").prefetch(400));
    let container = builder.start(handler).await.unwrap();
    sleep(30 * SECOND).await;
    (container, seen)
}

fn offset(message: &Message) -> u64 {
    message.offset().unwrap()
}

#[tokio::test(start_paused = true)]
async fn failures_keep_their_place_and_are_parked_alone() {
    let lab = Lab::new();
    let handle = |message: &Message| {
        let outcome = match (offset(message) % 100, message.attempt()) {
            (7, 1) => Outcome::Failed("not yet".into()),
            (99, _) => Outcome::Failed(Failure::permanent("never")),
            _ => Outcome::Ack,
        };
        (offset(message), async { outcome })
    };
    let (container, seen) = read(&lab, |_, it| it, |it| it, handle).await;
    let expected = (0..1000).flat_map(|n| vec![n; 1 + usize::from(n % 100 == 7)]);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(expected));
    let parked = lab.0.messages("events.parked");
    let parked = parked.iter().map(|copy| copy.headers["x-stream-offset"].as_i64().unwrap());
    assert!(parked.eq((99..1000).step_by(100)));
    assert_eq!((container.status().succeeded, lab.after(0).await), (990, Some(999)));
}

#[tokio::test(start_paused = true)]
async fn the_offset_stops_just_before_a_message_that_waits() {
    let lab = Lab::new();
    let handle = |message: &Message| {
        let wait = (offset(message) == 123).then(|| sleep(600 * SECOND));
        (offset(message), async {
            if let Some(wait) = wait {
                wait.await;
            }
            Outcome::Ack
        })
    };
    let (container, seen) = read(&lab, |_, it| it, |it| it, handle).await;
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..124));
    let status = container.status();
    assert_eq!((status.succeeded, status.buffered, lab.after(0).await), (123, 399, Some(122)));
    container.set_concurrency(2).unwrap();
    sleep(SECOND).await;
    assert_eq!((container.status().succeeded, lab.after(0).await), (999, Some(122)));
}

#[tokio::test(start_paused = true)]
async fn a_large_body_a_batch_and_a_replayed_copy_are_each_noticed() {
    let lab = Lab::new();
    let shape = |n, message: Publication| match n {
        10 => message.body(vec![0; 101]),
        20 => message.header("springBatchFormat", "lengthHeader4").body(vec![0; 8]),
        900 => message.header(QUEUE, "events").header(EXCHANGE, "shop").header(ROUTING_KEY, "a"),
        _ => message,
    };
    let handle =
        |it: &Message| ((offset(it), it.exchange() == "shop"), std::future::ready(Outcome::Ack));
    let (_container, seen) = read(&lab, shape, |it| it.max_body(100), handle).await;
    let calls = |n| vec![(n, n == 900); usize::from(n != 10) + usize::from(n == 20)];
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter((0..1000).flat_map(calls)));
    assert_eq!((lab.0.queue("events.parked").ready, lab.after(0).await), (1, Some(999)));
}
