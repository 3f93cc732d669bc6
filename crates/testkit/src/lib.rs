//! Test RabbitMQ consumers without RabbitMQ.
//!
//! [`MemoryBroker`] is a broker in memory that stands in for an AMQP client. It routes, prefetches,
//! requeues and dead-letters as RabbitMQ does, fails on demand, and tells what became of each
//! message. On tokio's paused clock, an hour of retries takes no time.
//!
//! ```
//! use leveret_core::amqp::{Publication, Queue};
//! use leveret_core::backend::{Backend, Settlement, Subscribe};
//! use leveret_testkit::{Fate, MemoryBroker};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let rabbit = MemoryBroker::new();
//! rabbit.declare(Queue::quorum("orders"));
//! let id = rabbit.publish(Publication::to_queue("orders").body("one carrot"));
//!
//! // The code under test; usually a container.
//! let connection = rabbit.connect(&"amqp://localhost".parse()?).await?;
//! let channel = connection.open_channel().await?;
//! let _subscription = channel.subscribe(&Subscribe::new("orders", "shop")).await?;
//! channel.settle(Settlement::Requeue(1))?;
//! channel.settle(Settlement::Ack(2))?;
//!
//! assert_eq!(rabbit.fate(id).await, Fate::Acked);
//! assert_eq!(rabbit.deliveries(id), 2);
//! # Ok(())
//! # }
//! ```
//!
//! [`mock`] has mockall mocks of the backend traits. [`contract`] is the suite that every backend
//! must pass; it runs on RabbitMQ and on the [`MemoryBroker`] alike, so that they cannot drift.

mod broker;
pub mod contract;
mod fate;
pub mod mock;
mod model;
mod operation;
mod version;

pub use broker::{
    ChannelStatus, ConnectionStatus, ConsumerStatus, MemoryBroker, Permission, QueueStatus,
};
pub use fate::{Cause, Fate, MessageId};
pub use operation::{CallKind, ChannelId, ConnectionId, Logged, Operation};
pub use version::Version;
