//! What the messages of a backlog carry.

use std::io::Write;
use std::time::Duration;

use amqprs::{BasicProperties, FieldTable};
use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use leveret_workload::{Feature, Task};
use serde::{Deserialize, Serialize};

/// Where a body has its serial number: behind the fields of its [`Task`].
const SERIAL: std::ops::Range<usize> = 16..24;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// The size of the body, before any compression. A JSON body has its own.
    pub(crate) bytes: usize,
    pub(crate) headers: u16,
}

impl Shape {
    pub(crate) const USUAL: Self = Self { bytes: Task::BYTES, headers: 0 };
}

/// The body in the JSON scenario.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Order {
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

/// Makes the messages that a feature needs.
pub(crate) struct Payload {
    bytes: usize,
    properties: BasicProperties,
    /// A body that is slow to make is the same for all.
    encoded: Option<Vec<u8>>,
}

impl Payload {
    pub(crate) fn new(shape: Shape, feature: Feature, reply_to: &str) -> Result<Self> {
        let (mut properties, mut encoded) = (persistent(), None);
        if shape.headers > 0 {
            let mut headers = FieldTable::new();
            for at in 0..shape.headers {
                headers.insert(format!("header-{at}").try_into()?, format!("value-{at}").into());
            }
            properties.with_headers(headers);
        }
        match feature {
            Feature::Reply => _ = properties.with_reply_to(reply_to).with_correlation_id("1"),
            Feature::Json => {
                properties.with_content_type("application/json");
                encoded = Some(serde_json::to_vec(&order())?);
            }
            Feature::Gzip => {
                properties.with_content_encoding("gzip");
                encoded = Some(gzipped(shape.bytes)?);
            }
            _ => {}
        }
        Ok(Self { bytes: shape.bytes, properties, encoded })
    }

    pub(crate) fn properties(&self) -> BasicProperties {
        self.properties.clone()
    }

    pub(crate) fn body(&self, cost: Duration, serial: u64) -> Vec<u8> {
        self.encoded.clone().unwrap_or_else(|| {
            let mut body = numbered(cost, serial);
            body.resize(self.bytes, 0);
            body
        })
    }
}

pub(crate) fn persistent() -> BasicProperties {
    BasicProperties::default().with_persistence(true).finish()
}

/// A body of the usual size that knows its place in the backlog.
pub(crate) fn numbered(cost: Duration, serial: u64) -> Vec<u8> {
    let mut body = Task { cost, due: None }.encode();
    body[SERIAL].copy_from_slice(&serial.to_be_bytes());
    body
}

pub(crate) fn serial(body: &[u8]) -> u64 {
    u64::from_be_bytes(body[SERIAL].try_into().expect("it is eight bytes"))
}

/// Whether it is in the half that fails, in a scenario with failures.
pub(crate) fn is_bad(body: &[u8]) -> bool {
    serial(body) % 2 == 1
}

fn order() -> Order {
    let line = |at| Line { sku: format!("SKU-{at:06}"), quantity: at, price: 19.99 };
    Order { id: 1_234_567, customer: "customer-4711".into(), lines: (1..=5).map(line).collect() }
}

/// A task that costs nothing, padded with digits, which pack to about half.
fn gzipped(bytes: usize) -> Result<Vec<u8>> {
    let (mut body, mut random) = (numbered(Duration::ZERO, 0), fastrand::Rng::with_seed(1));
    body.resize_with(bytes, || random.u8(b'0'..=b'9'));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&body)?;
    Ok(encoder.finish()?)
}
