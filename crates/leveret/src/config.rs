//! From the `[connection]` section of a config file to a broker.

use leveret_core::{ConnectionSettings, Error, Result};

use crate::{Broker, BrokerBuilder};

impl Broker {
    /// Begins to configure the broker that a [`Config`](crate::Config) describes.
    ///
    /// ```no_run
    /// # use leveret::{Broker, Config, Container, Message};
    /// # async fn run() -> leveret::Result<()> {
    /// let config = Config::load("leveret.toml")?;
    /// let broker = Broker::configured(&config.connection)?.build()?;
    /// let container = Container::configured(&broker, config.listener("orders")?)
    ///     .start(|message: Message| async move { println!("{message:?}") })
    ///     .await?;
    /// # container.stop().await
    /// # }
    /// ```
    pub fn configured(settings: &ConnectionSettings) -> Result<BrokerBuilder> {
        let Some((first, others)) = settings.urls.split_first() else {
            return Err(missing("connection.url", "give one such as amqp://localhost"));
        };
        let mut builder = others.iter().fold(Self::builder(first), BrokerBuilder::failover);
        builder = match (&settings.username, &settings.password) {
            (Some(username), Some(password)) => builder.login(username, password),
            (Some(_), None) => return Err(missing("connection.password", "`username` needs it")),
            (None, Some(_)) => return Err(missing("connection.username", "`password` needs it")),
            (None, None) => builder,
        };
        builder = match (&settings.cert_file, &settings.key_file) {
            (Some(chain), key) => builder.client_certificate(chain, key.as_ref().unwrap_or(chain)),
            (None, None) => builder,
            (None, _) => return Err(missing("connection.tls.cert_file", "`key_file` needs it")),
        };
        if settings.login_by_certificate {
            builder = builder.login_by_certificate();
        }
        if let Some(client) = &settings.backend {
            builder = builder.backend(client.parse()?);
        }
        builder = settings.vhost.iter().fold(builder, BrokerBuilder::vhost);
        builder = settings.ca_file.iter().fold(builder, BrokerBuilder::ca_file);
        Ok(settings.connect_timeout.into_iter().fold(builder, BrokerBuilder::connect_timeout))
    }
}

fn missing(name: &'static str, remedy: &str) -> Error {
    Error::setting(name, format!("it is missing; {remedy}"))
}
