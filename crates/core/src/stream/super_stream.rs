//! The layout of a super stream: an exchange, and the streams that are its partitions.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::protocol::Protocol;
use crate::amqp::{Binding, Declaration, Exchange, Publication, Queue, Table, Value, check_name};
use crate::backend::{BackendError, ErrorKind};
use crate::broker::within;
use crate::{Backoff, Broker, Error, Result};

/// The seed with which every RabbitMQ stream client hashes routing keys.
const SEED: u32 = 104_729;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);

/// A super stream as Spring AMQP and `rabbitmq-streams add_super_stream` lay it out: a direct
/// exchange, and streams `<name>-0`, `<name>-1` and so on, bound with the keys `0`, `1` and so on.
///
/// ```
/// # use leveret_core::stream::SuperStream;
/// let invoices = SuperStream::new("invoices", 3).argument("x-max-age", "7D");
/// let invoice = invoices.publication("customer 17").body("42 carrots");
/// assert_eq!(invoice.exchange, "invoices");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct SuperStream {
    name: String,
    partitions: u16,
    arguments: Table,
}

impl SuperStream {
    /// A super stream with this many partitions, and at least one.
    pub fn new(name: impl Into<String>, partitions: u16) -> Self {
        Self { name: name.into(), partitions: partitions.max(1), arguments: Table::new() }
    }

    /// Sets an argument of every partition, such as `x-max-age`.
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name.into(), value.into());
        self
    }

    /// The exchange, the partitions and their bindings, in an order in which to declare them.
    pub fn declarations(&self) -> Vec<Declaration> {
        let mut exchange = Exchange::direct(&self.name);
        exchange.arguments.insert("x-super-stream".into(), true.into());
        let partitions = (0..self.partitions).flat_map(|index| {
            let mut stream = Queue::stream(partition(&self.name, index.into()));
            stream.arguments.extend(self.arguments.clone());
            let mut binding = Binding::new(&self.name, index.to_string(), &stream.name);
            binding.arguments.insert("x-stream-partition-order".into(), i32::from(index).into());
            [stream.into(), binding.into()]
        });
        [exchange.into()].into_iter().chain(partitions).collect()
    }

    /// An empty message for the partition of `key`: the one that hash routing picks in Spring
    /// and in RabbitMQ's stream clients.
    pub fn publication(&self, key: &str) -> Publication {
        let index = hash(key) % u32::from(self.partitions);
        Publication::to_exchange(&self.name, index.to_string())
    }
}

fn hash(key: &str) -> u32 {
    murmur3::murmur3_32(&mut key.as_bytes(), SEED).expect("reading a slice cannot fail")
}

fn partition(super_stream: &str, index: usize) -> String {
    format!("{super_stream}-{index}")
}

impl Broker {
    /// Declares the exchange, partitions and bindings of a super stream.
    pub async fn declare_super_stream(&self, super_stream: &SuperStream) -> Result<()> {
        for declaration in super_stream.declarations() {
            self.declare(declaration).await?;
        }
        Ok(())
    }

    /// Looks up the partitions of a super stream, waiting for a broker that is not there yet.
    pub(super) async fn partitions(
        &self,
        protocol: Option<&dyn Protocol>,
        name: &str,
    ) -> Result<Vec<String>> {
        check_name("super stream name", name).map_err(|text| Error::setting("queues", text))?;
        let failed = |cause| Error::broker(format!("look up super stream {name:?}"), cause);
        let (deadline, mut pauses) = (Instant::now() + LOOKUP_TIMEOUT, Backoff::default().pauses());
        let mut endpoints = self.endpoints().iter().cycle();
        loop {
            let found = match protocol.zip(endpoints.next()) {
                Some((protocol, endpoint)) => {
                    within(ATTEMPT_TIMEOUT, protocol.partitions(endpoint, name))
                        .await
                        .map_err(failed)
                }
                None => self.count_partitions(name).await,
            };
            match found {
                Ok(partitions) if partitions.is_empty() => {
                    let text = "it does not exist; create it, as with `declare_super_stream`";
                    return Err(failed(BackendError::new(ErrorKind::NotFound, text)));
                }
                Err(error)
                    if Instant::now() < deadline
                        && !error.kind().is_none_or(ErrorKind::is_refusal) =>
                {
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                found => return found,
            }
        }
    }

    /// AMQP 0-9-1 cannot list bindings, so this goes by the partitions' usual names.
    async fn count_partitions(&self, name: &str) -> Result<Vec<String>> {
        let mut partitions = Vec::new();
        while let Some(found) = self.inspect_queue(&partition(name, partitions.len())).await? {
            partitions.push(found.name);
        }
        Ok(partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_keys_as_the_java_client_does() {
        let hashes = ["hello", "brave", "world"].map(hash);
        assert_eq!(hashes, [1_321_743_225, 3_825_276_426, 2_453_398_188]);
        assert_eq!(SuperStream::new("s", 7).publication("brave").routing_key, "6");
    }
}
