//! Fits the settings, the code and the handler's arguments together.

use std::time::Duration;

use super::ContainerBuilder;
use crate::amqp::Declaration;
use crate::container::topology::is_temporary;
use crate::handler::Needs;
use crate::scaler::SpringScaler;
use crate::settings::require;
use crate::{AckMode, Error, Layout, Result};

impl ContainerBuilder {
    /// Fills in the settings that follow from others, and refuses those that contradict.
    pub(super) fn resolve(&mut self, needs: &Needs) -> Result<()> {
        let Self { settings, parts, refusal, .. } = self;
        refusal.take().map_or(Ok(()), Err)?;
        parts.topology.extend(settings.declarations());
        let implied = if needs.acks > 0 { AckMode::Manual } else { AckMode::Auto };
        let mode = *settings.ack_mode.get_or_insert(implied);
        if needs.batches > 0 {
            settings.batch.get_or_insert_default();
        }
        if settings.is_spring && settings.layout() == Layout::Simple {
            parts.scaler.get_or_insert_with(|| Box::new(SpringScaler::default()));
        }
        let counts_rounds = parts.scaler.as_ref().is_some_and(|s| s.receive_timeout().is_some());
        if counts_rounds {
            settings.layout.get_or_insert(Layout::Simple);
        }
        let has_state = |id| parts.states.iter().any(|state| (**state).type_id() == id);
        if let Some((_, name)) = needs.states.iter().find(|(id, _)| !has_state(*id)) {
            let problem = format!(
                "the handler takes `State<{name}>`; call `.state(value)` with exactly that type"
            );
            return Err(Error::setting("state", problem));
        }
        let managed = parts.transactions.as_ref().map(|(id, _)| *id);
        if let Some((_, name)) = needs.transactions.iter().find(|(id, _)| managed != Some(*id)) {
            let problem =
                format!("the handler takes `Transaction<{name}>`; give it a manager of those");
            return Err(Error::setting("transaction_manager", problem));
        }
        let (is_keyed, is_manual, retry) =
            (parts.key.is_some(), mode == AckMode::Manual, &settings.retry);
        let is_temporary = |name: &String| is_temporary(&parts.topology, name);
        require([
            (
                parts.scaler.as_ref().and_then(|scaler| scaler.receive_timeout())
                    != Some(Duration::ZERO),
                "scaler",
                "its receive timeout must be above 0",
            ),
            (
                needs.acks == usize::from(is_manual),
                "ack_mode",
                "manual mode needs a handler with one `Ack` argument, the others one with none",
            ),
            (
                needs.batches == usize::from(settings.batch.is_some()),
                "batch",
                "it needs a handler with one `Batch` argument",
            ),
            (
                needs.batches == 0 || !needs.single,
                "batch",
                "a handler takes `Batch<T>` or one message, not both",
            ),
            (
                needs.batches == 0 || !is_manual,
                "batch",
                "`ack_mode` manual has no batches; return a verdict for each item",
            ),
            (
                !(needs.outbox && is_manual),
                "ack_mode",
                "an `Outbox` is sent before the ack, which manual mode cannot promise",
            ),
            (
                managed.is_none() || mode == AckMode::Auto,
                "transaction_manager",
                "it commits before the ack, which needs `ack_mode` auto",
            ),
            (
                needs.transactions.len() <= 1 && !needs.transaction_per_item,
                "transaction_manager",
                "an attempt has one `Transaction`; take it once, and outside any `Batch`",
            ),
            (
                !counts_rounds || settings.layout() == Layout::Simple,
                "scaler",
                "it counts rounds, which needs `layout` simple",
            ),
            (
                !is_keyed || settings.layout() == Layout::Pooled,
                "order_by",
                "order per key needs `layout` pooled",
            ),
            (!is_keyed || retry.delays.is_empty(), "order_by", "`retry.delays` give up order"),
            (!is_keyed || !retry.stateful, "order_by", "`retry.stateful` gives up order"),
            (
                retry.delays.is_empty() || !settings.queues().iter().any(is_temporary),
                "retry.delays",
                "a temporary queue, in `declare` or named by the broker, may not outlive one",
            ),
        ])?;
        let declared = parts.topology.iter().try_for_each(Declaration::check);
        declared.map_err(|problem| Error::setting("declare", problem))?;
        settings.check()
    }
}
