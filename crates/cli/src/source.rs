//! Where the settings come from: a file, the environment and flags, each over the one before.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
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
    /// The AMQP client: lapin or amqprs [default: lapin]
    #[arg(long, global = true)]
    backend: Option<Client>,
}

impl Source {
    /// Whether a URL overrides those of the settings.
    pub(crate) fn has_url(&self) -> bool {
        self.url.as_ref().is_some_and(|url| !url.is_empty())
    }

    /// Reads and checks the settings, without connecting.
    pub(crate) fn load(&self) -> Result<(Config, Broker)> {
        let mut config = self.config.as_ref().map_or_else(Config::from_env, Config::load)?;
        let connection = &mut config.connection;
        match self.url.as_ref().filter(|_| self.has_url()) {
            Some(url) => connection.urls = vec![url.clone()],
            None if connection.urls.is_empty() => connection.urls.push("amqp://localhost".into()),
            None => {}
        }
        if self.backend.is_some() || connection.backend.is_none() {
            connection.backend = Some(self.backend.unwrap_or(Client::Lapin).to_string());
        }
        let broker = Broker::configured(connection)?.build()?;
        Ok((config, broker))
    }
}
