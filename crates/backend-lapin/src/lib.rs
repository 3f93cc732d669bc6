//! leveret's backend for the [lapin] AMQP client.
//!
//! Applications get it through the `lapin` feature of the `leveret` crate.
//!
//! Each connection has a thread of lapin's for its I/O. Its socket is a
//! [`Transport`](leveret_core::backend::transport::Transport), which does TLS and keeps from lapin
//! the messages that it cannot parse.

mod channel;
mod connection;
mod convert;
mod error;
mod runtime;
mod socket;
mod subscription;
mod wakes;

use leveret_core::backend::{Backend, Connection, Endpoint, Result, async_trait};

/// Reaches RabbitMQ through [lapin].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lapin {}

impl Lapin {
    /// The backend.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Backend for Lapin {
    fn name(&self) -> &'static str {
        "lapin"
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::LapinConnection::open(endpoint).await?))
    }
}
