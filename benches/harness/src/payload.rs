//! What the messages of a backlog carry.

use std::io::Write;
use std::time::Duration;

use amqprs::{BasicProperties, FieldTable};
use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use leveret_workload::body::{Order, numbered};
use leveret_workload::{Feature, Task};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// The size of the body, before any compression. A JSON body has its own.
    pub(crate) bytes: usize,
    pub(crate) headers: u16,
}

impl Shape {
    pub(crate) const USUAL: Self = Self { bytes: Task::BYTES, headers: 0 };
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
                encoded = Some(serde_json::to_vec(&Order::sample())?);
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

/// A task that costs nothing, padded with digits, which pack to about half.
fn gzipped(bytes: usize) -> Result<Vec<u8>> {
    let (mut body, mut random) = (numbered(Duration::ZERO, 0), fastrand::Rng::with_seed(1));
    body.resize_with(bytes, || random.u8(b'0'..=b'9'));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&body)?;
    Ok(encoder.finish()?)
}
