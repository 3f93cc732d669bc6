//! Handlers that take many messages at once.

use leveret::testkit::Fate;
use leveret::{Batch, Failure, Json, Message, OnFailure, Outcome, Prefetch, Shutdown, State};
use leveret::{Cancellation, Outbox};

use super::*;

on_every_broker!(
    a_bad_body_and_a_refused_item_do_not_sink_the_rest,
    a_batch_that_fails_as_a_whole_is_tried_item_by_item,
    a_producer_batch_reaches_a_batch_handler_as_items,
);
in_memory!(
    the_deadline_runs_from_the_first_message,
    prefetch_always_has_room_for_a_batch,
    concurrent_handlers_each_get_full_batches,
    each_item_can_have_its_own_outcome,
    every_item_and_argument_shares_the_outbox_and_the_cancellation,
    a_wrong_number_of_verdicts_acks_nothing,
    a_batch_that_always_fails_is_parked_and_never_acked_away,
    springs_defaults_requeue_the_whole_batch,
    a_batch_of_unreadable_items_never_reaches_the_handler,
    a_half_filled_batch_goes_back_at_a_stop,
    a_draining_stop_does_not_wait_for_a_batch_to_fill,
    a_half_filled_batch_is_dropped_with_its_channel,
);

type Items = Batch<Json<usize>>;
type Seen = Notes<Vec<usize>>;

fn note(seen: &Seen, batch: Items) -> Vec<usize> {
    let items = Vec::from_iter(batch.into_iter().map(|Json(item)| item));
    seen.push(items.clone());
    items
}

/// Starts a handler that notes each batch, and fails as a whole if `fails` says so.
async fn start(
    builder: ContainerBuilder,
    fails: fn(&[usize]) -> Option<Failure>,
) -> (Container, Seen) {
    let seen = Seen::new();
    let handler = move |batch: Items, State(seen): State<Seen>| async move {
        let failure = fails(&note(&seen, batch));
        sleep(ms(1)).await;
        failure.map_or(Ok(()), Err)
    };
    (builder.state(seen.clone()).start(handler).await.unwrap(), seen)
}

async fn the_deadline_runs_from_the_first_message(lab: &Lab) {
    let queue = lab.filled(0).await;
    let (_container, seen) = start(lab.container(&queue).batch(1000, secs(1)), |_| None).await;
    let began = Instant::now();
    let trickle = async {
        for number in 0..4 {
            lab.fill(&queue, [number]).await;
            sleep(ms(900)).await;
        }
    };
    let first = async {
        seen.wait(1).await;
        began.elapsed()
    };
    let ((), waited) = tokio::join!(trickle, first);
    assert!((secs(1)..ms(1020)).contains(&waited), "{waited:?}");
    assert_eq!(seen.all(), [[0, 1], [2, 3]]);
}

async fn prefetch_always_has_room_for_a_batch(lab: &Lab) {
    for layout in LAYOUTS {
        for prefetch in [Prefetch::Auto, Prefetch::Fixed(2)] {
            let queue = lab.filled(1500).await;
            let builder = lab.container(&queue).layout(layout).prefetch(prefetch);
            let (_container, seen) = start(builder.batch(500, secs(600)), |_| None).await;
            sleep(secs(10)).await;
            let sizes = Vec::from_iter(seen.all().iter().map(Vec::len));
            assert_eq!(sizes, [500; 3], "{layout:?}, {prefetch:?}");
        }
    }
}

async fn concurrent_handlers_each_get_full_batches(lab: &Lab) {
    let (queue, sizes) = (lab.filled(80).await, Notes::<usize>::new());
    let builder = lab.container(&queue).concurrency(4).batch(10, secs(600)).state(sizes.clone());
    let handler = async |batch: Items, State(sizes): State<Notes<usize>>| {
        sizes.push(batch.len());
        sleep(secs(10)).await;
    };
    let _container = builder.start(handler).await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(sizes.all(), [10; 4]);
    sleep(secs(10)).await;
    assert_eq!(sizes.all(), [10; 8]);
}

async fn a_bad_body_and_a_refused_item_do_not_sink_the_rest(lab: &Lab) {
    let (queue, seen) = (lab.filled(10).await, Seen::new());
    lab.publish([Publication::to_queue(&queue).body("{")]).await;
    lab.fill(&queue, 11..50).await;
    let handler = async |batch: Items, State(seen): State<Seen>| {
        let verdict = |item| if item == 20 { Err("refused") } else { Ok(()) };
        Vec::from_iter(note(&seen, batch).into_iter().map(verdict))
    };
    let builder = lab.container(&queue).batch(50, ms(200)).retry(quick_retry());
    let container = builder.state(seen.clone()).start(handler).await.unwrap();
    let mut parked = lab.parked(&queue, 2).await;
    eventually(async || container.status().succeeded == 48).await;
    lab.finish(&container, &queue).await;
    parked.sort_by_key(|copy| number(&copy.body));
    assert_eq!((number(&parked[0].body), reason(&parked[0])), (20, "refused"));
    assert!(reason(&parked[1]).contains("from JSON"));
    let mut handled = seen.all().concat();
    handled.sort_unstable();
    assert_eq!(handled, Vec::from_iter((0..10).chain(11..=20).chain([20]).chain(20..50)));
}

async fn a_batch_that_fails_as_a_whole_is_tried_item_by_item(lab: &Lab) {
    for fails in
        [(|items| items.contains(&2).then(|| Failure::from("two"))) as fn(&[usize]) -> _, |items| {
            items.contains(&2).then(|| Failure::permanent("two"))
        }]
    {
        let queue = lab.filled(4).await;
        let builder = lab.container(&queue).batch(4, secs(600)).retry(quick_retry());
        let (container, seen) = start(builder, fails).await;
        assert_eq!(numbers(&lab.parked(&queue, 1).await), [2]);
        eventually(async || container.status().succeeded == 3).await;
        lab.finish(&container, &queue).await;
        assert_eq!(seen.all()[..4], [vec![0, 1, 2, 3], vec![0], vec![1], vec![2]]);
    }
}

async fn each_item_can_have_its_own_outcome(lab: &Lab) {
    let (queue, dead) = lab.dead_lettering().await;
    let ids = [0, 1, 2].map(|number| lab.memory().publish(numbered(&queue, number)));
    let outcome = |message: Message| match number(message.body()) {
        1 => Outcome::Reject,
        2 if !message.redelivered() => Outcome::Requeue,
        _ => Outcome::Ack,
    };
    let handler =
        move |batch: Batch<Message>| async move { Vec::from_iter(batch.into_iter().map(outcome)) };
    let _container = lab.container(&queue).start(handler).await.unwrap();
    lab.memory().drained(&queue).await;
    assert_eq!(ids.map(|id| lab.memory().deliveries(id)), [1, 1, 2]);
    assert_eq!(numbers(&lab.read(&dead, 1).await), [1]);
}

async fn a_wrong_number_of_verdicts_acks_nothing(lab: &Lab) {
    let queue = lab.filled(3).await;
    let _container = lab.container(&queue).start(async |_: Items| vec![(), ()]).await.unwrap();
    for copy in lab.parked(&queue, 3).await {
        assert_eq!(reason(&copy), "the handler gave 2 verdicts for 1 items");
    }
}

async fn a_batch_that_always_fails_is_parked_and_never_acked_away(lab: &Lab) {
    let queue = lab.filled(5).await;
    let builder = lab.container(&queue).on_failure(OnFailure::ParkIn("failed".into()));
    let (_container, seen) = start(builder, |_| Some("down".into())).await;
    assert_eq!(numbers(&lab.read("failed", 5).await), [0, 1, 2, 3, 4]);
    assert_eq!(seen.all().concat().len(), 5 * 3);
}

async fn springs_defaults_requeue_the_whole_batch(lab: &Lab) {
    let queue = lab.filled(0).await;
    let ids = [0, 1, 2].map(|number| lab.memory().publish(numbered(&queue, number)));
    let handler = async |batch: Batch<Message>| batch[0].redelivered().then_some(()).ok_or("no");
    let _container = like_spring(lab, &queue).batch(3, secs(1)).start(handler).await.unwrap();
    for id in ids {
        assert_eq!((lab.memory().fate(id).await, lab.memory().deliveries(id)), (Fate::Acked, 2));
    }
}

async fn a_batch_of_unreadable_items_never_reaches_the_handler(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.publish(["{", "["].map(|body| Publication::to_queue(&queue).body(body))).await;
    let (_container, seen) = start(lab.container(&queue), |_| None).await;
    assert!(lab.parked(&queue, 2).await.iter().all(|copy| reason(copy).contains("from JSON")));
    assert!(seen.all().is_empty());
}

async fn a_producer_batch_reaches_a_batch_handler_as_items(lab: &Lab) {
    let queue = lab.filled(0).await;
    let malformed = producer_batch(&queue, &[]).body(&b"\0\0\0\x09short"[..]);
    lab.publish([producer_batch(&queue, &["0", "1", "2"]), malformed, numbered(&queue, 3)]).await;
    let (container, seen) = start(lab.container(&queue).batch(3, secs(600)), |_| None).await;
    assert!(reason(&lab.parked(&queue, 1).await[0]).starts_with("malformed batch"));
    assert_eq!(seen.wait(2).await, [vec![0, 1, 2], vec![3]]);
    lab.finish(&container, &queue).await;
}

async fn a_half_filled_batch_goes_back_at_a_stop(lab: &Lab) {
    let queue = lab.filled(3).await;
    let (container, seen) = start(lab.container(&queue).batch(10, secs(600)), |_| None).await;
    sleep(secs(1)).await;
    container.stop().await.unwrap();
    assert_eq!((numbers(&lab.read(&queue, 3).await), seen.all().len()), (vec![0, 1, 2], 0));
}

async fn a_draining_stop_does_not_wait_for_a_batch_to_fill(lab: &Lab) {
    let queue = lab.filled(3).await;
    let builder = lab.container(&queue).shutdown(Shutdown::default().drain(true));
    let (container, seen) = start(builder.batch(10, secs(600)), |_| None).await;
    sleep(secs(1)).await;
    lab.finish(&container, &queue).await;
    assert_eq!(seen.all(), [[0, 1, 2]]);
}

async fn a_half_filled_batch_is_dropped_with_its_channel(lab: &Lab) {
    let queue = lab.filled(3).await;
    let (_container, seen) = start(lab.container(&queue).batch(4, secs(600)), |_| None).await;
    sleep(secs(1)).await;
    lab.cut();
    lab.fill(&queue, [3]).await;
    lab.memory().drained(&queue).await;
    assert_eq!(seen.all(), [[0, 1, 2, 3]]);
}

async fn every_item_and_argument_shares_the_outbox_and_the_cancellation(lab: &Lab) {
    let (input, output) = (lab.filled(3).await, lab.filled(0).await);
    type Item = (Outbox, Cancellation);
    let handler = async |items: Batch<Item>, whole: Item, State(to): State<String>| {
        for (outbox, cancellation) in items.into_iter().chain([whole]) {
            assert!(!cancellation.is_cancelled());
            outbox.publish(numbered(&to, 0));
        }
    };
    let container = lab.container(&input).state(output.clone()).start(handler).await.unwrap();
    sleep(secs(10)).await;
    assert_eq!((container.status().succeeded, lab.memory().queue(&output).ready), (3, 4));
}
