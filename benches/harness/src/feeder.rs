//! Makes queues and fills them, without the code under test.

use std::time::Duration;

use amqprs::BasicProperties;
use amqprs::channel::{
    BasicPublishArguments, Channel, QueueDeclareArguments, QueueDeleteArguments,
};
use amqprs::connection::Connection;
use anyhow::{Context, Result};
use leveret_contenders::by_hand::Amqprs;
use leveret_workload::Task;

use crate::payload::{Payload, persistent};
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

impl Feeder {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let connection = Amqprs::dial(url, None).await?;
        Ok(Self { channel: connection.open_channel(None).await?, connection })
    }

    pub(crate) async fn close(self) -> Result<()> {
        self.channel.close().await?;
        Ok(self.connection.close().await?)
    }

    pub(crate) async fn declare(&self, name: &str, kind: Queue) -> Result<()> {
        let mut declare = QueueDeclareArguments::durable_client_named(name);
        if kind == Queue::Quorum {
            let mut arguments = amqprs::FieldTable::new();
            arguments.insert("x-queue-type".try_into()?, "quorum".into());
            declare.arguments(arguments);
        }
        self.channel.queue_declare(declare).await?;
        Ok(())
    }

    /// Declares the queues and brings each up to `tasks.count` messages.
    pub(crate) async fn fill(
        &self,
        names: &[String],
        kind: Queue,
        tasks: Tasks,
        payload: &Payload,
    ) -> Result<()> {
        for name in names {
            self.declare(name, kind).await?;
            // What the last run's consumer held comes back as it leaves.
            let left = self.wait(name, |counts| counts.consumers == 0).await?.ready;
            for (serial, cost) in (0..).zip(tasks.costs()).skip(left as usize) {
                self.publish(name, payload.properties(), payload.body(cost, serial)).await?;
            }
        }
        for name in names {
            self.wait_for(name, tasks.count).await?;
        }
        Ok(())
    }

    pub(crate) async fn send(&self, queue: &str, task: Task) -> Result<()> {
        self.publish(queue, persistent(), task.encode()).await
    }

    async fn publish(&self, queue: &str, properties: BasicProperties, body: Vec<u8>) -> Result<()> {
        let route = BasicPublishArguments::new("", queue);
        Ok(self.channel.basic_publish(properties, body, route).await?)
    }

    /// Waits until the queue has at least `count` messages ready.
    pub(crate) async fn wait_for(&self, queue: &str, count: u64) -> Result<()> {
        let reached = self.wait(queue, |counts| counts.ready >= count).await;
        reached.map(drop).with_context(|| format!("{queue} did not get its {count} messages"))
    }

    async fn wait(&self, queue: &str, holds: impl Fn(&Counts) -> bool) -> Result<Counts> {
        let reached = async {
            loop {
                match self.counts(queue).await? {
                    counts if holds(&counts) => return Ok(counts),
                    _ => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::time::timeout(LIMIT, reached).await?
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
