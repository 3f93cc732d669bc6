//! How handlers are spread over channels, queues and cores.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use leveret::{Broker, Container, Json, Layout, Message, State, blocking};

use crate::harness::*;

on_every_broker!(each_layout_has_its_consumers_and_drains_all_queues);
on_rabbitmq!(handlers_run_on_several_cores, a_blocking_handler_outlasts_the_heartbeat);
in_memory!(
    pooled_lets_no_message_wait_behind_a_slow_one,
    channels_spill_onto_more_connections,
    a_deep_queue_does_not_starve_a_shallow_one,
    busy_queues_get_equal_turns,
    a_handler_takes_state_and_json,
);

async fn each_layout_has_its_consumers_and_drains_all_queues(lab: &Lab) {
    let (first, second) = (lab.filled(0).await, lab.filled(0).await);
    for (layout, consumers, handlers) in
        [(Layout::Pooled, 1, 3), (Layout::Simple, 3, 3), (Layout::Direct, 3, 6)]
    {
        let (calls, latch) = (Recorder::default(), Latch::default());
        let builder = lab.container(&first).queue(&second).layout(layout).concurrency(3);
        let container = builder.start(calls.behind(&latch)).await.unwrap();
        lab.wait_consumers(&first, consumers).await;
        lab.wait_consumers(&second, consumers).await;
        lab.fill(&first, 0..50).await;
        lab.fill(&second, 50..100).await;
        calls.wait_begun(handlers).await;
        latch.open();
        calls.wait_succeeded(100).await;
        lab.finish(&container, &first).await;
        calls.assert_each_once(100);
        assert_eq!(calls.take_peak(), handlers, "{layout:?}");
    }
}

async fn pooled_lets_no_message_wait_behind_a_slow_one(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(100).await, Recorder::default(), Instant::now());
    let handler = calls.handler(|call| sleep(if call.number < 3 { secs(60) } else { ms(10) }));
    let _container = lab.container(&queue).concurrency(4).start(handler).await.unwrap();
    calls.wait_succeeded(97).await;
    assert!(began.elapsed() < ms(1200), "{:?}", began.elapsed());
}

async fn channels_spill_onto_more_connections(lab: &Lab) {
    lab.memory().set_channel_max(8);
    let (queue, calls) = (lab.filled(200).await, Recorder::default());
    let builder = lab.container(&queue).layout(Layout::Simple).concurrency(50);
    let container = builder.start(calls.taking(secs(1))).await.unwrap();
    assert_eq!(Events::of(&container).failures(), [""; 0]);
    calls.wait_succeeded(200).await;
    assert_eq!(calls.take_peak(), 50);
    assert!((7..=10).contains(&lab.connections()), "{}", lab.connections());
}

async fn a_deep_queue_does_not_starve_a_shallow_one(lab: &Lab) {
    for layout in [Layout::Pooled, Layout::Simple] {
        let (deep, shallow, calls) =
            (lab.filled(0).await, lab.filled(0).await, Recorder::default());
        lab.fill(&deep, 1..5000).await;
        let builder = lab.container(&deep).queue(&shallow).layout(layout).prefetch(250);
        let _container = builder.start(calls.taking(ms(10))).await.unwrap();
        sleep(secs(1)).await;
        let sent = Instant::now();
        lab.fill(&shallow, [0]).await;
        eventually(async || !calls.of(0).is_empty()).await;
        assert!(calls.of(0)[0].began - sent <= ms(20), "{layout:?}");
    }
}

async fn busy_queues_get_equal_turns(lab: &Lab) {
    for (concurrency, time) in [(1, ms(1)), (4, ms(5)), (2, secs(1))] {
        let queues = [lab.filled(1000).await, lab.filled(1000).await, lab.filled(1000).await];
        let builder = lab.container(&queues[0]).queue(&queues[1]).queue(&queues[2]);
        let calls = Recorder::default();
        let handler = calls.handler(move |call| sleep(time + time * (call.number as u32 % 7) / 7));
        let _container = builder.concurrency(concurrency).start(handler).await.unwrap();
        calls.wait_begun(900).await;
        let turns =
            queues.map(|queue| calls.all()[..900].iter().filter(|c| c.queue == queue).count());
        assert!(turns.iter().all(|turns| (250..=350).contains(turns)), "{turns:?} at {time:?}");
    }
}

async fn a_handler_takes_state_and_json(lab: &Lab) {
    let (queue, sum) = (lab.filled(5).await, Arc::new(AtomicUsize::new(0)));
    let handler = async |Json(n): Json<usize>, sum: State<Arc<AtomicUsize>>, by: State<usize>| {
        sum.fetch_add(n * *by, SeqCst);
    };
    let _container = lab.container(&queue).state(sum.clone()).state(3_usize).start(handler).await;
    lab.memory().drained(&queue).await;
    assert_eq!(sum.load(SeqCst), 30);
}

/// Neither handler yields until the other has begun, which takes two threads.
async fn handlers_run_on_several_cores(lab: &Lab) {
    let (queue, threads) = (lab.filled(2).await, Arc::new(parking_lot::Mutex::new(HashSet::new())));
    let seen = threads.clone();
    let handler = move || {
        let began = Instant::now();
        seen.lock().insert(std::thread::current().id());
        while seen.lock().len() < 2 && began.elapsed() < secs(30) {
            std::thread::sleep(ms(1));
        }
        async {}
    };
    let container = lab.container(&queue).concurrency(2).start(handler).await.unwrap();
    eventually(async || threads.lock().len() == 2).await;
    container.stop().await.unwrap();
}

/// There are more handlers than runtime threads, and they take three heartbeat timeouts.
async fn a_blocking_handler_outlasts_the_heartbeat(lab: &Lab) {
    let (queue, calls) = (lab.filled(4).await, Recorder::default());
    let broker: Broker = lab.broker_at(&format!("{}?heartbeat=2", lab.url())).build().unwrap();
    let handler = blocking(|message: Message, calls: State<Recorder>| {
        let running = calls.begin(&message);
        std::thread::sleep(ms(6500));
        running.succeed();
    });
    let builder = Container::builder(&broker).queue(&queue).concurrency(4).state(calls.clone());
    let container = builder.start(handler).await.unwrap();
    let events = Events::of(&container);
    calls.wait_succeeded(4).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(4);
    assert_eq!(events.failures(), [""; 0]);
}
