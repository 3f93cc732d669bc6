//! Puts worker processes through a seeded schedule of faults on a private RabbitMQ cluster, and
//! audits from outside what became of each message.

mod audit;
mod census;
mod fault;
mod fleet;
mod ledger;
mod options;
mod run;
mod sabotage;
mod scaling;
mod traffic;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use options::Options;

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(options::Role::Worker(worker)) = &options.role {
        return worker::run(worker).map(|()| ExitCode::SUCCESS);
    }
    let audit = run::run(&options)?;
    print!("{audit}");
    Ok(if audit.passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
