//! The engine of leveret, a RabbitMQ listener container for tokio.
//!
//! Applications use the `leveret` crate, which re-exports all of this and adds the AMQP
//! clients. Depend on this crate to write a [`backend`].

pub mod amqp;
pub mod backend;
mod broker;
mod consumer;
mod container;
mod error;
pub mod handler;
mod message;
mod policy;
pub mod scaler;
#[cfg(test)]
mod simulation;

pub use broker::Broker;
pub use consumer::{Ack, AckMode, BlockingQueueConsumer};
pub use container::{
    Concurrency, Condition, Container, ContainerBuilder, Event, Health, HealthState, Layout,
    Prefetch, Status,
};
pub use error::{Error, Result};
#[doc(inline)]
pub use handler::{Failure, FailureKind, Json, Outcome, State, blocking, ok};
pub use message::Message;
pub use policy::retry::{OnFailure, Retry};
