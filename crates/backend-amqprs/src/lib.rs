//! leveret's backend for the [amqprs] AMQP client.
//!
//! Applications get it through the `amqprs` feature of the `leveret` crate.
//!
//! amqprs opens its own socket, ends the connection on any text that is not UTF-8, and overflows
//! its stack on deeply nested headers. So each connection passes through a relay in this process,
//! on a loopback port, which repairs such messages and does TLS. [`Amqprs::direct`] leaves it out.
//!
//! # Limits of the client
//!
//! - It never reuses the id of a channel that the broker closed, so each one lowers
//!   [`Connection::channel_limit`].
//! - When the broker closes a channel that is consuming, its subscriptions end half a second
//!   later. A delivery that is still under way by then ends the connection.
//! - A connection that ends while its socket is full keeps the socket and one task until the
//!   broker reads again or TCP gives up.

// amqprs panics, or ends the connection, if a call is dropped midway or a frame follows a
// channel's close. So a task owns each connection and each channel, and runs every call to its
// end. The types that the core holds only send requests to those tasks.
mod callbacks;
mod channel;
mod confirms;
mod connection;
mod convert;
mod driver;
mod error;
mod relay;
mod subscription;

use leveret_core::backend::{Backend, Connection, Endpoint, Result, async_trait};

/// Reaches RabbitMQ through [amqprs].
#[derive(Clone, Debug, Default)]
pub struct Amqprs {
    direct: bool,
}

impl Amqprs {
    /// A backend that no message can harm.
    pub fn new() -> Self {
        Self::default()
    }

    /// Saves the hop through the relay, for queues whose every producer is trusted. TLS takes the
    /// relay all the same. Without it:
    ///
    /// - **Headers that are nested thousands of levels deep abort the process.**
    /// - Text that is not UTF-8, header values included, ends the connection that receives it.
    ///   Such a header value is published as a byte array.
    /// - RabbitMQ does not say that a user or password is wrong and only hangs up, so that error
    ///   has the kind [`Connection`](leveret_core::backend::ErrorKind::Connection).
    pub fn direct() -> Self {
        Self { direct: true }
    }
}

#[async_trait]
impl Backend for Amqprs {
    fn name(&self) -> &'static str {
        "amqprs"
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        let relay = match self.direct && endpoint.tls.is_none() {
            true => None,
            false => Some(relay::Relay::open(endpoint).await?),
        };
        Ok(Box::new(connection::AmqprsConnection::open(endpoint, relay).await?))
    }
}
