//! [mockall] mocks of the backend traits, for a test that scripts each call. Most tests are
//! shorter with the [`MemoryBroker`](crate::MemoryBroker).
//!
//! ```
//! use leveret_core::backend::{Backend, BackendError, ErrorKind};
//! use leveret_testkit::mock::{MockBackend, MockChannel, MockConnection};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut channel = MockChannel::new();
//! channel
//!     .expect_inspect_queue()
//!     .withf(|name| name == "orders")
//!     .return_once(|_| Err(BackendError::from_reply(404, "NOT_FOUND - no queue 'orders'")));
//! let mut connection = MockConnection::new();
//! connection.expect_open_channel().return_once(|| Ok(Box::new(channel)));
//! let mut backend = MockBackend::new();
//! backend.expect_connect().return_once(|_| Ok(Box::new(connection)));
//!
//! let connection = backend.connect(&"amqp://localhost".parse()?).await?;
//! let error = connection.open_channel().await?.inspect_queue("orders").await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::NotFound);
//! # Ok(())
//! # }
//! ```

use std::num::NonZeroU16;
use std::sync::Arc;
use std::task::{Context, Poll};

use leveret_core::amqp::{
    Binding, Exchange, Properties, Publication, Queue, QueueInfo, Table, Value,
};
use leveret_core::backend::{
    Backend, Channel, Connection, Delivery, End, Endpoint, Result, Settlement, Subscribe,
    Subscription, Tx, async_trait,
};
/// The version of mockall that these mocks use, for its predicates and sequences.
pub use mockall;
use mockall::mock;

mock! {
    /// A mock [`Backend`].
    #[derive(Debug)]
    pub Backend {}

    #[async_trait]
    impl Backend for Backend {
        fn name(&self) -> &'static str;
        async fn connect(&self, endpoint: &Endpoint) -> Result<Box<dyn Connection>>;
    }
}

mock! {
    /// A mock [`Connection`].
    #[derive(Debug)]
    pub Connection {}

    #[async_trait]
    impl Connection for Connection {
        async fn open_channel(&self) -> Result<Box<dyn Channel>>;
        fn channel_limit(&self) -> usize;
        fn is_open(&self) -> bool;
        async fn update_secret(&self, secret: &str) -> Result<()>;
        async fn close(&self) -> Result<()>;
    }
}

mock! {
    /// A mock [`Channel`].
    #[derive(Debug)]
    pub Channel {}

    #[async_trait]
    impl Channel for Channel {
        async fn declare_exchange(&self, exchange: &Exchange) -> Result<()>;
        async fn declare_queue(&self, queue: &Queue) -> Result<QueueInfo>;
        async fn bind(&self, binding: &Binding) -> Result<()>;
        async fn inspect_queue(&self, name: &str) -> Result<QueueInfo>;
        async fn delete_queue(&self, name: &str) -> Result<()>;
        async fn set_prefetch(&self, count: NonZeroU16, global: bool) -> Result<()>;
        async fn subscribe(&self, request: &Subscribe) -> Result<Box<dyn Subscription>>;
        async fn cancel(&self, consumer_tag: &str) -> Result<()>;
        fn settle(&self, settlement: Settlement) -> Result<()>;
        async fn publish(&self, batch: &[Publication]) -> Result<()>;
        async fn transact(&self, step: Tx) -> Result<()>;
        fn is_open(&self) -> bool;
        async fn close(&self) -> Result<()>;
    }
}

mock! {
    /// A mock [`Subscription`].
    #[derive(Debug)]
    pub Subscription {}

    impl Subscription for Subscription {
        fn poll_deliveries<'a>(
            &mut self,
            cx: &mut Context<'a>,
            out: &mut Vec<Arc<dyn Delivery>>,
        ) -> Poll<Result<(), End>>;
    }
}

mock! {
    /// A mock [`Delivery`].
    #[derive(Debug)]
    pub Delivery {}

    impl Delivery for Delivery {
        fn tag(&self) -> u64;
        fn redelivered(&self) -> bool;
        fn exchange(&self) -> &str;
        fn routing_key(&self) -> &str;
        fn body(&self) -> &[u8];
        fn properties(&self) -> Properties;
        fn header(&self, name: &str) -> Option<Value>;
        fn headers(&self) -> Table;
    }
}
