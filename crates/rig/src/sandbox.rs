//! A folder and a set of processes that cannot outlive their owner.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::install::Installation;
use crate::port::Port;

/// Runs a shell script once it is dropped, or once this process ends by any means, SIGKILL
/// included: either closes the pipe that the shell waits on.
#[derive(Debug)]
struct Cleanup(Child);

impl Cleanup {
    fn arm(script: &str, argument: impl AsRef<OsStr>) -> io::Result<Self> {
        Command::new("sh")
            .args(["-c", &format!("read -r disarmed || {{ {script}; }}"), "cleanup"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0) // Out of the reach of Ctrl-C.
            .spawn()
            .map(Self)
    }

    fn disarm(&mut self) {
        if let Some(mut pipe) = self.0.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        let _ = self.0.wait(); // Closes the pipe first.
    }
}

/// A server process, killed on drop or with its owner.
#[derive(Debug)]
pub(crate) struct Daemon {
    child: Child,
    cleanup: Cleanup,
}

impl Daemon {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        let child = command.stdin(Stdio::null()).process_group(0).spawn().map_err(|error| {
            io::Error::other(format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let cleanup = Cleanup::arm(r#"kill -s KILL -- "-$1""#, child.id().to_string())?;
        Ok(Self { child, cleanup })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        if status.is_some() {
            self.cleanup.disarm(); // Its id may now go to a stranger.
        }
        Ok(status)
    }

    /// Sends `signal` and waits for the process to end.
    pub(crate) fn end(&mut self, signal: Signal) -> io::Result<()> {
        if self.exit_status()?.is_none() {
            killpg(Pid::from_raw(self.id().cast_signed()), signal)?;
        }
        crate::wait_for("a process to end", || self.exit_status()).map(drop)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.end(Signal::SIGKILL);
    }
}

/// What the nodes of a cluster share: a folder, an Erlang cookie and a port mapper.
#[derive(Debug)]
pub(crate) struct Sandbox {
    installation: Installation,
    folder: PathBuf,
    epmd: Option<Daemon>,
    epmd_port: Port,
    _removal: Cleanup,
}

impl Sandbox {
    pub(crate) fn new(installation: Installation) -> io::Result<Self> {
        let folder = env::temp_dir().join(format!("leveret-rig-{:016x}", fastrand::u64(..)));
        DirBuilder::new().mode(0o700).create(&folder)?;
        // If the owner died, its nodes are being killed at the same moment and may still write.
        let removal =
            Cleanup::arm(r#"rm -rf -- "$1"; [ -e "$1" ] && sleep 1 && rm -rf -- "$1""#, &folder)?;
        let epmd_port = Port::reserve()?;
        let mut sandbox = Self { installation, folder, epmd: None, epmd_port, _removal: removal };
        sandbox.epmd = Some(Daemon::spawn(
            sandbox.command("epmd")?.stdout(Stdio::null()).stderr(Stdio::null()),
        )?);
        crate::wait_for("epmd", || Ok(TcpStream::connect(sandbox.epmd_port.address).ok()))?;
        Ok(sandbox)
    }

    /// Makes a folder that goes with the sandbox.
    pub(crate) fn subfolder(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let folder = self.folder.join(name);
        fs::create_dir(&folder)?;
        Ok(folder)
    }

    /// Prepares to run a program that sees nothing of any other RabbitMQ on this machine.
    pub(crate) fn command(&self, program: &str) -> io::Result<Command> {
        let mut command = self.installation.command(program)?;
        crate::remove_variables(&mut command, &["RABBITMQ_"]);
        command
            .current_dir(&self.folder)
            .env("HOME", &self.folder) // Erlang keeps its cookie there.
            .env("RABBITMQ_CONF_ENV_FILE", self.folder.join("none"))
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd_port.number().to_string())
            // An epmd that Erlang started would detach itself and outlive us.
            .env("ERL_AFLAGS", "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}");
        Ok(command)
    }
}
