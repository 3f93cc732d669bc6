//! The settings that are code or objects, and so cannot come from a file.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::runtime::Handle;

use super::ContainerBuilder;
use crate::amqp::Value;
use crate::backend::{BackendError, Settlement};
use crate::handler::{Middleware, TransactionManager, Transactional};
use crate::scaler::Scaler;
use crate::transform::{PostProcessor, Splitter};
use crate::{Failure, Message, Outcome};

impl ContainerBuilder {
    /// Replaces the [`AdaptiveScaler`](crate::scaler::AdaptiveScaler).
    pub fn scaler(mut self, scaler: impl Scaler) -> Self {
        self.parts.scaler = Some(Box::new(scaler));
        self
    }

    /// Shares a value with the handler, which takes it as [`State<T>`](crate::State). There can
    /// be one of each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.parts.states.push(Arc::new(value));
        self
    }

    /// Handles messages with the same key one at a time and in order, retries included, and
    /// different keys in parallel. The container looks as far ahead as its prefetch.
    pub fn order_by<K: Hash>(
        mut self,
        key: impl Fn(&Message) -> K + Send + Sync + 'static,
    ) -> Self {
        let hasher = RandomState::new();
        self.parts.key = Some(Arc::new(move |message| {
            // Messages whose key cannot be had share one.
            catch_unwind(AssertUnwindSafe(|| hasher.hash_one(key(message)))).unwrap_or(0)
        }));
        self
    }

    /// [Orders by](Self::order_by) a header. Messages without it share one key.
    pub fn order_by_header(self, name: impl Into<String>) -> Self {
        let name = name.into();
        // Producers differ in how they type the same value.
        self.order_by(move |message| match message.header(&name)? {
            Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
            other => {
                Some(other.as_i64().map_or_else(|| format!("{other:?}"), |n| n.to_string()).into())
            }
        })
    }

    /// [Orders by](Self::order_by) the routing key.
    pub fn order_by_routing_key(self) -> Self {
        self.order_by(|message| message.routing_key().to_owned())
    }

    /// Adds a step that may change or discard each message. Steps run in the order added.
    pub fn post_process(mut self, step: impl PostProcessor) -> Self {
        self.parts.post_processors.push(Box::new(step));
        self
    }

    /// How producer batches are split. The default knows [Spring's](crate::transform::SpringBatches).
    pub fn splitter(mut self, splitter: impl Splitter) -> Self {
        self.parts.splitter = Some(Box::new(splitter));
        self
    }

    /// Wraps each attempt. The first added is the outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.parts.middleware.push(Box::new(middleware));
        self
    }

    /// Runs each attempt in a transaction, which the handler takes as
    /// [`Transaction<T>`](crate::Transaction).
    pub fn transaction_manager<M: TransactionManager>(mut self, manager: M) -> Self {
        let layer = Box::new(Transactional(manager));
        self.parts.transactions = Some((TypeId::of::<M::Transaction>(), layer));
        self
    }

    /// Sees every failure first, with its message, and says what should become of that. An
    /// [`Outcome::Failed`] goes on to the retry and failure policies.
    pub fn on_error(
        mut self,
        classify: impl Fn(&Message, Failure) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        self.parts.on_error = Some(Box::new(classify));
        self
    }

    /// Hears of each ack, nack and reject as it is sent, or of why it could not be. It runs with
    /// the channel's ledger locked, so it must be quick and must not settle anything.
    pub fn on_settle(
        mut self,
        observe: impl Fn(Settlement, Result<(), &BackendError>) + Send + Sync + 'static,
    ) -> Self {
        self.parts.consumer.on_settle = Some(Box::new(move |settlement, result| {
            catch_unwind(AssertUnwindSafe(|| observe(settlement, result))).ok();
        }));
        self
    }

    /// Makes the consumer tag from the queue's name. If the channel already has that tag, as it
    /// may while the prefetch is resized, a number is appended.
    pub fn consumer_tag(mut self, tag: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        self.parts.consumer.tag = Some(Box::new(tag));
        self
    }

    /// Runs the container and its handlers on this runtime, not on the one that starts it.
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.parts.runtime = Some(runtime);
        self
    }
}
