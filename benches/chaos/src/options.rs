//! The command line.

use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::worker;

const FAULTS_A_MINUTE: f64 = 30.0;

/// Puts worker processes through faults on a private RabbitMQ cluster, and audits every message.
#[derive(Parser)]
#[command(name = "cargo xtask chaos")]
pub(crate) struct Options {
    /// Chooses the faults, their order and their victims.
    #[arg(long, default_value_t = 1)]
    pub(crate) seed: u64,
    /// How long the faults go on. Each minute has 30 faults and 150,000 messages.
    #[arg(long, default_value_t = 7.0, value_parser = minutes)]
    minutes: f64,
    /// One fault of each kind. Checks that a busy machine could fail are only reported.
    #[arg(long, conflicts_with = "minutes")]
    pub(crate) smoke: bool,
    /// Turns the workers' single acks into cumulative ones, which the audit must catch.
    #[arg(long)]
    pub(crate) sabotage: bool,
    /// The size of the cluster.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=7))]
    pub(crate) nodes: u8,
    #[command(subcommand)]
    pub(crate) role: Option<Role>,
}

#[derive(Subcommand)]
pub(crate) enum Role {
    #[command(hide = true)]
    Worker(worker::Options),
}

fn minutes(text: &str) -> Result<f64, &'static str> {
    let minutes = text.parse().ok().filter(|minutes| (0.1..=600.0).contains(minutes));
    minutes.ok_or("give a number from 0.1 to 600")
}

impl Options {
    /// The least time that the faults are spread over.
    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs_f64(if self.smoke { 5.0 } else { self.minutes * 60.0 })
    }

    /// `None` for one of each kind.
    pub(crate) fn faults(&self) -> Option<usize> {
        (!self.smoke).then(|| (self.minutes * FAULTS_A_MINUTE).ceil() as usize)
    }

    /// Messages a second.
    pub(crate) fn rate(&self) -> usize {
        if self.smoke { 500 } else { 2500 }
    }

    /// The fewest messages that must be confirmed.
    pub(crate) fn messages(&self) -> usize {
        self.rate() * self.duration().as_secs() as usize
    }

    /// How long before a fault an attempt may have ended, and its ack still be lost to the fault.
    pub(crate) fn ack_window(&self) -> Duration {
        Duration::from_secs(if self.smoke { 30 } else { 1 })
    }
}
