//! Runs one test body on the in-memory broker, and on RabbitMQ through each client.
//!
//! A test is an `async fn(&Lab)` that is named in one of the macros below:
//!
//! ```ignore
//! on_every_broker!(handles_a_backlog);
//!
//! async fn handles_a_backlog(lab: &Lab) {
//!     let (queue, calls) = (lab.filled(10).await, Recorder::default());
//!     let container = lab.container(&queue).start(calls.taking(ms(1))).await.unwrap();
//!     calls.wait_succeeded(10).await;
//!     lab.finish(&container, &queue).await;
//! }
//! ```
//!
//! In memory the clock is paused, so minutes cost nothing, times are exact, and a breach of the
//! protocol fails the test. A test that also runs on RabbitMQ must be short, and must never assert
//! that something is fast. Set `LEVERET_TEST_LOG=debug` to see the logs.

mod events;
mod lab;
pub(crate) mod logs;
mod recorder;
mod wait;

pub(crate) use std::time::Duration;

pub(crate) use events::Events;
pub(crate) use lab::{Lab, number, numbered, numbers, run};
pub(crate) use recorder::{Call, Recorder};
pub(crate) use tokio::time::{Instant, sleep};
pub(crate) use wait::{Latch, eventually, ms, secs};

/// Runs each test in memory, through lapin and through amqprs.
macro_rules! on_every_broker {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            test_on!(memory, $test);
            test_on!(lapin, Lapin, $test);
            test_on!(amqprs, Amqprs, $test);
        }
    )+};
}

/// Runs each test in memory only: for those that take minutes, or need [`Lab::memory`].
macro_rules! in_memory {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            test_on!(memory, $test);
        }
    )+};
}

/// Runs each test through lapin and through amqprs: for those that need threads or sockets.
macro_rules! on_rabbitmq {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            test_on!(lapin, Lapin, $test);
            test_on!(amqprs, Amqprs, $test);
        }
    )+};
}

macro_rules! test_on {
    (memory, $test:ident) => {
        #[tokio::test(start_paused = true)]
        async fn memory() {
            $crate::harness::run($crate::harness::Lab::in_memory(), super::$test).await;
        }
    };
    ($name:ident, $client:ident, $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs RabbitMQ; run cargo xtask ci"]
        async fn $name() {
            let lab = $crate::harness::Lab::on_rabbitmq(leveret::Client::$client);
            $crate::harness::run(lab, super::$test).await;
        }
    };
}
