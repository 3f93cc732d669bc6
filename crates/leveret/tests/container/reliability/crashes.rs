//! Messages that kill the process.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::{env, thread};

use leveret::amqp::Queue;
use leveret::{ContainerBuilder, CrashGuard, Message};
use parking_lot::Mutex;

use super::on_each_version;
use crate::harness::*;

on_rabbitmq!(a_quorum_queue_is_guarded_by_default, a_classic_queue_is_guarded_on_request);
in_memory!(
    one_killer_is_parked_after_five_crashes,
    a_crowd_of_killers_costs_no_neighbour_its_life,
    when_markers_cannot_be_left_nothing_is_dropped,
    a_message_that_was_only_unlucky_is_handled,
);

/// Set in a child process, to the queue that it consumes.
const QUEUE_VARIABLE: &str = "LEVERET_TEST_CRASH_QUEUE";
const CRASHED: i32 = 70;
const KILLERS: [usize; 2] = [20, 23];

async fn a_quorum_queue_is_guarded_by_default(lab: &Lab) {
    supervise(lab, "a_quorum_queue_is_guarded_by_default", Queue::quorum, CrashGuard::default())
        .await;
}

async fn a_classic_queue_is_guarded_on_request(lab: &Lab) {
    supervise(
        lab,
        "a_classic_queue_is_guarded_on_request",
        Queue::durable,
        CrashGuard::Redelivered,
    )
    .await;
}

/// Runs `test` again as a child process that consumes, and restarts that each time it dies.
async fn supervise(lab: &Lab, test: &str, kind: fn(String) -> Queue, guard: CrashGuard) {
    if let Ok(queue) = env::var(QUEUE_VARIABLE) {
        return consume(lab.container(&queue).crash_guard(guard)).await;
    }
    let queue = lab.queue(kind).await;
    lab.fill(&queue, 0..30).await;
    let client = format!("{:?}", lab.client().unwrap()).to_lowercase();
    let handled = Arc::<Mutex<BTreeSet<usize>>>::default();
    let parking = format!("{queue}.parked");
    for crashes in 0.. {
        assert!(crashes <= 12, "it crashes on and on");
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--ignored", "--nocapture", "--exact"])
            .arg(format!("reliability::crashes::{test}::{client}"))
            .env(QUEUE_VARIABLE, &queue)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, seen) = (BufReader::new(child.stdout.take().unwrap()).lines(), handled.clone());
        thread::spawn(move || {
            for line in lines.map_while(Result::ok) {
                seen.lock().extend(line.split_once("handled ").map(|(_, n)| number(n.as_bytes())));
            }
        });
        eventually(async || {
            let are_parked = lab.inspect(&parking).await.is_some_and(|info| info.ready >= 2);
            child.try_wait().unwrap().is_some() || are_parked && handled.lock().len() == 28
        })
        .await;
        match child.wait().unwrap().code() {
            Some(CRASHED) => {}
            Some(0) => break,
            other => panic!("the child ended with {other:?}"),
        }
    }
    let count = lab.inspect(&parking).await.unwrap().ready as usize;
    let parked = BTreeSet::from_iter(numbers(&lab.parked(&queue, count).await));
    assert_eq!((parked, handled.lock().len()), (KILLERS.into(), 28));
    lab.wait_ready(&queue, 0).await;
}

/// The child's part. It lasts until its standard input ends.
async fn consume(builder: ContainerBuilder) {
    let handler = async |message: Message| match number(message.body()) {
        number if KILLERS.contains(&number) => process::exit(CRASHED),
        number => println!("handled {number}"),
    };
    let container = builder.start(handler).await.unwrap();
    let dismissed = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    container.run_until(dismissed).await.unwrap();
}

/// What came of the messages, once a supervisor has seen their queue drained.
struct Aftermath {
    crashes: usize,
    handled: BTreeSet<usize>,
    parked: BTreeSet<usize>,
}

/// A crash is played by the broker: from that moment, nothing more is heard of the container.
async fn supervise_in_memory(
    lab: &Lab,
    queue: &str,
    concurrency: usize,
    kills: fn(usize) -> bool,
) -> Aftermath {
    let (memory, calls) = (lab.memory(), Recorder::default());
    lab.delay(ms(2));
    let mut crashes = 0;
    loop {
        let crashed = Latch::default();
        let (broker, signal) = (memory.clone(), crashed.clone());
        let handler = calls.handler(move |call| {
            if kills(call.number) && !signal.is_open() {
                broker.stop();
                signal.open();
            }
            sleep(if signal.is_open() { secs(3600) } else { ms(1) })
        });
        let builder = lab.container_elsewhere(queue).concurrency(concurrency).prefetch(100);
        let container = builder.shutdown_timeout(ms(0)).start(handler).await.unwrap();
        tokio::select! {
            () = crashed.opened() => crashes += 1,
            () = memory.drained(queue) => sleep(secs(5)).await,
        }
        let is_over = !crashed.is_open() && memory.queue(queue).unacked == 0;
        container.stop().await.ok();
        sleep(secs(1)).await;
        memory.start();
        if is_over && memory.queue(queue).ready == 0 {
            let handled = calls.all().into_iter().filter(|call| call.succeeded).map(|c| c.number);
            let parked = numbers(&memory.messages(&format!("{queue}.parked")));
            return Aftermath {
                crashes,
                handled: handled.collect(),
                parked: parked.into_iter().collect(),
            };
        }
        assert!(crashes < 200, "it crashes on and on");
    }
}

async fn quorum_of_fifty(lab: &Lab) -> String {
    let queue = lab.queue(Queue::quorum).await;
    lab.fill(&queue, 0..50).await;
    queue
}

async fn one_killer_is_parked_after_five_crashes(_: &Lab) {
    on_each_version(async |lab| {
        for concurrency in [1, 8] {
            let queue = quorum_of_fifty(lab).await;
            let end = supervise_in_memory(lab, &queue, concurrency, |number| number == 20).await;
            assert_eq!((end.crashes, end.parked, end.handled.len()), (5, [20].into(), 49));
            let copy = &lab.parked(&queue, 1).await[0];
            assert!(
                copy.headers["x-exception-message"].as_str().unwrap().contains("ended 2 times")
            );
        }
        assert!(!lab.memory().queue_names().iter().any(|name| name.contains(".trial.")));
    })
    .await;
}

/// Together they crash the process more often than a quorum queue takes a message back.
async fn a_crowd_of_killers_costs_no_neighbour_its_life(_: &Lab) {
    on_each_version(async |lab| {
        for concurrency in [1, 8, 64] {
            let (queue, kills) = (quorum_of_fifty(lab).await, |number| number % 2 == 1);
            let end = supervise_in_memory(lab, &queue, concurrency, kills).await;
            let (killers, others) = (0..50).partition(|number| kills(*number));
            assert_eq!((end.parked, end.handled), (killers, others), "{concurrency} at once");
        }
    })
    .await;
}

async fn when_markers_cannot_be_left_nothing_is_dropped(lab: &Lab) {
    let queue = quorum_of_fifty(lab).await;
    lab.memory().fail_next(leveret::testkit::CallKind::Publish, 12);
    let end = supervise_in_memory(lab, &queue, 1, |number| number == 0).await;
    assert!(end.parked.contains(&0));
    assert_eq!(&end.parked | &end.handled, (0..50).collect());
}

async fn a_message_that_was_only_unlucky_is_handled(lab: &Lab) {
    let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
    for returns in 0..20 {
        lab.memory().publish_redelivered(numbered(&queue, returns), returns as u32);
    }
    let builder = lab.container(&queue).concurrency(8);
    let container = builder.start(calls.taking(ms(10))).await.unwrap();
    calls.wait_succeeded(20).await;
    lab.finish(&container, &queue).await;
    assert!(calls.count() == 20 && calls.all().iter().all(|call| call.attempt == 1));
    assert!(lab.parked(&queue, 0).await.is_empty());
}
