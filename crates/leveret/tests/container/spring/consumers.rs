//! How a container subscribes, and where it runs.

use leveret::amqp::{Exchange, Value};
use leveret::{Client, Consume, Event};
use leveret_rig::{Node, Plugin};
use tokio::task::block_in_place;

use super::*;

on_every_broker!(
    an_exclusive_consumer_waits_its_turn,
    a_higher_priority_is_served_first,
    tags_follow_the_strategy,
    a_global_prefetch_is_shared_by_the_queues,
    no_local_is_accepted,
);
in_memory!(
    the_options_reach_the_broker,
    consumers_subscribe_a_delay_apart,
    a_queue_in_exclusive_use_does_not_disturb_the_others,
);

async fn an_exclusive_consumer_waits_its_turn(lab: &Lab) {
    let queue = lab.filled(0).await;
    let exclusive = || lab.container_elsewhere(&queue).consume(Consume::default().exclusive(true));
    let (first_calls, second_calls) = (Recorder::default(), Recorder::default());
    let first = exclusive().start(first_calls.taking(ms(0))).await.unwrap();
    let second = exclusive().start(second_calls.taking(ms(0))).await.unwrap();
    let cause = || second.health().overall.cause.unwrap_or_default();
    eventually(async || cause().contains("in exclusive use")).await;
    lab.fill(&queue, 0..5).await;
    first_calls.wait_succeeded(5).await;
    first.stop().await.unwrap();
    lab.fill(&queue, 0..5).await;
    second_calls.wait_succeeded(5).await;
    lab.finish(&second, &queue).await;
    first_calls.assert_each_once(5);
    second_calls.assert_each_once(5);
}

async fn a_queue_in_exclusive_use_does_not_disturb_the_others(lab: &Lab) {
    let (free, taken) = (lab.filled(0).await, lab.filled(0).await);
    let owner = lab.container_elsewhere(&taken).consume(Consume::default().exclusive(true));
    let owner = owner.start(async || {}).await.unwrap();
    let calls = Recorder::default();
    let _container = lab.container(&free).queue(&taken).start(calls.taking(secs(1))).await.unwrap();
    sleep(secs(1)).await;
    lab.fill(&free, 0..10).await;
    calls.wait_succeeded(10).await;
    calls.assert_each_once(10);
    owner.stop().await.unwrap();
    lab.fill(&taken, [10]).await;
    calls.wait_succeeded(11).await;
}

async fn a_higher_priority_is_served_first(lab: &Lab) {
    let (queue, low, high) = (lab.filled(0).await, Recorder::default(), Recorder::default());
    let ranked = |n| lab.container(&queue).prefetch(50).consume(Consume::default().priority(n));
    let _low = ranked(0).start(low.taking(ms(0))).await.unwrap();
    let _high = ranked(10).start(high.taking(ms(0))).await.unwrap();
    lab.fill(&queue, 0..20).await;
    eventually(async || low.count() + high.count() == 20).await;
    high.assert_each_once(20);
}

async fn tags_follow_the_strategy(lab: &Lab) {
    let (queue, calls) = (lab.filled(500).await, Recorder::default());
    let builder = lab.container(&queue).consumer_tag(|queue| format!("shop:{queue}"));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    let expected = format!("shop:{queue}");
    Events::of(&container)
        .wait(|e| matches!(e, Event::Subscribed { consumer_tag, .. } if *consumer_tag == expected))
        .await;
    // Meanwhile the prefetch grows, which takes a second tag.
    calls.wait_succeeded(500).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(500);
}

async fn a_global_prefetch_is_shared_by_the_queues(lab: &Lab) {
    let (one, other) = (lab.filled(10).await, lab.filled(10).await);
    let (calls, latch) = (Recorder::default(), Latch::default());
    let builder = lab.container(&one).queue(&other).prefetch(4);
    let builder = builder.consume(Consume::default().global_prefetch(true));
    let container = builder.start(calls.behind(&latch)).await.unwrap();
    eventually(async || container.status().buffered >= 3).await;
    let ready = async |queue| lab.inspect(queue).await.unwrap().ready;
    assert_eq!(ready(&one).await + ready(&other).await, 16);
    latch.open();
    calls.wait_begun(20).await;
    lab.finish(&container, &one).await;
}

async fn no_local_is_accepted(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let builder = lab.container(&queue).consume(Consume::default().no_local(true));
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(1).await;
    lab.finish(&container, &queue).await;
}

async fn the_options_reach_the_broker(lab: &Lab) {
    let queue = lab.filled(0).await;
    let consume = Consume::default().exclusive(true).no_local(true).priority(10).argument("a", "b");
    let _container = lab.container(&queue).consume(consume).start(async || {}).await.unwrap();
    let Some(Operation::Subscribe(request)) = operations(lab).pop() else { panic!() };
    assert!(request.exclusive && request.no_local);
    assert_eq!(request.arguments["x-priority"], Value::I32(10));
    assert_eq!(request.arguments["a"], "b".into());
}

async fn consumers_subscribe_a_delay_apart(lab: &Lab) {
    let (queue, began) = (lab.filled(0).await, Instant::now());
    let builder = like_spring(lab, &queue).concurrency(3);
    let builder = builder.consume(Consume::default().delay(secs(2)));
    let _container = builder.start(async || {}).await.unwrap();
    let mut log = lab.memory().wire_log();
    log.retain(|logged| matches!(logged.operation, Operation::Subscribe(_)));
    assert_eq!(Vec::from_iter(log.iter().map(|logged| (logged.at - began).as_secs())), [2, 4, 6]);
}

/// The plugin gives each subscription the shard with the fewest consumers, so a shard is missed
/// if two subscribe at once, or if one subscribes again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_consume_delay_gives_each_shard_a_consumer() {
    let node = block_in_place(|| Node::builder().plugin(Plugin::Sharding).start()).unwrap();
    let policy = ["set_policy", "shards", "^sharded-[a-z]+$", r#"{"shards-per-node": 4}"#];
    block_in_place(|| node.ctl(&policy)).unwrap();
    for (client, name) in [(Client::Lapin, "sharded-lapin"), (Client::Amqprs, "sharded-amqprs")] {
        run(Lab::at(client, &node.url()), async |lab| {
            lab.declare(Exchange::new(name, "x-modulus-hash")).await;
            let shards = [0, 1, 2, 3].map(|n| format!("sharding: {name} - {} - {n}", node.name()));
            for shard in &shards {
                lab.wait_ready(shard, 0).await;
            }
            let message = |n: usize| Publication::to_exchange(name, n.to_string());
            lab.publish((0..1000).map(|n| message(n).body(n.to_string()))).await;
            let (calls, consume) = (Recorder::default(), Consume::default().delay(ms(100)));
            let builder = lab.container(name).layout(Layout::Simple).concurrency(4);
            let container = builder.consume(consume).start(calls.taking(ms(0))).await.unwrap();
            calls.wait_succeeded(1000).await;
            for shard in &shards {
                lab.wait_consumers(shard, 1).await;
            }
            container.stop().await.unwrap();
            calls.assert_each_once(1000);
        })
        .await;
    }
}

#[tokio::test]
async fn handlers_run_on_the_chosen_runtime() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).thread_name("chosen").enable_all().build().unwrap();
    let (lab, threads) = (Lab::in_memory(), Notes::new());
    let (queue, seen) = (lab.filled(1).await, threads.clone());
    let handler = move || {
        seen.push(std::thread::current().name().unwrap_or_default().to_owned());
        async {}
    };
    let builder = lab.container(&queue).runtime(runtime.handle().clone());
    let container = builder.start(handler).await.unwrap();
    let threads = threads.wait(1).await;
    lab.finish(&container, &queue).await;
    runtime.shutdown_background();
    assert_eq!(threads, ["chosen"]);
}
