//! The keys of one listener. They are a stored format: `docs/configuration.md` lists them.

use serde::{Deserialize, Deserializer, de};

use super::values::choice;
use super::{Problem, Setting, Tree, Visit};
use crate::settings::Batching;
use crate::settings::declare::{Declare, Route};
use crate::{Error, Result, Settings};

impl Setting for Settings {
    fn keys(&mut self, visit: Visit) {
        visit("preset", &mut Preset(false));
        visit("name", &mut self.name);
        visit("queues", &mut self.queues);
        visit("declare", &mut self.declare);
        visit("concurrency", &mut self.concurrency);
        visit("layout", &mut self.layout);
        visit("prefetch", &mut self.prefetch);
        visit("byte_budget", &mut self.byte_budget);
        visit("max_body", &mut self.max_body);
        visit("consume", &mut self.consume);
        visit("batch", &mut self.batch);
        visit("ack_mode", &mut self.ack_mode);
        visit("ack_batch", &mut self.ack_batch);
        visit("transacted", &mut self.transacted);
        visit("reply_to", &mut self.reply_to);
        visit("retry", &mut self.retry);
        visit("on_failure", &mut self.on_failure);
        visit("on_panic", &mut self.on_panic);
        visit("crash_guard", &mut self.crash_guard);
        visit("circuit_breaker", &mut self.circuit_breaker);
        visit("rate_limit", &mut self.rate_limit);
        visit("handler_timeout", &mut self.handler_timeout);
        visit("delivery_timeout", &mut self.delivery_timeout);
        visit("idle_after", &mut self.idle_after);
        visit("recovery", &mut self.recovery);
        visit("start_timeout", &mut self.start_timeout);
        visit("shutdown", &mut self.shutdown);
        visit("shutdown_timeout", &mut self.shutdown_timeout);
    }
}

/// Whether to start from Spring's defaults. It is read before all other keys, wherever it stands.
struct Preset(bool);

impl Setting for Preset {
    fn read(&mut self, tree: &Tree) -> Result<(), Problem> {
        choice(tree, &["leveret", "spring"]).map(|name| self.0 = name == "spring")
    }
}

impl Setting for Batching {
    fn keys(&mut self, visit: Visit) {
        visit("size", &mut self.size);
        visit("wait", &mut self.wait);
    }
}

impl Setting for Declare {
    fn keys(&mut self, visit: Visit) {
        visit("type", &mut self.kind);
        visit("arguments", &mut self.arguments);
        visit("bindings", &mut self.bindings);
    }
}

impl Setting for Route {
    fn keys(&mut self, visit: Visit) {
        visit("exchange", &mut self.exchange);
        visit("routing_key", &mut self.routing_key);
    }
}

impl Settings {
    /// Changes one key as a config file would, for flags and the like. `preset` must come first.
    ///
    /// ```
    /// let mut settings = leveret_core::Settings::default();
    /// settings.set("concurrency", "1-64")?;
    /// settings.set("retry.delays", "10s, 5m")?;
    /// # Ok::<(), leveret_core::Error>(())
    /// ```
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let nest = |tree, key: &str| Tree::from_iter([(key, tree)]);
        let tree = key.rsplit('.').fold(value.into(), nest);
        let bare =
            || Self { name: self.name.clone(), queues: self.queues.clone(), ..Self::default() };
        if key == "preset" && *self != bare() {
            let problem =
                "it would replace keys that are already set; give it first, or in the config file";
            return Err(Error::setting("preset", problem));
        }
        let mut changed = self.clone();
        changed.use_preset([&tree]);
        changed.read(&tree).map_err(Problem::in_listener)?;
        *self = changed;
        Ok(())
    }

    /// Applies the preset that the last of `layers` names. Reading them reports a bad one.
    pub(super) fn use_preset<'a>(&mut self, layers: impl IntoIterator<Item = &'a Tree>) {
        let mut preset = Preset(false);
        let named = layers.into_iter().filter_map(|layer| layer.get("preset")).last();
        if named.is_some_and(|name| preset.read(name).is_ok()) && preset.0 {
            self.use_spring_defaults();
        }
    }
}

/// Reads the keys of one listener, from any self-describing format.
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut settings, tree) = (Self::default(), Tree::deserialize(deserializer)?);
        settings.use_preset([&tree]);
        settings.read(&tree).map_err(|problem| de::Error::custom(problem.in_listener()))?;
        Ok(settings)
    }
}
