//! A RabbitMQ listener container for tokio. You write an async function; leveret feeds it, scales
//! it with the load, settles each message and recovers from faults.
//!
//! ```no_run
//! use leveret::{Broker, Container, Json};
//!
//! # async fn run() -> leveret::Result<()> {
//! let broker = Broker::new("amqp://localhost")?;
//! let container = Container::builder(&broker)
//!     .queue("orders")
//!     .concurrency(1..=64)
//!     .start(|Json(order): Json<u64>| async move { println!("shipping order {order}") })
//!     .await?;
//! container.run_until(leveret::shutdown_signal()).await
//! # }
//! ```
//!
//! [`ContainerBuilder`] has every setting, [`handler`] what a handler can take and return, and
//! [`Container`] what can be done while it runs.
//!
//! # Features
//!
//! | Feature | Gives |
//! |---|---|
//! | `lapin` (default), `amqprs` | The AMQP [`Client`]. With both, amqprs unless you choose. |
//! | `tls` (default) | `amqps://`, with rustls. |
//! | `stream` | The native protocol for [`stream`]s. |
//! | `testkit` | `testkit`: the in-memory broker, and mocks. |
//! | `config` | `Config`: settings from TOML, YAML and the environment. |
//! | `compression` | `transform::Decompress`: gzip, deflate and zip bodies. |
//! | `metrics` | Metrics, through the `metrics` facade. |
//! | `opentelemetry` | W3C trace context, through `tracing-opentelemetry`. |
//! | `tower` | `handler::service`: a tower `Service` as a handler. |

mod broker;
#[cfg(feature = "config")]
mod config;
mod signal;
pub mod stream;

pub use broker::{Broker, BrokerBuilder, Client};
pub use leveret_core::*;
// By name, so that without the feature the compiler says which it is.
#[cfg(feature = "config")]
pub use leveret_core::{Config, ConnectionSettings};
#[cfg(feature = "testkit")]
pub use leveret_testkit as testkit;
pub use signal::shutdown_signal;
