//! `leveret check`, which creates and changes nothing.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use leveret::amqp::Queue;
use leveret::backend::{Endpoint, ErrorKind};
use leveret::{Broker, Error, Settings};
use serde_json::json;

use crate::source::Source;
use crate::{json, terminal};

#[derive(Args)]
pub(crate) struct Check {
    /// Validate the settings only, without connecting
    #[arg(long)]
    offline: bool,
    /// Print one JSON object for each queue
    #[arg(long)]
    json: bool,
}

enum Finding {
    Unchecked,
    Fine { ready: u32, consumers: u32 },
    Parked(u32),
    ToBeDeclared,
    Missing,
    Mismatched(String),
    Refused(String),
}

impl Check {
    pub(crate) async fn execute(self, source: &Source) -> Result<ExitCode> {
        let (config, broker) = source.load()?;
        ensure!(
            !config.listeners.is_empty(),
            "there is no listener to check; give --config a file with a [listeners.NAME] section"
        );
        if !self.offline {
            let first: Endpoint = config.connection.urls[0].parse()?;
            let from = if source.has_url() { "--url or AMQP_URL" } else { "the settings" };
            writeln!(
                io::stderr(),
                "Checking {}:{}, with the URL from {from}.",
                first.host,
                first.port
            )?;
        }
        let mut problems = 0;
        for (listener, settings) in &config.listeners {
            for (queue, need) in queues(settings) {
                let finding = match self.offline {
                    true => Finding::Unchecked,
                    false => examine(&broker, &queue, need).await?,
                };
                problems += usize::from(finding.is_problem());
                let (state, detail) = finding.describe();
                if self.json {
                    json::print(&json!({
                        "listener": listener, "queue": queue, "state": state, "detail": detail,
                    }))?;
                } else {
                    let line = format!("{state:<11}{listener}: {queue}: {detail}");
                    writeln!(io::stdout(), "{}", terminal::line(&line))?;
                }
            }
        }
        ensure!(problems == 0, "not every queue is ready: {problems} to mend");
        Ok(ExitCode::SUCCESS)
    }
}

/// What a listener needs of a queue.
enum Need {
    Exists,
    /// It is declared if it is missing, and otherwise used as it is.
    Any,
    Matches(Queue),
}

fn queues(settings: &Settings) -> Vec<(String, Need)> {
    let mut all = Vec::new();
    for name in settings.queues() {
        let (declared, parking) = (settings.declared_queues(name), settings.parking_queue(name));
        if declared.iter().all(|queue| queue.name != *name) {
            all.push((name.clone(), Need::Exists));
        }
        for queue in declared {
            if all.iter().all(|(name, _)| *name != queue.name) {
                let is_parking = parking.as_ref() == Some(&queue.name);
                all.push((
                    queue.name.clone(),
                    if is_parking { Need::Any } else { Need::Matches(queue) },
                ));
            }
        }
    }
    all
}

async fn examine(broker: &Broker, queue: &str, need: Need) -> Result<Finding> {
    let is_parking = matches!(need, Need::Any);
    let found = match (broker.inspect_queue(queue).await, need) {
        (Ok(None), Need::Exists) => return Ok(Finding::Missing),
        // Declaring what exists only compares.
        (Ok(Some(_)), Need::Matches(expected)) => broker.declare(expected).await,
        (found, _) => found,
    };
    Ok(match found {
        Ok(Some(info)) if is_parking && info.ready > 0 => Finding::Parked(info.ready),
        Ok(Some(info)) => Finding::Fine { ready: info.ready, consumers: info.consumers },
        Ok(None) => Finding::ToBeDeclared,
        Err(Error::Mismatch { cause, .. }) => Finding::Mismatched(cause.to_string()),
        Err(error) => match error.kind() {
            Some(ErrorKind::AccessRefused | ErrorKind::Locked | ErrorKind::PreconditionFailed) => {
                Finding::Refused(error.to_string())
            }
            _ => return Err(error.into()),
        },
    })
}

impl Finding {
    fn is_problem(&self) -> bool {
        matches!(self, Self::Missing | Self::Mismatched(_) | Self::Refused(_))
    }

    fn describe(self) -> (&'static str, String) {
        match self {
            Self::Unchecked => ("unchecked", "its settings are valid".into()),
            Self::Fine { ready, consumers } => {
                ("ok", format!("{ready} ready, {consumers} consuming"))
            }
            Self::Parked(count) => ("ok", format!("{count} parked; see `leveret parked list`")),
            Self::ToBeDeclared => ("new", "it will be declared at the start".into()),
            Self::Missing => ("missing", "create it, or give the listener a `declare` key".into()),
            Self::Mismatched(answer) => ("mismatched", answer),
            Self::Refused(answer) => ("refused", answer),
        }
    }
}
