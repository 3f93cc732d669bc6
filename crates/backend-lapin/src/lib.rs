//! leveret's backend for the [lapin] AMQP client.
//!
//! Applications get it through the `lapin` feature of the `leveret` crate.
//!
//! Each connection has a thread of lapin's for its I/O. A message whose routing key, header name
//! or text property is not UTF-8 ends the connection that receives it.

mod channel;
mod connection;
mod convert;
mod error;
mod subscription;

use leveret_core::backend::{Backend, Connection, Endpoint, Result, async_trait};

/// Reaches RabbitMQ through [lapin].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Lapin {}

impl Lapin {
    /// A backend that connects over plain TCP.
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
