//! The project's chores, behind `cargo xtask`.

mod cargo;
mod ci;
mod layers;
mod package;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask ci [--rabbitmq 3.10|4.2]        run every check and test, on a private RabbitMQ
       cargo xtask package                          try the crates from their packages and from git
       cargo xtask bench [SCENARIO...] [--json]     compare leveret with its peers; see --help
       cargo xtask chaos [--seed N] [--minutes M]   audit workers under faults; see --help";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    match dispatch(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(args: &[&str]) -> Result<()> {
    match args {
        ["ci"] => ci::run(None),
        ["ci", "--rabbitmq", version] => ci::run(Some(version)),
        ["package"] => package::run(),
        [tool @ ("bench" | "chaos"), args @ ..] => {
            // A smoke run measures nothing, so it need not wait for an optimised build.
            let profile = if args.contains(&"--smoke") { "dev" } else { "release" };
            let package = format!("--package leveret-{tool} --profile {profile}");
            cargo::run(&mut cargo::command(&format!("build {package}")))?; // It has other programs.
            cargo::run(cargo::command(&format!("run {package} --")).args(args))
        }
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!(USAGE),
    }
}
