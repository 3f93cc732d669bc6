//! Makes queues and fills them, without the code under test.

use std::time::Duration;

use amqprs::BasicProperties;
use amqprs::channel::{
    BasicPublishArguments, Channel, QueueDeclareArguments, QueueDeleteArguments,
};
use amqprs::connection::{Connection, OpenConnectionArguments};
use anyhow::{Context, Result};
use leveret_workload::Task;
use url::Url;

use crate::scenario::{LIMIT, Queue, Tasks};

pub(crate) struct Feeder {
    channel: Channel,
    connection: Connection,
}

/// What a queue has at the moment.
pub(crate) struct Counts {
    pub(crate) ready: u64,
    pub(crate) consumers: u32,
}

/// Opens an amqprs connection and a channel on it.
pub(crate) async fn open(url: &str) -> Result<(Connection, Channel)> {
    let url = Url::parse(url)?;
    let (host, port) = url.host_str().zip(url.port()).context("the URL needs a host and a port")?;
    let password = url.password().unwrap_or_default();
    let arguments = OpenConnectionArguments::new(host, port, url.username(), password);
    let connection = Connection::open(&arguments).await?;
    let channel = connection.open_channel(None).await?;
    Ok((connection, channel))
}

impl Feeder {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let (connection, channel) = open(url).await?;
        Ok(Self { channel, connection })
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.channel.close().await?;
        Ok(self.connection.close().await?)
    }

    /// Declares the queue and brings it up to `tasks.count` messages.
    pub(crate) async fn fill(&self, name: &str, kind: Queue, tasks: Tasks) -> Result<()> {
        let mut declare = QueueDeclareArguments::durable_client_named(name);
        if kind == Queue::Quorum {
            let mut arguments = amqprs::FieldTable::new();
            arguments.insert("x-queue-type".try_into()?, "quorum".into());
            declare.arguments(arguments);
        }
        self.channel.queue_declare(declare).await?;

        for cost in tasks.costs().skip(self.counts(name).await?.ready as usize) {
            self.send(name, Task { cost, due: None }).await?;
        }
        let filled = async {
            while self.counts(name).await?.ready < tasks.count {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        tokio::time::timeout(LIMIT, filled).await.context("the queue did not fill")?
    }

    pub(crate) async fn send(&self, queue: &str, task: Task) -> Result<()> {
        let properties = BasicProperties::default().with_persistence(true).finish();
        let route = BasicPublishArguments::new("", queue);
        Ok(self.channel.basic_publish(properties, task.encode(), route).await?)
    }

    pub(crate) async fn counts(&self, queue: &str) -> Result<Counts> {
        let declare = QueueDeclareArguments::new(queue).passive(true).finish();
        let reply = self.channel.queue_declare(declare).await?;
        let (_, ready, consumers) = reply.context("the broker did not describe the queue")?;
        Ok(Counts { ready: ready.into(), consumers })
    }

    pub(crate) async fn delete(&self, queue: &str) -> Result<()> {
        self.channel.queue_delete(QueueDeleteArguments::new(queue)).await?;
        Ok(())
    }
}
