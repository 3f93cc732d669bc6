//! What the examples share: the broker's address, and an order handler for the tests to try.

use leveret::{Broker, Container, Failure, Json, Message};
use serde::{Deserialize, Serialize};

/// The broker that `AMQP_URL` names, or the one on this machine.
pub fn broker() -> leveret::Result<Broker> {
    Broker::new(std::env::var("AMQP_URL").unwrap_or_else(|_| "amqp://localhost".into()))
}

/// The message of most examples.
#[derive(Debug, Deserialize, Serialize)]
pub struct Order {
    /// Its number.
    pub id: i64,
    /// What was ordered.
    pub item: String,
}

/// Ships carrots at once and clover on the second try. It never has lettuce, and knows nothing else.
pub async fn ship(message: Message, Json(order): Json<Order>) -> Result<(), Failure> {
    match (order.item.as_str(), message.attempt()) {
        ("carrot", _) | ("clover", 2..) => Ok(()),
        ("clover" | "lettuce", _) => Err(format!("{} is out of stock", order.item).into()),
        (item, _) => Err(Failure::permanent(format!("we do not sell {item}"))),
    }
}

/// Starts the application's listener. It takes the broker, so that a test can give it another.
pub async fn start_shipping(broker: &Broker) -> leveret::Result<Container> {
    Container::builder(broker).queue("orders").concurrency(1..=64).start(ship).await
}

/// Compiles the examples in the manual.
#[cfg(all(doctest, feature = "manual"))]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/backends.md")]
    struct Backends;
    #[doc = include_str!("../../docs/configuration.md")]
    struct Configuration;
    #[doc = include_str!("../../docs/from-spring.md")]
    struct FromSpring;
    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../../docs/reliability.md")]
    struct Reliability;
    #[doc = include_str!("../../docs/streams.md")]
    struct Streams;
}
