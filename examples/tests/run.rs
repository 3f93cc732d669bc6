//! Runs each example as a user would. `cargo test` has built them.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use leveret::Broker;
use leveret::amqp::Publication;
use leveret_rig::Node;

struct Example {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Example {
    fn start(command: &[&str], url: Option<&str>) -> Self {
        let profile = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let mut child = Command::new(profile.join("examples").join(command[0]))
            .args(&command[1..])
            .env_remove("AMQP_URL")
            .envs(url.map(|url| ("AMQP_URL", url)))
            .envs(stream_port().map(|port| ("STREAM_PORT", port)))
            .env("HTTP_ADDRESS", "127.0.0.1:0")
            .stdout(Stdio::piped())
            .spawn()
            .expect("the example is not built; run cargo test --all-features without --test");
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Waits for a line with `text`, and gives what follows that.
    fn prints(&mut self, text: &str) -> String {
        let rest = |line: String| Some(line.split_once(text)?.1.to_owned());
        self.lines
            .by_ref()
            .map(Result::unwrap)
            .find_map(rest)
            .unwrap_or_else(|| panic!("no {text:?}"))
    }

    fn succeeds(mut self) {
        self.lines.by_ref().for_each(drop);
        assert!(self.child.wait().unwrap().success());
    }

    fn stops_on_sigterm(self) {
        let pid = self.child.id().to_string();
        assert!(Command::new("sh").args(["-c", "kill $0", &pid]).status().unwrap().success());
        self.succeeds();
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn url() -> String {
    std::env::var("LEVERET_TEST_URL").expect("LEVERET_TEST_URL must name a broker")
}

fn stream_port() -> Option<String> {
    Some(std::env::var("LEVERET_TEST_STREAM_ADDRESS").ok()?.rsplit_once(':')?.1.into())
}

async fn order_a_carrot(queue: &str) {
    let order = Publication::to_queue(queue).body(r#"{"id": 1, "item": "carrot"}"#);
    Broker::new(url()).unwrap().publish(order).await.unwrap();
}

#[test]
fn those_that_need_no_broker() {
    for (name, text) in [("autoscale", "sent, 0 lost"), ("own_backend", "read three")] {
        let mut example = Example::start(&[name], None);
        example.prints(text);
        example.succeeds();
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn those_that_end_by_themselves() {
    for (name, text) in [
        ("retries", "parked in example.retries.parked: lettuce is out of stock"),
        ("request_reply", "the answer to first is 42"),
        ("batch_insert", "250 rows"),
    ] {
        let mut example = Example::start(&[name], Some(&url()));
        example.prints(text);
        example.succeeds();
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn the_super_stream_example() {
    let mut example = Example::start(&["stream"], Some(&url()));
    example.prints("the offsets are stored");
    example.succeeds();
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn autoscale_loses_nothing_in_a_broker_restart() {
    let mut node = Node::builder().start().unwrap();
    let mut examples =
        ["lapin", "amqprs"].map(|client| Example::start(&["autoscale", client], Some(&node.url())));
    examples.iter_mut().for_each(|example| drop(example.prints("backlog 1")));
    node.restart().unwrap();
    for mut example in examples {
        example.prints("sent, 0 lost");
        example.succeeds();
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_crash_between_the_database_commit_and_the_ack_applies_a_message_once() {
    let file = format!("{}/bank-{}.db", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut crashing = Example::start(&["transactions", &file, "crash"], Some(&url()));
    crashing.prints("dying with Ack unsent");
    assert!(!crashing.child.wait().unwrap().success());

    let mut again = Example::start(&["transactions", &file], Some(&url()));
    again.prints("deposit 1 was already applied");
    assert_eq!(again.prints("the balance is "), "100");
    again.succeeds();
    let queue = Broker::new(url()).unwrap().inspect_queue("example.transactions").await;
    assert_eq!(queue.unwrap().unwrap().ready, 0);
    std::fs::remove_file(file).unwrap();
}

#[tokio::test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn worker() {
    let mut worker = Example::start(&["worker"], Some(&url()));
    worker.prints("consuming from");
    order_a_carrot("example.worker").await;
    worker.prints("shipped");
    worker.stops_on_sigterm();
}

#[tokio::test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn service() {
    let mut service = Example::start(&["service"], Some(&url()));
    let address = service.prints("listening on ");
    let get = |path: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    };
    assert!(get("/ready").contains("200 OK"));
    order_a_carrot("example.service").await;
    let counted = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        get("/metrics").contains("messaging_client_consumed_messages")
    });
    assert!(counted);
    service.stops_on_sigterm();
}
