//! From a stream's messages to leveret's, much as the broker does it for AMQP 0-9-1.

use leveret_core::amqp::{Properties, Table, Value};
use leveret_core::backend::Delivery;
use percent_encoding::percent_decode_str;

use super::item::{Item, fits};
use super::{Body, NativeMessage, Section};

const EXCHANGE: &str = "x-exchange";
const ROUTING_KEY: &str = "x-routing-key";
const DEFAULT_PRIORITY: u8 = 4;

impl Delivery for NativeMessage<'_> {
    fn tag(&self) -> u64 {
        0
    }

    fn redelivered(&self) -> bool {
        false
    }

    fn exchange(&self) -> &str {
        self.route(EXCHANGE)
    }

    fn routing_key(&self) -> &str {
        self.route(ROUTING_KEY)
    }

    fn body(&self) -> &[u8] {
        self.content()
    }

    fn properties(&self) -> Properties {
        self.all_properties().0
    }

    #[inline]
    fn header(&self, name: &str) -> Option<Value> {
        // The core asks each message for a header or two, and many have nothing but a body.
        if self.sections[..Section::Data as usize] == [0; Section::Data as usize] {
            return None;
        }
        let annotation = || {
            let found = self.section(Section::Annotations).get(name);
            found.filter(|value| is_header(name, *value))
        };
        match self.section(Section::ApplicationProperties).get(name).or_else(annotation) {
            Some(found) => Some(found.value()),
            None if name.starts_with("x-stream-") => self.all_properties().1.remove(name),
            None => None,
        }
    }

    fn headers(&self) -> Table {
        let named = |section| {
            self.section(section).pairs().filter_map(|(name, value)| Some((name.str()?, value)))
        };
        let annotations = named(Section::Annotations).filter(|(name, v)| is_header(name, *v));
        let all = annotations.chain(named(Section::ApplicationProperties));
        let mut headers = self.all_properties().1;
        headers
            .extend(all.filter(|(name, _)| fits(name)).map(|(name, v)| (name.into(), v.value())));
        headers
    }

    fn defect(&self) -> Option<&str> {
        match self.body {
            _ if self.is_inconvertible => Some("the stream message converter panicked"),
            Body::Defective(defect) => Some(defect.text()),
            _ => None,
        }
    }
}

impl NativeMessage<'_> {
    /// Only a message that came through an exchange has a route.
    fn route(&self, name: &str) -> &str {
        self.section(Section::Annotations).get(name).and_then(Item::str).unwrap_or_default()
    }

    /// The first fields of a section that is a list.
    fn fields<const N: usize>(&self, section: Section) -> [Item<'_>; N] {
        let mut fields = self.section(section).elements();
        std::array::from_fn(|_| fields.next().unwrap_or(Item::NULL))
    }

    /// The properties, and as `x-stream-` headers those that have no counterpart or do not fit.
    fn all_properties(&self) -> (Properties, Table) {
        let [_durable, priority, ttl] = self.fields(Section::Header);
        let [id, user, to, subject, reply_to, correlation, mime, encoding, _expiry, created, group] =
            self.fields(Section::Properties);
        let basic = |name| self.section(Section::Annotations).get(name).and_then(Item::text);
        let mut rest = Table::new();
        let mut place = |name: &str, text: Option<String>, has_counterpart: bool| match text? {
            text if has_counterpart && fits(&text) => Some(text),
            text => rest.insert(format!("x-stream-{name}"), text.into()).and(None),
        };
        place("subject", subject.text(), false);
        place("to", to.text(), false);
        let app_id = place("app-id", basic("x-basic-app-id"), true);
        let priority = priority.unsigned().and_then(|priority| priority.try_into().ok());
        let properties = Properties {
            // All that a stream holds is on disk.
            persistent: true,
            priority: priority.filter(|priority| *priority != DEFAULT_PRIORITY),
            expiration: ttl.unsigned().map(|ttl| ttl.to_string()),
            kind: place("type", basic("x-basic-type"), true),
            app_id: app_id.or(place("group-id", group.text(), true)),
            message_id: place("message-id", id.text(), true),
            correlation_id: place("correlation-id", correlation.text(), true),
            content_type: place("content-type", mime.text(), true),
            content_encoding: place("content-encoding", encoding.text(), true),
            reply_to: place("reply-to", reply_to.text().map(queue), true),
            user_id: place("user-id", user.text(), true),
            timestamp: if let Value::Timestamp(time) = created.value() { Some(time) } else { None },
            ..Properties::default()
        };
        (properties, rest)
    }
}

/// The broker keeps the `x-` headers of an AMQP 0-9-1 message as annotations.
fn is_header(annotation: &str, value: Item<'_>) -> bool {
    value.is_simple()
        && annotation.starts_with("x-")
        && !annotation.starts_with("x-basic-")
        && ![EXCHANGE, ROUTING_KEY].contains(&annotation)
}

/// The broker writes an AMQP 0-9-1 reply queue as an AMQP 1.0 address.
fn queue(address: String) -> String {
    match address.strip_prefix("/queues/") {
        Some(name) => percent_decode_str(name).decode_utf8_lossy().into(),
        None => address,
    }
}
