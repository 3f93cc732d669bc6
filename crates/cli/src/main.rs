//! The `leveret` command. `docs/cli.md` is its manual.

mod check;
mod json;
mod parked;
mod run;
mod source;
mod terminal;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use source::Source;
use terminal::Terminal;
use tracing::Level;

/// What a shell reports for a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Runs a command for each RabbitMQ message, and inspects and replays the ones that failed.
#[derive(Parser)]
#[command(name = "leveret", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    source: Source,
    /// How much to log: error, warn, info, debug or trace [default: info for run, else warn]
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "LEVERET_LOG",
        help_heading = "Common options"
    )]
    log: Option<Level>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command for each message
    Run(run::Run),
    /// See, replay or purge the messages that failed
    #[command(subcommand)]
    Parked(parked::Command),
    /// Validate a config file, and say which of its queues are missing or mismatched
    Check(check::Check),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, source, log } = Arguments::parse();
    let usual = if matches!(command, Command::Run(_)) { Level::INFO } else { Level::WARN };
    let terminal = Terminal::install(log.unwrap_or(usual));
    let result = match command {
        Command::Run(run) => run.execute(&source, &terminal).await,
        Command::Parked(parked) => parked.execute(&source, &terminal).await,
        Command::Check(check) => check.execute(&source).await,
    };
    result.unwrap_or_else(|error| {
        // Whoever read our output, such as `head`, has had enough.
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        terminal.note(&format!("error: {}", terminal::line(&format!("{error:#}"))));
        ExitCode::FAILURE
    })
}
