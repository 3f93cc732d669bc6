//! The in-memory broker passes the suite that the clients pass on RabbitMQ.

use std::time::Duration;

use leveret_core::backend::Endpoint;
use leveret_testkit::{MemoryBroker, backend_contract};

fn broker(round_trip_ms: u64) -> (MemoryBroker, Endpoint) {
    let rabbit = MemoryBroker::new();
    rabbit.set_latency(Duration::from_millis(round_trip_ms));
    (rabbit, "amqp://localhost".parse().unwrap())
}

mod at_once {
    super::backend_contract!(super::broker(0), start_paused = true);
}

mod with_latency {
    super::backend_contract!(super::broker(6), start_paused = true);
}
