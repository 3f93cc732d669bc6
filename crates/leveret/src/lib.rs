//! A RabbitMQ listener container for tokio.

mod broker;
#[cfg(feature = "config")]
mod config;
mod signal;
pub mod stream;

pub use broker::{Broker, BrokerBuilder, Client};
pub use leveret_core::*;
#[cfg(feature = "testkit")]
pub use leveret_testkit as testkit;
pub use signal::shutdown_signal;
