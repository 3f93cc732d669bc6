//! A worker process. It tells of each attempt on its standard output before the handler returns,
//! so a kill cannot hide one, and it stops gracefully when its standard input ends.

use std::future::pending;
use std::time::Duration;
use std::{io, panic};

use anyhow::{Context, Result};
use clap::Args;
use leveret::{Broker, BrokerBuilder, Client, Container, Event, Failure, Message, Retry};
use tokio::runtime::{Builder, Handle};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::sleep;

use crate::sabotage::Sabotage;

pub(crate) const QUEUES: [&str; 2] = ["orders", "payments"];
/// The queue of the scaling figure.
pub(crate) const JOBS: &str = "jobs";
const PANIC: &str = "as planned";

#[derive(Args)]
pub(crate) struct Options {
    #[arg(required = true)]
    urls: Vec<String>,
    #[arg(long)]
    amqprs: bool,
    #[arg(long)]
    sabotage: bool,
    /// Works on jobs of 20 ms instead.
    #[arg(long)]
    jobs: bool,
}

/// How a message treats its handler.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Temper {
    Quick,
    Slow,
    FailsOnce,
    PanicsOnce,
    HangsOnce,
    /// Succeeds only after a delay that the broker holds.
    NeedsDelay,
    /// Always fails, and must end up parked.
    Doomed,
}

impl Temper {
    pub(crate) fn of(number: usize) -> Self {
        // A prime, so that each queue gets every kind.
        match number % 997 {
            100 | 300 | 500 | 700 => Self::FailsOnce,
            200 => Self::PanicsOnce,
            400 => Self::HangsOnce,
            50 | 600 => Self::NeedsDelay,
            150 => Self::Doomed,
            rest if rest.is_multiple_of(7) => Self::Slow,
            _ => Self::Quick,
        }
    }

    pub(crate) fn needs_copy(self) -> bool {
        matches!(self, Self::NeedsDelay | Self::Doomed)
    }
}

pub(crate) fn number(message: &Message) -> Result<usize> {
    Ok(str::from_utf8(message.body())?.parse()?)
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str() != Some(PANIC) {
            report(panic);
        }
    }));
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(serve(options));
    runtime.shutdown_background();
    result
}

async fn serve(options: &Options) -> Result<()> {
    let (first, others) = options.urls.split_first().context("no URL")?;
    let broker = others.iter().fold(Broker::builder(first), BrokerBuilder::failover);
    let broker = match (options.sabotage, options.amqprs) {
        (true, _) => broker.custom_backend(Sabotage(leveret_lapin::Lapin::new())),
        (false, true) => broker.backend(Client::Amqprs),
        (false, false) => broker.backend(Client::Lapin),
    };
    let builder = Container::builder(&*broker.build()?);
    let container = if options.jobs {
        builder.queue(JOBS).concurrency(4).start(work).await?
    } else {
        let ms = Duration::from_millis;
        builder
            .queues(QUEUES)
            .concurrency(16)
            .retry(Retry::attempts(2).backoff(ms(20)).delays(vec![ms(200)]))
            .handler_timeout(ms(250))
            .start(handle)
            .await?
    };
    tokio::spawn(report_losses(container.clone()));
    tokio::spawn(report_tasks());
    let dismissed = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    Ok(container.run_until(dismissed).await?)
}

async fn work(message: Message) -> Result<(), Failure> {
    sleep(Duration::from_millis(20)).await;
    println!("handled {}", number(&message)?);
    Ok(())
}

async fn handle(message: Message) -> Result<(), Failure> {
    let number = number(&message)?;
    match (Temper::of(number), message.attempt()) {
        (Temper::FailsOnce, 1) | (Temper::NeedsDelay, 1..=2) | (Temper::Doomed, _) => {
            println!("failed {number}");
            return Err("as planned".into());
        }
        (Temper::PanicsOnce, 1) => panic::panic_any(PANIC),
        (Temper::HangsOnce, 1) => pending().await,
        (Temper::Slow, _) => sleep(Duration::from_millis(5)).await,
        _ => {}
    }
    println!("handled {number}");
    Ok(())
}

async fn report_losses(container: Container) {
    let mut events = container.events();
    loop {
        match events.recv().await {
            Ok(Event::ConsumerFailed { error, .. }) => println!("lost {:?}", error.to_string()),
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => break,
        }
    }
}

async fn report_tasks() {
    loop {
        println!("tasks {}", Handle::current().metrics().num_alive_tasks());
        sleep(Duration::from_millis(100)).await;
    }
}
