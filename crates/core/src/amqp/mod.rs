//! The vocabulary of AMQP 0-9-1 as plain data, shared by users and backends.

mod properties;
mod publication;
mod topology;
mod value;

use std::time::Duration;

pub use bytes::Bytes;
pub use properties::Properties;
pub(crate) use publication::MAX_FRAME;
pub use publication::Publication;
pub use topology::{Binding, Declaration, Exchange, Queue, QueueInfo};
pub(crate) use value::{MAX_DEPTH, check as check_table};
pub use value::{Table, Value};

/// The protocol's limit on names, routing keys and text properties, in bytes.
pub(crate) const MAX_NAME: usize = 255;

/// RabbitMQ refuses a longer time to live.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The headers in which a quorum queue counts a message's deliveries.
pub(crate) const COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// Says why `text` cannot be sent as a short string. Both clients would panic on it.
pub(crate) fn check_name(what: &str, text: &str) -> Result<(), String> {
    if text.len() > MAX_NAME {
        Err(format!("the {what} is {} bytes long; shorten it to {MAX_NAME}", text.len()))
    } else if text.contains('\0') {
        Err(format!("the {what} {text:?} contains a NUL character; remove it"))
    } else {
        Ok(())
    }
}
