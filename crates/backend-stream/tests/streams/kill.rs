//! Three processes share six partitions, and are killed in turn while messages flow.
//!
//! `LEVERET_KILL_MESSAGES` sets the size: 300000 is the full one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, io};

use leveret::stream::{Start, SuperStream};
use leveret::{Broker, Message};
use leveret_stream::Native;
use tokio::time::{Instant, sleep};

use crate::site::{PATIENCE, Site, stream_address, url};

const TEST: &str = "kill::no_message_is_lost_and_each_key_stays_in_order";
/// Makes the test's binary a member of the group: it names the journal, after the super stream.
const JOURNAL: &str = "LEVERET_KILL_JOURNAL";
const KEYS: u64 = 1000;
const KILLS: u64 = 6;
/// Each record is a number of nine digits and a line break.
const RECORD: u64 = 10;

struct Member(Child);

impl Member {
    fn start(journal: &Path) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([TEST, "--exact", "--ignored"]).env(JOURNAL, journal);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Appends each message to the journal, until it is killed or its parent is gone.
async fn be_a_member(journal: &Path) {
    let file = File::options().append(true).open(journal).unwrap();
    let file = std::sync::Arc::new(file);
    let native = Native::new().port(stream_address().port());
    let streams = Broker::new(url()).unwrap().streams().protocol(native);
    let streams = streams.name("tests").start_at(Start::First);
    let builder = streams.read_super_stream(journal.file_name().unwrap().to_str().unwrap());
    let append = move |message: Message| std::future::ready((&*file).write_all(message.body()));
    let container = builder.await.unwrap().start(append).await.unwrap();
    let orphaned = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin()));
    container.run_until(orphaned).await.unwrap();
}

/// Checks the order of first deliveries, and counts them.
fn first_deliveries(journal: &Path) -> u64 {
    let (mut next, mut count) = (HashMap::new(), 0);
    let text = fs::read_to_string(journal).unwrap();
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let number: u64 = line.parse().unwrap();
        let expected = next.entry(number % KEYS).or_insert(number % KEYS);
        assert!(number <= *expected, "{number} came before {expected}, which has the same key");
        if number == *expected {
            *expected += KEYS;
            count += 1;
        }
    }
    count
}

async fn until(what: &str, reached: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !reached() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn no_message_is_lost_and_each_key_stays_in_order() {
    if let Some(journal) = env::var_os(JOURNAL) {
        return be_a_member(journal.as_ref()).await;
    }
    let total: u64 = env::var("LEVERET_KILL_MESSAGES").map_or(28_000, |n| n.parse().unwrap());
    let (site, folder) = (Site::native(), tempfile::tempdir().unwrap());
    let journal = folder.path().join(&site.stream);
    File::create(&journal).unwrap();
    let layout = SuperStream::new(&site.stream, 6);
    site.broker.declare_super_stream(&layout).await.unwrap();
    let mut members = [(); 3].map(|()| Member::start(&journal));

    let stretch = total.div_ceil(KILLS + 1);
    for round in 0..=KILLS {
        let numbers = round * stretch..total.min((round + 1) * stretch);
        let message =
            |n: u64| layout.publication(&(n % KEYS).to_string()).body(format!("{n:09}\n"));
        let batch: Vec<_> = numbers.map(message).collect();
        let before = fs::metadata(&journal).unwrap().len();
        let kill = async {
            let is_flowing =
                || fs::metadata(&journal).unwrap().len() > before + stretch * RECORD / 4;
            until("messages to flow", is_flowing).await;
            if round < KILLS {
                members[round as usize % 3] = Member::start(&journal);
            }
        };
        tokio::join!(site.broker.publish_all(&batch), kill).0.unwrap();
    }
    until("every message", || first_deliveries(&journal) == total).await;
    let repeats = fs::metadata(&journal).unwrap().len() / RECORD - total;
    println!("{total} messages, {KILLS} kills, {repeats} repeats");
}
