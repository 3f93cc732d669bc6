//! The engine of leveret, a RabbitMQ listener container for tokio.
//!
//! Applications use the `leveret` crate, which re-exports all of this and adds the AMQP
//! clients. Depend on this crate to write a [`backend`].

pub mod amqp;
pub mod backend;
mod error;

pub use error::{Error, Result};
