//! What the bodies of a backlog hold besides their [`Task`].

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Task;

/// Where a body has its serial number: behind the fields of its task.
const SERIAL: Range<usize> = 16..24;

/// A body of the usual size that knows its place in the backlog.
pub fn numbered(cost: Duration, serial: u64) -> Vec<u8> {
    let mut body = Task { cost, due: None }.encode();
    body[SERIAL].copy_from_slice(&serial.to_be_bytes());
    body
}

/// The place of a [`numbered`] body.
pub fn serial(body: &[u8]) -> u64 {
    u64::from_be_bytes(body[SERIAL].try_into().expect("it is eight bytes"))
}

/// Whether it is in the half that fails, in a scenario with failures.
pub fn is_bad(body: &[u8]) -> bool {
    serial(body) % 2 == 1
}

/// The body in the JSON scenario.
#[derive(Debug, Deserialize, Serialize)]
pub struct Order {
    id: u64,
    customer: String,
    lines: Vec<Line>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Line {
    sku: String,
    quantity: u32,
    price: f64,
}

impl Order {
    /// One of five lines.
    pub fn sample() -> Self {
        let line = |at| Line { sku: format!("SKU-{at:06}"), quantity: at, price: 19.99 };
        Self { id: 1_234_567, customer: "customer-4711".into(), lines: (1..=5).map(line).collect() }
    }
}
