//! Beside the real Spring AMQP, which `benches/spring` packs into a jar.
//!
//! Each name contains `spring_peer`, by which `cargo xtask ci` skips it where there is no Java.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use leveret::amqp::{Binding, Publication, Queue, Value};
use leveret::handler::IntoOutcome;
use leveret::transform::Decompress;
use leveret::{Json, Message, Outcome, Reply, Retry};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::harness::{Lab, Recorder, eventually, ms, number};

on_rabbitmq!(
    reads_each_format_of_the_spring_peer,
    answers_the_requests_of_the_spring_peer,
    parks_what_the_spring_peer_can_read,
    shares_a_queue_with_the_spring_peer,
);

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Item {
    number: u32,
    note: String,
}

async fn reads_each_format_of_the_spring_peer(lab: &Lab) {
    let queue = lab.queue(Queue::durable).await;
    Peer::start(lab, "send", &queue).finish().await;
    let sent = lab.read(&queue, 7).await;
    let encodings = sent[3..].iter().map(|batch| batch.properties.content_encoding.as_deref());
    let expected = ["UTF-8", "gzip, UTF-8", "deflate, UTF-8", "zip, UTF-8"];
    assert_eq!(Vec::from_iter(encodings), expected.map(Some));

    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let handler = move |message: Message, Json(item): Json<Item>| {
        log.lock().push((
            item,
            message.header("__TypeId__"),
            message.properties().content_encoding,
        ));
        async {}
    };
    let container = lab.container(&queue).post_process(Decompress::default());
    let container = container.start(handler).await.unwrap();
    eventually(async || seen.lock().len() >= 15).await;
    lab.finish(&container, &queue).await;

    let expected = ["plain", "batch", "gzip", "deflate", "zip"].into_iter().flat_map(|format| {
        (0..3).map(move |number| {
            let item = Item { number, note: format!("{format} ü") };
            (item, Some(Value::from("leveret.peer.Interop$Item")), Some("UTF-8".to_owned()))
        })
    });
    assert_eq!(*seen.lock(), Vec::from_iter(expected));
}

async fn answers_the_requests_of_the_spring_peer(lab: &Lab) {
    async fn answer(message: Message) -> Outcome {
        match serde_json::from_slice::<Item>(message.body()) {
            Ok(item) => Json(Item { number: item.number + 1, ..item }).into_outcome(),
            Err(_) => Reply::text(String::from_utf8_lossy(message.body()).repeat(2)).into_outcome(),
        }
    }

    let queue = lab.queue(Queue::durable).await;
    let container = lab.container(&queue).start(answer).await.unwrap();
    let replies = Peer::start(lab, "request", &queue).finish().await;
    assert_eq!(replies, ["üü", "Item[number=2, note=ü]"].repeat(2));
    lab.finish(&container, &queue).await;
}

async fn parks_what_the_spring_peer_can_read(lab: &Lab) {
    let (queue, key) = (lab.queue(Queue::durable).await, lab.name());
    lab.declare(Binding::new("amq.direct", &key, &queue)).await;
    lab.publish([Publication::to_exchange("amq.direct", &key).body("7")]).await;
    let container = lab.container(&queue).retry(Retry::attempts(1));
    let container = container.start(Recorder::default().failing(|_| true)).await.unwrap();

    let peer = Peer::start(lab, "listen", &format!("{queue}.parked"));
    eventually(async || peer.printed() > 0).await;
    assert_eq!(peer.finish().await, [format!("7\tamq.direct\t{key}\tno luck")]);
    lab.finish(&container, &queue).await;
}

async fn shares_a_queue_with_the_spring_peer(lab: &Lab) {
    const COUNT: usize = 200;
    let (queue, calls) = (lab.queue(Queue::durable).await, Recorder::default());
    let peer = Peer::start(lab, "listen", &queue);
    lab.wait_consumers(&queue, 1).await;
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();

    lab.fill(&queue, 0..COUNT).await;
    eventually(async || peer.printed() + calls.count() >= COUNT).await;
    let theirs = Vec::from_iter(peer.finish().await.iter().map(|line| number(line.as_bytes())));
    lab.finish(&container, &queue).await;

    assert!(!theirs.is_empty() && calls.count() > 0, "Spring got {} of them", theirs.len());
    let mut all = [theirs, calls.numbers()].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..COUNT));
}

/// A running subcommand of the jar. It is killed on drop.
struct Peer {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    reader: JoinHandle<()>,
}

impl Peer {
    fn start(lab: &Lab, subcommand: &str, queue: &str) -> Self {
        let jar = std::env::var("LEVERET_SPRING_JAR")
            .expect("LEVERET_SPRING_JAR should be the peer.jar that benches/spring builds");
        let mut child = Command::new("java")
            // A JVM that lives for a moment starts sooner without its optimising compiler.
            .args(["-XX:TieredStopAtLevel=1", "-jar", &jar, subcommand, lab.url(), queue])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("java should be installed");
        let output = BufReader::new(child.stdout.take().unwrap());
        let lines = Arc::new(Mutex::new(Vec::new()));
        let log = lines.clone();
        let reader =
            thread::spawn(move || output.lines().for_each(|line| log.lock().push(line.unwrap())));
        Self { child, lines, reader }
    }

    /// How many lines it has printed so far.
    fn printed(&self) -> usize {
        self.lines.lock().len()
    }

    /// Tells a listener to stop, waits for a clean exit, and gives all that was printed.
    async fn finish(mut self) -> Vec<String> {
        drop(self.child.stdin.take());
        eventually(async || self.reader.is_finished()).await;
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the Spring peer ended with {status}");
        self.lines.lock().clone()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
