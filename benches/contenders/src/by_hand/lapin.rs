//! The loop on lapin.

use anyhow::Result;
use futures_util::{Stream, StreamExt};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::tcp::OwnedTLSConfig;
use lapin::types::AMQPValue;
use lapin::{Channel, Connection};
use leveret_workload::Job;

use super::{Client, Note, PREFETCH};

/// A connection of lapin's.
#[derive(Debug)]
pub struct Lapin(Connection);

impl Client for Lapin {
    type Channel = Channel;
    type Delivery = Delivery;

    async fn connect(job: &Job) -> Result<Self> {
        let cert_chain = job.ca_file.as_ref().map(std::fs::read_to_string).transpose()?;
        let (tls, runtime) =
            (OwnedTLSConfig { identity: None, cert_chain }, async_rs::Runtime::tokio_current());
        Ok(Self(Connection::connect_with_config(&job.url, Default::default(), tls, runtime).await?))
    }

    async fn channel(&self, transacted: bool) -> Result<Channel> {
        let channel = self.0.create_channel().await?;
        channel.basic_qos(PREFETCH, Default::default()).await?;
        if transacted {
            channel.tx_select().await?;
        }
        Ok(channel)
    }

    async fn subscribe(
        channel: &Channel,
        queue: &str,
    ) -> Result<impl Stream<Item = Delivery> + Send + Unpin> {
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await?;
        Ok(consumer.map(|delivery| delivery.expect("the channel stays open")))
    }

    fn open(delivery: &Delivery) -> (u64, &[u8]) {
        (delivery.delivery_tag, &delivery.data)
    }

    async fn forward(
        channel: &Channel,
        from: Delivery,
        to: &str,
        notes: &[Note<'_>],
    ) -> Result<()> {
        let mut properties = from.properties;
        if !notes.is_empty() {
            let mut headers = properties.headers().clone().unwrap_or_default();
            for (name, text) in notes {
                headers.insert((*name).into(), AMQPValue::LongString((*text).into()));
            }
            properties = properties.with_headers(headers);
        }
        channel
            .basic_publish("".into(), to.into(), Default::default(), &from.data, properties)
            .await?;
        Ok(())
    }

    async fn ack(channel: &Channel, tag: u64, multiple: bool) -> Result<()> {
        Ok(channel.basic_ack(tag, BasicAckOptions { multiple }).await?)
    }

    async fn commit(channel: &Channel) -> Result<()> {
        Ok(channel.tx_commit().await?)
    }
}
