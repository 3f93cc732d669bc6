//! A message that the user's converter has had.

use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_core::amqp::{Properties, Publication, Table, Value};
use leveret_core::backend::Delivery;

use super::{Body, Defect, NativeMessage};
use crate::Converter;

pub(crate) struct Converted {
    message: Publication,
    defect: Option<&'static str>,
}

impl Converted {
    pub(crate) fn new(native: &NativeMessage<'_>, convert: &Converter) -> Self {
        let mut message = usual(native);
        if let Body::Defective(defect) = native.body
            && defect != Defect::NotBytes
        {
            return Self { message, defect: Some(defect.text()) };
        }
        match catch_unwind(AssertUnwindSafe(|| convert(native, &mut message))) {
            Ok(()) => Self { message, defect: None },
            Err(_) => {
                let defect = Some("the stream message converter panicked");
                Self { message: usual(native), defect }
            }
        }
    }
}

fn usual(native: &NativeMessage<'_>) -> Publication {
    let mut message = Publication::to_exchange(native.exchange(), native.routing_key());
    (message.properties, message.headers) = (native.properties(), native.headers());
    message.body(native.body().to_vec())
}

impl Delivery for Converted {
    fn tag(&self) -> u64 {
        0
    }

    fn redelivered(&self) -> bool {
        false
    }

    fn exchange(&self) -> &str {
        &self.message.exchange
    }

    fn routing_key(&self) -> &str {
        &self.message.routing_key
    }

    fn body(&self) -> &[u8] {
        &self.message.body
    }

    fn properties(&self) -> Properties {
        self.message.properties.clone()
    }

    fn header(&self, name: &str) -> Option<Value> {
        self.message.headers.get(name).cloned()
    }

    fn headers(&self) -> Table {
        self.message.headers.clone()
    }

    fn defect(&self) -> Option<&str> {
        self.defect
    }
}
