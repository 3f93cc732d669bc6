//! Order per key.

use leveret::amqp::{Binding, Publication};
use leveret::{HealthState, Message, Retry, State, blocking};

use crate::harness::*;

on_every_broker!(each_key_runs_in_order_and_keys_overlap);
on_rabbitmq!(nothing_overtakes_a_blocking_handler_that_has_timed_out);
in_memory!(
    a_slow_key_does_not_halt_the_others,
    a_retry_does_not_halt_other_keys,
    a_key_stays_taken_while_a_void_handler_runs,
    the_routing_key_can_be_the_key,
    a_key_function_that_panics_loses_nothing,
    a_range_scales_up_although_keys_come_in_runs,
);

fn modulo(keys: usize) -> impl Fn(&Message) -> usize {
    move |message| number(message.body()) % keys
}

/// Asserts that the calls with each key ran one at a time, and never went back.
#[track_caller]
fn assert_ordered(calls: &Recorder, keys: usize) {
    let mut last = vec![None::<Call>; keys];
    for call in calls.all() {
        if let Some(before) = last[call.number % keys].replace(call.clone()) {
            let in_order = before.number <= call.number && before.ended <= Some(call.began);
            assert!(in_order, "{before:?}, then {call:?}");
        }
    }
}

async fn each_key_runs_in_order_and_keys_overlap(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    // Producers differ in how they type the same key.
    lab.publish((0..2000).map(|n| match n % 3 {
        0 => numbered(&queue, n).header("customer", (n % 20).to_string()),
        _ => numbered(&queue, n).header("customer", (n % 20) as i32),
    }))
    .await;
    let handler = calls.handler(async |call| {
        sleep(ms(call.number as u64 % 3)).await;
        if (call.number, call.attempt) == (45, 1) { Err("no luck") } else { Ok(()) }
    });
    let builder = lab.container(&queue).concurrency(8).order_by_header("customer");
    let container = builder.start(handler).await.unwrap();
    calls.wait_succeeded(2000).await;
    lab.finish(&container, &queue).await;
    assert_ordered(&calls, 20);
    assert_eq!(calls.count(), 2001);
    assert!((2..=8).contains(&calls.take_peak()));
}

async fn a_slow_key_does_not_halt_the_others(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(2000).await, Recorder::default(), Instant::now());
    let handler =
        calls.handler(|call| sleep(if call.number % 20 == 0 { secs(10) } else { ms(10) }));
    let container = lab.container(&queue).concurrency(8).order_by(modulo(20)).start(handler).await;
    let events = Events::of(container.as_ref().unwrap());
    calls.wait_succeeded(1900).await;
    assert!(began.elapsed() < secs(15), "{:?}", began.elapsed());
    lab.memory().drained(&queue).await;
    assert_ordered(&calls, 20);
    assert_eq!((calls.count(), events.failures()), (2000, vec![]));
}

async fn a_retry_does_not_halt_other_keys(lab: &Lab) {
    let (queue, calls) = (lab.filled(100).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(4).order_by(modulo(10));
    let builder = builder.retry(Retry::default().backoff(secs(5)));
    let _container = builder.start(calls.failing(|call| call.number == 0)).await.unwrap();
    sleep(secs(4)).await;
    assert_eq!(calls.succeeded(), 90);
    lab.memory().drained(&queue).await;
    assert_ordered(&calls, 10);
    assert_eq!(numbers(&lab.parked(&queue, 1).await), [0]);
}

async fn a_key_stays_taken_while_a_void_handler_runs(lab: &Lab) {
    let (queue, calls) = (lab.filled(12).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(8).order_by(modulo(2));
    let _container = builder.start(calls.taking(secs(10))).await.unwrap();
    sleep(secs(15)).await;
    lab.cut();
    lab.memory().drained(&queue).await;
    assert_ordered(&calls, 2);
    assert_eq!(calls.count(), 14);
}

async fn the_routing_key_can_be_the_key(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    lab.declare(Binding::new("amq.topic", "#", &queue)).await;
    let message = |n: usize| Publication::to_exchange("amq.topic", (n % 3).to_string());
    lab.publish((0..30).map(|n| message(n).body(n.to_string()))).await;
    let builder = lab.container(&queue).concurrency(8).order_by_routing_key();
    let _container = builder.start(calls.taking(secs(1))).await.unwrap();
    calls.wait_succeeded(30).await;
    assert_ordered(&calls, 3);
    assert_eq!(calls.take_peak(), 3);
}

async fn a_key_function_that_panics_loses_nothing(lab: &Lab) {
    let (queue, calls) = (lab.filled(3).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(4).order_by(modulo(0));
    let _container = builder.start(calls.taking(ms(10))).await.unwrap();
    calls.wait_succeeded(3).await;
    assert_ordered(&calls, 1);
}

async fn a_range_scales_up_although_keys_come_in_runs(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(2000).await, Recorder::default(), Instant::now());
    let builder = lab.container(&queue).concurrency(1..=16);
    let builder = builder.order_by(|message| number(message.body()) / 20);
    let _container = builder.start(calls.taking(ms(100))).await.unwrap();
    calls.wait_succeeded(2000).await;
    assert!(began.elapsed() < secs(25), "{:?}, where 12.5 s is ideal", began.elapsed());
}

async fn nothing_overtakes_a_blocking_handler_that_has_timed_out(lab: &Lab) {
    let (queue, calls, release) = (lab.filled(2).await, Recorder::default(), Latch::default());
    let handler = blocking(|message: Message, calls: State<Recorder>, release: State<Latch>| {
        let running = calls.begin(&message);
        while !release.is_open() {
            std::thread::sleep(ms(5));
        }
        running.succeed();
    });
    let builder = lab.container(&queue).retry(Retry::attempts(1)).handler_timeout(ms(500));
    let builder = builder.state(calls.clone()).state(release.clone());
    let container = builder.start(handler).await.unwrap();
    let parked = lab.parked(&queue, 1).await;
    let (state, begun) = (container.health().overall.state, calls.numbers());
    release.open();
    assert_eq!((numbers(&parked), state, begun), (vec![0], HealthState::Blocked, vec![0]));
    calls.wait_succeeded(2).await;
    lab.finish(&container, &queue).await;
}
