//! Handing a message to the user's converter.

use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_core::amqp::Publication;
use leveret_core::backend::Delivery;
use leveret_core::stream::protocol::OwnedDelivery;

use super::{Body, Defect, NativeMessage};
use crate::Converter;

impl NativeMessage<'_> {
    /// `None` if it cannot be converted, and then it has a defect.
    pub(crate) fn convert(&mut self, converter: &Converter) -> Option<OwnedDelivery> {
        if matches!(self.body, Body::Defective(defect) if defect != Defect::NotBytes) {
            return None;
        }
        let mut message = Publication::to_exchange(self.exchange(), self.routing_key());
        (message.properties, message.headers) = (self.properties(), self.headers());
        message.body = self.body().to_vec().into();
        let converted = catch_unwind(AssertUnwindSafe(|| converter(self, &mut message)));
        self.is_inconvertible = converted.is_err();
        converted.ok().map(|()| message.into())
    }
}
