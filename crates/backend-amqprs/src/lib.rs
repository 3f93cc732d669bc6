//! leveret's backend for the [amqprs] AMQP client.
//!
//! Applications get it through the `amqprs` feature of the `leveret` crate.
//!
//! amqprs opens its own socket, ends the connection on any text that is not UTF-8, and overflows
//! its stack on deeply nested headers. So each connection passes through a relay in this process,
//! on a loopback port, which repairs such messages and does TLS.
//! Deliveries go from the relay straight to their subscriptions, and settlements and published
//! messages straight to the relay, so the hop costs next to nothing.
//!
//! amqprs never reuses the id of a channel that the broker closed, so each one lowers
//! [`Connection::channel_limit`].

// amqprs panics, or ends the connection, if a call is dropped midway or a frame follows a
// channel's close. So a task owns each connection and each channel, and runs every call to its
// end. The types that the core holds only send requests to those tasks.
mod body;
mod callbacks;
mod channel;
mod confirms;
mod connection;
mod convert;
mod delivery;
mod detour;
mod driver;
mod error;
mod frame;
mod properties;
mod relay;
mod shortcut;
mod subscription;

use leveret_core::backend::{Backend, Connection, Endpoint, Result, async_trait};

/// Reaches RabbitMQ through [amqprs].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Amqprs {}

impl Amqprs {
    /// The backend.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Backend for Amqprs {
    fn name(&self) -> &'static str {
        "amqprs"
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::AmqprsConnection::open(endpoint).await?))
    }
}
