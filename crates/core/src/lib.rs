//! The engine of leveret, a RabbitMQ listener container for tokio.
//!
//! Applications use the `leveret` crate, which re-exports all of this and adds the AMQP
//! clients. Depend on this crate to write a [`backend`].

pub mod amqp;
pub mod backend;
mod broker;
mod consumer;
mod container;
mod copies;
mod count;
mod error;
pub mod handler;
mod message;
pub mod parked;
mod policy;
mod registry;
pub mod scaler;
mod settings;
#[cfg(test)]
mod simulation;
pub mod stream;
mod telemetry;
pub mod transform;

/// The attribute that an implementation of one of leveret's async traits needs.
pub use async_trait::async_trait;
pub use backend::Credentials;
pub use broker::Broker;
pub use consumer::{Ack, BlockingQueueConsumer};
pub use container::{Condition, Container, ContainerBuilder, Event, Health, HealthState};
pub use error::{Error, Result};
#[doc(inline)]
pub use handler::{
    Batch, Cancellation, Failure, FailureKind, Json, Outbox, Outcome, Reply, State, Transaction,
    blocking, ok,
};
pub use message::Message;
pub use registry::{Registration, Registry};
pub use settings::{
    AckMode, Backoff, Concurrency, Consume, CrashGuard, Layout, OnFailure, OnPanic, Prefetch,
    Recovery, Retry, Settings, Severity, Shutdown,
};
#[cfg(feature = "config")]
pub use settings::{Config, ConnectionSettings};
pub use telemetry::Status;
