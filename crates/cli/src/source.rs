//! Where the settings come from: a file, the environment and flags, each over the one before.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use leveret::{Broker, Client, Config};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Source {
    /// A TOML or YAML file with the connection and the listeners
    #[arg(short, long, global = true, value_name = "FILE", env = "LEVERET_CONFIG")]
    config: Option<PathBuf>,
    /// The broker. The variable keeps the password off the command line [default: localhost]
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true)]
    url: Option<String>,
    /// The AMQP client [default: lapin]
    #[arg(long, global = true, ignore_case = true)]
    backend: Option<Backend>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Lapin,
    Amqprs,
}

impl Source {
    /// Reads and checks the settings, without connecting.
    pub(crate) fn load(&self) -> Result<(Config, Broker)> {
        let mut config = self.config.as_ref().map_or_else(Config::from_env, Config::load)?;
        let connection = &mut config.connection;
        match self.url.as_ref().filter(|url| !url.is_empty()) {
            Some(url) => connection.urls = vec![url.clone()],
            None if connection.urls.is_empty() => connection.urls.push("amqp://localhost".into()),
            None => {}
        }
        connection.backend.get_or_insert("lapin");
        let builder = Broker::configured(connection)?;
        let builder = match self.backend {
            Some(Backend::Lapin) => builder.backend(Client::Lapin),
            Some(Backend::Amqprs) => builder.backend(Client::Amqprs),
            None => builder,
        };
        Ok((config, builder.build()?))
    }
}
