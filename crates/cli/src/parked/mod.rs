//! `leveret parked`: see what failed and why, and send it back or delete it.

mod print;
mod select;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Subcommand;
use indicatif::HumanCount;
use leveret::parked::Progress;
use select::{Selection, Target};
use serde_json::json;

use crate::source::Source;
use crate::terminal::{self, Terminal};
use crate::{INTERRUPTED, json};

/// How many messages `show` prints unless it is told.
const SHOWN: u64 = 10;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Count the parked messages of a queue by reason
    List(Selection),
    /// Print parked messages, oldest first: 10 unless --limit says otherwise
    Show(Selection),
    /// Send parked messages back to their queue, with fresh attempts
    Replay {
        #[command(flatten)]
        selection: Selection,
        /// At most this many messages a second
        #[arg(long, value_name = "N")]
        rate: Option<f64>,
        /// Also messages from a stream, although every reader of it gets them again
        #[arg(long)]
        append_to_stream: bool,
        /// Only count what would be replayed
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete parked messages for good
    Purge {
        #[command(flatten)]
        selection: Selection,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Only count what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub(crate) async fn execute(self, source: &Source, terminal: &Terminal) -> Result<ExitCode> {
        let (config, broker) = source.load()?;
        let target = |selection| Target::new(selection, &config, broker.clone(), terminal.clone());
        match self {
            Self::List(selection) => list(&target(selection)).await,
            Self::Show(selection) => show(&target(selection), terminal).await,
            Self::Replay { selection, rate, append_to_stream, dry_run } => {
                let target = target(selection);
                let mut parked = target.parked().dry_run(dry_run).until(leveret::shutdown_signal());
                if let Some(rate) = rate {
                    parked = parked.rate(rate);
                }
                report(
                    &target,
                    "replayed",
                    dry_run,
                    parked.append_to_stream(append_to_stream).replay().await?,
                )
            }
            Self::Purge { selection, yes, dry_run } => {
                let target = target(selection);
                let agreed = if yes || dry_run { None } else { Some(confirm(&target).await?) };
                let mut parked = target.parked().dry_run(dry_run).until(leveret::shutdown_signal());
                if let Some(count) = agreed {
                    // What was parked while the user thought it over is not part of the deal.
                    parked = parked.limit(count);
                }
                report(&target, "purged", dry_run, parked.purge().await?)
            }
        }
    }
}

async fn list(target: &Target) -> Result<ExitCode> {
    let reasons = target.parked().reasons().await?;
    match target.selection.json {
        true => json::print(&print::reasons_as_json(&reasons))?,
        false => print::reasons(&mut io::stdout(), &reasons, &target.selection.queue)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn show(target: &Target, terminal: &Terminal) -> Result<ExitCode> {
    let mut printed = Ok(());
    let parked = target.parked().limit(target.selection.limit.unwrap_or(SHOWN));
    let done = parked.for_each(|message| {
        if printed.is_ok() {
            printed = terminal.above(|| match target.selection.json {
                true => json::print(&print::message_as_json(message)),
                false => print::message(&mut io::stdout(), message),
            });
        }
    });
    let Progress { selected, total, .. } = done.await?;
    printed?;
    terminal.note(&format!("{} shown, of {} parked.", HumanCount(selected), HumanCount(total)));
    Ok(ExitCode::SUCCESS)
}

/// Asks the user, and gives the number of messages that they agreed to delete.
async fn confirm(target: &Target) -> Result<u64> {
    ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; add --yes to purge");
    let count = target.parked().dry_run(true).purge().await?.selected;
    if count > 0 {
        let queue = terminal::line(&target.selection.queue);
        write!(io::stderr(), "Delete {} of {queue} for good? [y/N] ", print::count(count))?;
        let mut answer = String::new();
        tokio::task::block_in_place(|| io::stdin().read_line(&mut answer))?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was purged");
    }
    Ok(count)
}

fn report(target: &Target, done: &str, dry_run: bool, progress: Progress) -> Result<ExitCode> {
    let Progress { total, selected, unfit, interrupted, .. } = progress;
    if target.selection.json {
        json::print(&json!({
            done: selected, "parked": total, "unfit": unfit,
            "dry_run": dry_run, "interrupted": interrupted,
        }))?;
    } else {
        let (would, stop) = (
            if dry_run { "would be " } else { "" },
            if interrupted { " before the interruption" } else { "" },
        );
        writeln!(
            io::stdout(),
            "{} of {} {would}{done}{stop}.",
            HumanCount(selected),
            print::count(total)
        )?;
    }
    ensure!(
        unfit == 0,
        "{} cannot be published whole, and stay where they are",
        print::count(unfit)
    );
    Ok(if interrupted { INTERRUPTED.into() } else { ExitCode::SUCCESS })
}
