//! Where the settings come from: a file, the environment and flags, each over the one before.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use leveret::{Broker, Client, Config, ConnectionSettings};
use url::Url;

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
            Some(url) => use_url(connection, url),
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

/// What `url` says must win: the settings' password is not for another broker, and a purge must
/// not strike their virtual host.
fn use_url(connection: &mut ConnectionSettings, url: &str) {
    connection.urls = vec![url.into()];
    let Ok(url) = Url::parse(url.trim()) else { return };
    if !url.username().is_empty() || url.password().is_some() {
        (connection.username, connection.password) = (None, None);
    }
    connection.vhost.take_if(|_| url.path().len() > 1);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_settings_fill_in_only_what_the_url_leaves_out() {
        for (url, kept) in [
            ("amqp://other/", (true, true)),
            ("amqp://me:pw@other", (false, true)),
            ("amqp://other/%2f", (true, false)),
        ] {
            let mut connection = ConnectionSettings::default();
            (connection.password, connection.vhost) = (Some("s3cret".into()), Some("prod".into()));
            use_url(&mut connection, url);
            assert_eq!((connection.password.is_some(), connection.vhost.is_some()), kept, "{url}");
        }
    }
}
