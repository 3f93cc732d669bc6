//! `leveret run`: a command for each message.

mod child;
mod environment;
mod serve;
mod status;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use child::Program;
use clap::Args;
use futures_util::future::select_all;
use leveret::{Cancellation, Config, Container, Error, Message, Registration, Registry, Settings};

use crate::INTERRUPTED;
use crate::source::Source;
use crate::terminal::Terminal;

#[derive(Args)]
#[command(after_help = "\
The command gets the body on its standard input, and the rest in variables such as LEVERET_QUEUE,
LEVERET_ROUTING_KEY, LEVERET_ATTEMPT and LEVERET_HEADER_<NAME>. Exit status 0 acks the message,
65 parks it at once, and anything else is a failed attempt.

Example: leveret run --queue orders --concurrency 1-16 -- python3 ship.py")]
pub(crate) struct Run {
    /// A queue to consume, in place of the listeners of the config file. May be repeated
    #[arg(short, long = "queue", value_name = "QUEUE")]
    queues: Vec<String>,
    /// Run only this listener of the config file. May be repeated
    #[arg(short, long = "listener", value_name = "NAME", conflicts_with = "queues")]
    listeners: Vec<String>,
    /// How many commands may run at once: 8, or 1-64 to scale with the load [default: 1]
    #[arg(long, value_name = "N")]
    concurrency: Option<String>,
    /// Any key of a listener, such as retry.attempts=5. May be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Serve /health, /live and /metrics on this address, such as 127.0.0.1:9090
    #[arg(long, value_name = "ADDRESS")]
    http: Option<SocketAddr>,
    /// The program and its arguments. No shell is involved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(crate) async fn execute(self, source: &Source, terminal: &Terminal) -> Result<ExitCode> {
        let (config, broker) = source.load()?;
        let mut registry = Registry::new();
        let listeners = self.listeners(config)?;
        let count = listeners.len();
        for (name, settings) in listeners {
            let program = Arc::new(Program::new(&self.command, &name, terminal.clone())?);
            let broker = broker.clone();
            registry.add(Registration::new(name, move || {
                let program = program.clone();
                Container::configured(&broker, settings.clone()).start(
                    move |message: Message, stop: Cancellation| {
                        let program = program.clone();
                        async move { program.run(&message, &stop).await }
                    },
                )
            }))?;
        }
        if let Some(address) = self.http {
            serve::start(address, registry.clone(), count).await?;
        }
        let _status = status::show(registry.clone(), terminal);

        let running = async {
            registry.start().await?;
            let stopped =
                |(_, container): (_, Container)| Box::pin(async move { container.stopped().await });
            select_all(registry.containers().map(stopped)).await.0
        };
        let ran = tokio::select! {
            biased;
            () = stop_signal() => None,
            ran = running => Some(ran),
        };
        let stopping = async {
            if ran.is_none() {
                tracing::info!("stopping once the running commands end; signal again to kill them");
            }
            registry.stop().await
        };
        let stopped = tokio::select! {
            // It listens for the second signal before it invites one.
            biased;
            () = leveret::shutdown_signal() => return Ok(INTERRUPTED.into()),
            stopped = stopping => stopped,
        };
        match ran.unwrap_or(Ok(())).and(stopped) {
            Err(late @ Error::StopTimedOut { .. }) => tracing::warn!("{late}"),
            ended => ended?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The chosen listeners, with the flags laid over them.
    fn listeners(&self, config: Config) -> Result<BTreeMap<String, Settings>> {
        let named = |name: &String| Ok((name.clone(), config.listener(name)?));
        let mut listeners = match (self.queues.first(), &self.listeners[..]) {
            (Some(first), _) => {
                BTreeMap::from([(first.clone(), config.defaults.with_queues(&self.queues))])
            }
            (None, []) => config.listeners,
            (None, names) => names.iter().map(named).collect::<Result<_>>()?,
        };
        ensure!(
            !listeners.is_empty(),
            "there is nothing to consume; give --queue, or --config a file with a [listeners.NAME] section"
        );
        let mut keys = Vec::from_iter(self.concurrency.as_deref().map(|it| ("concurrency", it)));
        for pair in &self.keys {
            let (key, value) = pair.split_once('=').context("--set takes KEY=VALUE")?;
            keys.push((key.trim(), value));
        }
        keys.sort_by_key(|(key, _)| *key != "preset");
        for settings in listeners.values_mut() {
            keys.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        }
        Ok(listeners)
    }
}

/// A closed terminal counts too: the commands are out of its reach, and would be left behind.
async fn stop_signal() {
    #[cfg(unix)]
    if std::io::IsTerminal::is_terminal(&std::io::stderr())
        && let Ok(mut hangup) =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())
    {
        return tokio::select! {
            () = leveret::shutdown_signal() => {}
            _ = hangup.recv() => {}
        };
    }
    leveret::shutdown_signal().await;
}
