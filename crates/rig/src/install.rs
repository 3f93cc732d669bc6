//! Finds RabbitMQ, or installs it from conda-forge.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::{env, io, path};

/// The environment variable that sets the [`Version`] of nodes that ask for none.
pub const VERSION_VARIABLE: &str = "LEVERET_RABBITMQ";

/// A release series of RabbitMQ that can be installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// `3.10`, the oldest that leveret supports.
    V3_10,
    /// `4.2`.
    V4_2,
}

impl Version {
    fn release(self) -> &'static str {
        match self {
            Self::V3_10 => "3.10.8",
            Self::V4_2 => "4.2.5",
        }
    }
}

impl FromStr for Version {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text {
            "3.10" => Ok(Self::V3_10),
            "4.2" => Ok(Self::V4_2),
            _ => Err(io::Error::other(format!("cannot install RabbitMQ {text}; use 3.10 or 4.2"))),
        }
    }
}

/// Where RabbitMQ's programs are.
#[derive(Debug)]
pub(crate) struct Installation {
    /// Holds `rabbitmq-server`, and may hold the Erlang that goes with it.
    bin: PathBuf,
}

impl Installation {
    /// Installs the version asked for. If none is, prefers whatever is on `PATH`.
    pub(crate) fn find(version: Option<Version>) -> io::Result<Self> {
        let version = match version {
            Some(version) => Some(version),
            None => env::var(VERSION_VARIABLE).ok().map(|text| text.parse()).transpose()?,
        };
        let bin = match (version, find_program("rabbitmq-server")) {
            (None, Some(server)) => server.with_file_name(""),
            _ => install(version.unwrap_or(Version::V4_2))?,
        };
        Ok(Self { bin })
    }

    /// Prepares to run one of RabbitMQ's or Erlang's programs.
    pub(crate) fn command(&self, program: &str) -> io::Result<Command> {
        // Packages put wrappers on `PATH` that switch to a system user or to a shared folder.
        // The real scripts go first.
        let scripts = ["../lib/rabbitmq/sbin", "../lib/rabbitmq/bin", "."];
        let folders = scripts.map(|folder| self.bin.join(folder)).into_iter().chain(search_path());
        let mut command = Command::new(program);
        command.env("PATH", env::join_paths(folders).map_err(io::Error::other)?);
        Ok(command)
    }
}

/// Looks for a program on `PATH`.
pub fn find_program(name: &str) -> Option<PathBuf> {
    search_path().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

/// Returns the `bin` folder of `version`, under `target/`.
fn install(version: Version) -> io::Result<PathBuf> {
    let release = version.release();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("in a workspace");
    let folder = path::absolute(root.join("target/rabbitmq"))?;
    let prefix = folder.join(release);
    let complete = prefix.join(".complete");

    fs::create_dir_all(&folder)?;
    let lock = File::create(folder.join(".lock"))?;
    lock.lock()?;
    if !complete.exists() {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(find_program);
        let conda = conda.ok_or_else(|| {
            io::Error::other(format!(
                "RabbitMQ is needed: install micromamba, mamba or conda, which will fetch \
                 {release}, or put rabbitmq-server on PATH and ask for no particular version"
            ))
        })?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?; // Left by an interrupted installation.
        }
        eprintln!("installing RabbitMQ {release} in {}", prefix.display());
        crate::output(
            Command::new(conda)
                .args(["create", "--yes", "--override-channels", "--channel", "conda-forge"])
                .arg("--prefix")
                .arg(&prefix)
                .arg(format!("rabbitmq-server={release}")),
        )?;
        File::create(complete)?;
    }
    Ok(prefix.join("bin"))
}
