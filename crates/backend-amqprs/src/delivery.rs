//! A delivered message, in amqprs's types.

use std::sync::Arc;

use amqprs::{Deliver, FieldValue};
use leveret_core::amqp::{Properties, Table, Value};
use leveret_core::backend::Delivery;
use leveret_core::backend::transport::DEFECT;

use crate::body::Body;
use crate::convert;
use crate::properties::LazyProperties;

pub(crate) struct AmqprsDelivery {
    pub(crate) method: Deliver,
    pub(crate) properties: LazyProperties,
    pub(crate) body: Body,
    pub(crate) queue: Arc<str>,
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
        convert::properties(self.properties.get())
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.properties.header(name).map(convert::value)
    }

    fn headers(&self) -> Table {
        self.properties.get().headers().map(convert::table).unwrap_or_default()
    }

    fn queue(&self) -> Option<&str> {
        Some(&self.queue)
    }

    fn defect(&self) -> Option<&str> {
        let FieldValue::S(reason) = self.properties.header(DEFECT)? else { return None };
        Some(reason.as_ref())
    }
}
