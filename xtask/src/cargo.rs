//! Runs cargo at the root of the workspace.

use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// Prepares a cargo command from arguments separated by spaces.
pub(crate) fn command(args: &str) -> Command {
    let mut command = leveret_rig::cargo();
    command.args(args.split(' ')).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let status = command.status().context("cannot run cargo")?;
    check(command, status)
}

/// Runs the command and returns what it printed.
pub(crate) fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    check(command, output.status)?;
    Ok(String::from_utf8(output.stdout)?)
}

fn check(command: &Command, status: ExitStatus) -> Result<()> {
    let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
    ensure!(status.success(), "`cargo {}` failed", args.join(" "));
    Ok(())
}

/// The workspace's own packages, as cargo describes them.
pub(crate) fn metadata() -> Result<serde_json::Value> {
    Ok(serde_json::from_str(&read(&mut command("metadata --no-deps --format-version 1"))?)?)
}
