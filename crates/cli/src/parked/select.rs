//! Which parked messages a subcommand is about.

use std::time::{Duration, SystemTime};

use clap::Args;
use indicatif::HumanCount;
use leveret::parked::{ParkedMessage, Query};
use leveret::{Broker, Config};

use crate::json;
use crate::terminal::Terminal;

#[derive(Args)]
pub(crate) struct Selection {
    /// The queue in which the messages failed
    pub(super) queue: String,
    /// Where they are parked [default: as in the config file, or QUEUE.parked]
    #[arg(long, value_name = "QUEUE")]
    parking_queue: Option<String>,
    /// Only the oldest N of those that match
    #[arg(short = 'n', long, value_name = "N")]
    pub(super) limit: Option<u64>,
    #[command(flatten)]
    filter: Filter,
    /// Read a parking queue that may have a delivery limit, which each read counts toward
    #[arg(long)]
    risk_delivery_limit: bool,
    /// Print JSON, one value on each line
    #[arg(long)]
    pub(super) json: bool,
}

/// All that are given must match.
#[derive(Args, Default, PartialEq)]
struct Filter {
    /// Only those whose reason contains this, in any case
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only those whose body contains this
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// Only those first published with this routing key
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// Only those with this message id
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// Only those with this header. May be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// Only those parked longer ago than this, such as 7d
    #[arg(long, value_name = "TIME", value_parser = ago)]
    older_than: Option<SystemTime>,
    /// Only those parked within this time, such as 30m
    #[arg(long, value_name = "TIME", value_parser = ago)]
    newer_than: Option<SystemTime>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn ago(text: &str) -> anyhow::Result<SystemTime> {
    let time: Duration = humantime::parse_duration(&text.to_lowercase())?;
    Ok(SystemTime::now().checked_sub(time).unwrap_or(SystemTime::UNIX_EPOCH))
}

impl Filter {
    fn matches(&self, parked: &ParkedMessage) -> bool {
        let (message, time) = (parked.message(), parked.parked_at());
        let has = |(name, text): &(String, String)| {
            message.header(name).is_some_and(|value| json::bare(&json::value(&value)) == *text)
        };
        self.reason
            .as_ref()
            .is_none_or(|text| parked.reason().to_lowercase().contains(&text.to_lowercase()))
            && self
                .body
                .as_ref()
                .is_none_or(|text| String::from_utf8_lossy(message.body()).contains(text))
            && self.routing_key.as_ref().is_none_or(|key| message.routing_key() == key)
            && (self.message_id.is_none() || message.properties().message_id == self.message_id)
            && self.headers.iter().all(has)
            && self.older_than.is_none_or(|limit| time.is_some_and(|time| time < limit))
            && self.newer_than.is_none_or(|limit| time.is_some_and(|time| time >= limit))
    }
}

/// A selection on a broker.
pub(super) struct Target {
    pub(super) selection: Selection,
    broker: Broker,
    terminal: Terminal,
}

impl Target {
    pub(super) fn new(
        mut selection: Selection,
        config: &Config,
        broker: Broker,
        terminal: Terminal,
    ) -> Self {
        let queue = &selection.queue;
        let listener = config.listeners.values().find(|listener| listener.queues().contains(queue));
        let configured = listener.unwrap_or(&config.defaults).parking_queue(queue);
        selection.parking_queue = selection.parking_queue.or(configured);
        Self { selection, broker, terminal }
    }

    /// The messages, with a progress bar that lasts as long as the operation.
    pub(super) fn parked(&self) -> Query<'_> {
        let Selection { queue, parking_queue, limit, filter, risk_delivery_limit, .. } =
            &self.selection;
        let bar = self.terminal.live("{wide_bar:.green/dim} {percent:>3}% · {msg} · {elapsed}");
        let wanted = limit.unwrap_or(u64::MAX);
        let is_filtered = *filter != Filter::default();
        let mut parked = self
            .broker
            .parked(queue)
            .risk_delivery_limit(*risk_delivery_limit)
            .limit(wanted)
            .on_progress(move |now| {
                // Reading runs ahead of a replay, so it is the better measure only under a filter.
                let (done, all) = match is_filtered {
                    true => (now.examined, now.total),
                    false => (now.selected, now.total.min(wanted)),
                };
                bar.set_length(all);
                bar.set_position(done);
                bar.set_message(format!(
                    "{} of {}",
                    HumanCount(now.selected),
                    HumanCount(now.total)
                ));
            });
        if is_filtered {
            parked = parked.filter(|message| filter.matches(message));
        }
        match parking_queue {
            Some(name) => parked.parking_queue(name),
            None => parked,
        }
    }
}
