//! A folder, a queue and a way to run the binary, for one test.

use std::fs::{self, File};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use leveret::Broker;
use leveret::amqp::{Declaration, Publication, Queue};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value as Json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub(crate) struct Site {
    pub(crate) queue: String,
    pub(crate) parking: String,
    url: String,
    folder: TempDir,
    broker: Broker,
    runtime: Runtime,
}

impl Site {
    /// With an empty queue on the RabbitMQ that `LEVERET_TEST_URL` names.
    pub(crate) fn new() -> Self {
        let url = std::env::var("LEVERET_TEST_URL").expect("LEVERET_TEST_URL should be set");
        let queue = format!("leveret.test.cli.{:x}", fastrand::u64(..));
        let site = Self {
            parking: format!("{queue}.parked"),
            queue,
            broker: Broker::new(&url).unwrap(),
            url,
            folder: TempDir::new().unwrap(),
            runtime: Runtime::new().unwrap(),
        };
        site.declare(Queue::durable(&site.queue));
        site
    }

    pub(crate) fn declare(&self, what: impl Into<Declaration>) {
        self.runtime.block_on(self.broker.declare(what)).unwrap();
    }

    pub(crate) fn message(&self, body: impl Into<Vec<u8>>) -> Publication {
        Publication::to_queue(&self.queue).body(body.into())
    }

    pub(crate) fn publish(&self, messages: impl IntoIterator<Item = Publication>) {
        self.runtime.block_on(self.broker.publish_all(&Vec::from_iter(messages))).unwrap();
    }

    /// `None` if there is no such queue.
    pub(crate) fn ready(&self, queue: &str) -> Option<u32> {
        self.runtime.block_on(self.broker.inspect_queue(queue)).unwrap().map(|info| info.ready)
    }

    #[track_caller]
    pub(crate) fn wait_ready(&self, queue: &str, count: u32) {
        eventually(|| (self.ready(queue) == Some(count)).then_some(()));
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.path().join(file), text.replace("QUEUE", &self.queue)).unwrap();
    }

    pub(crate) fn read(&self, file: &str) -> Option<Vec<u8>> {
        fs::read(self.folder.path().join(file)).ok()
    }

    /// Waits until `file` has a line that contains `text`, and gives what follows it there.
    #[track_caller]
    pub(crate) fn wait_for(&self, file: &str, text: &str) -> String {
        eventually(|| {
            let content = String::from_utf8_lossy(&self.read(file)?).into_owned();
            Some(content.split_once(text)?.1.split_once('\n')?.0.to_owned())
        })
    }

    /// `QUEUE` in `arguments` stands for the queue.
    fn command(&self, arguments: &str) -> Command {
        let mut command = leveret(&arguments.replace("QUEUE", &self.queue));
        command.env("AMQP_URL", &self.url).current_dir(self.folder.path());
        command
    }

    pub(crate) fn call(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// What a call prints, which must succeed.
    pub(crate) fn text(&self, arguments: &str) -> String {
        let output = self.call(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, arguments: &str) -> Vec<Json> {
        lines(&self.text(&format!("{arguments} --json")))
    }

    /// Starts the binary as a shell starts a job, with its output in the file `log`.
    pub(crate) fn start(&self, arguments: &str, rest: &[&str]) -> Job {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut command = self.command(arguments);
        command.args(rest).stdout(log.try_clone().unwrap()).stderr(log);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Job(command.spawn().unwrap())
    }

    pub(crate) fn run(&self, flags: &str, script: &str) -> Job {
        self.start(&format!("run {flags} --"), &["sh", "-c", script])
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&self.read("log").unwrap_or_default()));
        }
        for queue in [&self.queue, &self.parking] {
            self.runtime.block_on(self.broker.delete_queue(queue)).ok();
        }
    }
}

pub(crate) fn leveret(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.args(arguments.split_whitespace()).env_remove("AMQP_URL").stdin(Stdio::null());
    command
}

pub(crate) fn lines(text: &str) -> Vec<Json> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The error output of a call, which must have failed.
pub(crate) fn failure(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into()
}

/// A running binary, which is killed if the test ends first.
pub(crate) struct Job(Child);

impl Job {
    fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    /// As a terminal does it: to the whole group.
    pub(crate) fn press_ctrl_c(&self) {
        killpg(self.id(), Signal::SIGINT).unwrap();
    }

    pub(crate) fn terminate(&mut self) -> Option<i32> {
        kill(self.id(), Signal::SIGTERM).unwrap();
        self.status()
    }

    pub(crate) fn status(&mut self) -> Option<i32> {
        eventually(|| self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[track_caller]
pub(crate) fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}
