//! One run of the user's command.

use std::ffi::OsString;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use leveret::{Cancellation, Failure, Message, Outcome};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::environment;
use crate::terminal::{self, Terminal};

/// `EX_DATAERR` of sysexits.h: the input was wrong.
const PARK: i32 = 65;
/// How much of the error output goes into a reason.
const TAIL: usize = 2048;
/// Longer lines are passed on in pieces.
const LINE: u64 = 16 * 1024;
/// How long to wait for what should follow a command's end at once.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Program {
    name: OsString,
    arguments: Vec<OsString>,
    listener: String,
    terminal: Terminal,
}

impl Program {
    pub(super) fn new(command: &[OsString], listener: &str, terminal: Terminal) -> Result<Self> {
        let (name, arguments) = command.split_first().context("give a command after --")?;
        which::which(name).ok().with_context(|| {
            format!("cannot find an executable {name:?}; no shell is used, so for one write -- sh -c '...'")
        })?;
        Ok(Self {
            name: name.clone(),
            arguments: arguments.into(),
            listener: listener.into(),
            terminal,
        })
    }

    /// Dropping the future kills the command and all that it started.
    pub(super) async fn run(
        &self,
        message: &Message,
        stop: &Cancellation,
    ) -> Result<Outcome, Failure> {
        let mut child = self.spawn(message)?;
        let group = Group(child.id());
        let (input, output, errors) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut input) = input {
                // A command need not read its input.
                input.write_all(message.body()).await.ok();
            }
        };
        let mut tail = Vec::new();
        let relay = async {
            let keep = |line: &[u8]| {
                tail.extend(line);
                tail.drain(..tail.len().saturating_sub(TAIL));
            };
            tokio::join!(
                feed,
                self.relay(output, io::stdout(), |_| {}),
                self.relay(errors, io::stderr(), keep)
            );
        };
        let status = {
            let mut relay = std::pin::pin!(relay);
            tokio::select! {
                () = &mut relay => child.wait().await?,
                status = child.wait() => {
                    // What it left running would keep the pipes open.
                    drop(group);
                    timeout(LINGER, relay).await.ok();
                    status?
                }
            }
        };
        // A supervisor may signal every process at once, and Ctrl-C can catch one being born. The
        // message is not to blame for that, though we may hear of the stop a moment later.
        if was_told_to_stop(status) && timeout(LINGER, stop.cancelled()).await.is_ok() {
            return Ok(Outcome::Requeue);
        }
        verdict(status, &tail).map(|()| Outcome::Ack)
    }

    fn spawn(&self, message: &Message) -> Result<Child, Failure> {
        let mut command = Command::new(&self.name);
        command
            .args(&self.arguments)
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        if io::stdout().is_terminal() {
            command.stdout(Stdio::piped());
        }
        // In a group of its own, Ctrl-C does not reach it, and it can be killed with its children.
        #[cfg(unix)]
        command.process_group(0);
        environment::describe(command.as_std_mut(), message, &self.listener);
        command.spawn().map_err(|error| {
            let text = format!("cannot run {:?}: {error}", self.name);
            match error.kind() {
                // No message is to blame for that, so none is parked.
                ErrorKind::NotFound | ErrorKind::PermissionDenied => Failure::fatal(text),
                _ => Failure::from(text),
            }
        })
    }

    /// Passes output on line by line. It may quote the message, so a terminal gets it made safe.
    async fn relay(
        &self,
        from: Option<impl AsyncRead + Unpin>,
        mut to: impl Write + IsTerminal,
        mut see: impl FnMut(&[u8]),
    ) {
        let Some(mut from) = from.map(BufReader::new) else { return };
        let (mut line, is_terminal) = (Vec::new(), to.is_terminal());
        while let Ok(1..) = (&mut from).take(LINE).read_until(b'\n', &mut line).await {
            see(&line);
            if is_terminal {
                line = terminal::block(&String::from_utf8_lossy(&line)).into();
            }
            if !line.ends_with(b"\n") && (is_terminal || line.len() < LINE as usize) {
                line.push(b'\n');
            }
            self.terminal.above(|| to.write_all(&line).ok());
            line.clear();
        }
    }
}

/// Whether SIGINT or SIGTERM ended it, directly or as a shell reports that.
fn was_told_to_stop(status: ExitStatus) -> bool {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return matches!(signal, 2 | 15);
    }
    matches!(status.code(), Some(130 | 143))
}

fn verdict(status: ExitStatus, errors: &[u8]) -> Result<(), Failure> {
    let ending =
        status.code().map_or_else(|| status.to_string(), |code| format!("exit status {code}"));
    let reason = match String::from_utf8_lossy(errors).trim() {
        "" => ending,
        errors => format!("{ending}: {errors}"),
    };
    match status.code() {
        Some(0) => Ok(()),
        Some(PARK) => Err(Failure::permanent(reason)),
        _ => Err(reason.into()),
    }
}

/// Kills a process group when dropped.
struct Group(#[cfg_attr(not(unix), expect(dead_code))] Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(id) = self.0 {
            use nix::sys::signal::{Signal, killpg};
            killpg(nix::unistd::Pid::from_raw(id.cast_signed()), Signal::SIGKILL).ok();
        }
    }
}
