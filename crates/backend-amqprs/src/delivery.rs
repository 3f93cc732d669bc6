//! A delivered message, in amqprs's types.

use std::sync::Arc;

use amqprs::{BasicProperties, Deliver, FieldValue};
use leveret_core::amqp::{Properties, Table, Value};
use leveret_core::backend::Delivery;
use leveret_core::backend::transport::DEFECT;

use crate::body::Body;
use crate::convert;

pub(crate) struct AmqprsDelivery {
    pub(crate) method: Deliver,
    pub(crate) properties: BasicProperties,
    pub(crate) body: Body,
    pub(crate) queue: Arc<str>,
}

impl AmqprsDelivery {
    fn field(&self, name: &str) -> Option<&FieldValue> {
        self.properties.headers()?.get(&name.try_into().ok()?)
    }
}

impl Delivery for AmqprsDelivery {
    fn tag(&self) -> u64 {
        self.method.delivery_tag()
    }

    fn redelivered(&self) -> bool {
        self.method.redelivered()
    }

    fn exchange(&self) -> &str {
        self.method.exchange()
    }

    fn routing_key(&self) -> &str {
        self.method.routing_key()
    }

    fn body(&self) -> &[u8] {
        &self.body.bytes
    }

    fn properties(&self) -> Properties {
        convert::properties(&self.properties)
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.field(name).map(convert::value)
    }

    fn headers(&self) -> Table {
        self.properties.headers().map(convert::table).unwrap_or_default()
    }

    fn queue(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn defect(&self) -> Option<&str> {
        let FieldValue::S(reason) = self.field(DEFECT)? else { return None };
        Some(reason.as_ref())
    }
}
