//! Builds the peers, and knows how to start each contender.

use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use leveret_workload::Job;

use crate::contender::{Contender, Program};

/// Why the program cannot be built on this machine, if so.
pub(crate) fn obstacle(program: Program) -> Option<&'static str> {
    (program == Program::Spring && leveret_rig::find_program("mvn").is_none())
        .then_some("Spring AMQP needs Maven and a JDK of 17 or later")
}

pub(crate) fn build(program: Program) -> Result<()> {
    let mut command = match program {
        Program::Own(_) => return Ok(()),
        Program::Spring => tool(Command::new("mvn"), "--batch-mode --quiet package", "spring"),
        Program::Shove => {
            tool(leveret_rig::cargo(), "build --release --target-dir target", "shove")
        }
    };
    eprintln!("building the {program:?} contender");
    let status = command.stdout(io::stderr()).status().context("cannot start the build")?;
    ensure!(status.success(), "the build failed; use --contenders to leave {program:?} out");
    Ok(())
}

pub(crate) fn command(contender: Contender, job: &Job) -> Result<Command> {
    let mut command;
    match contender.program() {
        Program::Own(name) => {
            command = Command::new(env::current_exe()?.with_file_name(name));
            command.arg(contender.name());
        }
        Program::Spring => {
            let home = env::var_os("JAVA_HOME").map(PathBuf::from);
            command = Command::new(home.map_or("java".into(), |home| home.join("bin/java")));
            command.arg("-jar").arg(folder("spring").join("target/peer.jar"));
        }
        Program::Shove => command = Command::new(folder("shove").join("target/release/shove-peer")),
    }
    command.arg(serde_json::to_string(job)?);
    Ok(command)
}

fn tool(mut command: Command, args: &str, peer: &str) -> Command {
    command.args(args.split(' ')).current_dir(folder(peer));
    command
}

fn folder(peer: &str) -> PathBuf {
    crate::workspace().join("benches").join(peer)
}
