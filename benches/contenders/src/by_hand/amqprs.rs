//! The loop on amqprs.

use std::fmt;
use std::path::Path;

use amqprs::channel::{
    BasicAckArguments, BasicConsumeArguments, BasicPublishArguments, BasicQosArguments, Channel,
    ConsumerMessage,
};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::tls::TlsAdaptor;
use anyhow::{Context, Result};
use futures_util::stream::{self, Stream};
use leveret_workload::Job;
use url::Url;

use super::{Client, Note, PREFETCH};

/// A connection of amqprs's.
pub struct Amqprs(Connection);

impl Amqprs {
    /// Connects, in TLS if there is a `ca_file`.
    pub async fn dial(url: &str, ca_file: Option<&Path>) -> Result<Connection> {
        let url = Url::parse(url)?;
        let (host, port) = url.host_str().zip(url.port()).context("it needs a host and a port")?;
        let password = url.password().unwrap_or_default();
        let mut arguments = OpenConnectionArguments::new(host, port, url.username(), password);
        if ca_file.is_some() {
            arguments.tls_adaptor(TlsAdaptor::without_client_auth(ca_file, host.into())?);
        }
        Ok(Connection::open(&arguments).await?)
    }
}

impl Client for Amqprs {
    type Channel = Channel;
    type Delivery = ConsumerMessage;

    async fn connect(job: &Job) -> Result<Self> {
        Self::dial(&job.url, job.ca_file.as_deref()).await.map(Self)
    }

    async fn channel(&self, transacted: bool) -> Result<Channel> {
        let channel = self.0.open_channel(None).await?;
        channel.basic_qos(BasicQosArguments::new(0, PREFETCH, false)).await?;
        if transacted {
            channel.tx_select().await?;
        }
        Ok(channel)
    }

    async fn subscribe(
        channel: &Channel,
        queue: &str,
    ) -> Result<impl Stream<Item = ConsumerMessage> + Send + Unpin> {
        let (_, mut messages) =
            channel.basic_consume_rx(BasicConsumeArguments::new(queue, "")).await?;
        Ok(stream::poll_fn(move |cx| messages.poll_recv(cx)))
    }

    fn open(message: &ConsumerMessage) -> (u64, &[u8]) {
        let tag = message.deliver.as_ref().expect("it is whole").delivery_tag();
        (tag, message.content.as_deref().unwrap_or_default())
    }

    async fn forward(
        channel: &Channel,
        from: ConsumerMessage,
        to: &str,
        notes: &[Note<'_>],
    ) -> Result<()> {
        let mut properties = from.basic_properties.unwrap_or_default();
        if !notes.is_empty() {
            let mut headers = properties.headers().cloned().unwrap_or_default();
            for (name, text) in notes {
                headers.insert((*name).try_into()?, (*text).into());
            }
            properties.with_headers(headers);
        }
        let (body, route) = (from.content.unwrap_or_default(), BasicPublishArguments::new("", to));
        Ok(channel.basic_publish(properties, body, route).await?)
    }

    async fn ack(channel: &Channel, tag: u64, multiple: bool) -> Result<()> {
        Ok(channel.basic_ack(BasicAckArguments::new(tag, multiple)).await?)
    }

    async fn commit(channel: &Channel) -> Result<()> {
        Ok(channel.tx_commit().await?)
    }
}

impl fmt::Debug for Amqprs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Amqprs").finish_non_exhaustive()
    }
}
