//! A private RabbitMQ and a TCP fault proxy, for tests and benchmarks on Unix.
//!
//! Every call blocks and none needs a runtime. Starting or stopping a node takes seconds, so an
//! async test whose tasks must keep running meanwhile needs the multi-thread runtime.
//!
//! ```no_run
//! use leveret_rig::{Node, Proxy};
//!
//! let mut node = Node::builder().start()?;
//! let proxy = Proxy::start(node.address())?;
//! // Connect to `proxy.url()`, then:
//! proxy.cut();
//! node.restart()?;
//! # Ok::<(), std::io::Error>(())
//! ```

#[cfg(feature = "tls")]
mod certificates;
mod install;
mod link;
mod node;
mod port;
mod proxy;
mod sandbox;

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

#[cfg(feature = "tls")]
pub use certificates::Certificates;
pub use install::{VERSION_VARIABLE, Version, find_program};
pub use node::{Node, NodeBuilder, Plugin};
pub use proxy::Proxy;

/// Long enough for a node to boot on a heavily loaded machine.
const PATIENCE: Duration = Duration::from_secs(180);

/// Prepares to run cargo from a program that cargo itself started.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Some build scripts watch these, and would rerun for each different caller.
    remove_variables(&mut command, &["CARGO_MANIFEST_", "CARGO_PKG_"]);
    command
}

fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
}

fn amqp_url(address: SocketAddr) -> String {
    format!("amqp://guest:guest@{address}/%2f")
}

/// Polls until `check` yields a value or fails.
fn wait_for<T>(what: &str, mut check: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(value) = check()? {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(10));
    }
    Err(io::Error::new(io::ErrorKind::TimedOut, format!("waited {PATIENCE:?} for {what}")))
}

/// Runs a command and returns what it printed. If it fails, the error holds that instead.
fn output(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.into_owned());
    }
    Err(io::Error::other(format!(
        "{} {:?} failed ({}):\n{stdout}{}",
        command.get_program().display(),
        command.get_args().collect::<Vec<_>>(),
        output.status,
        String::from_utf8_lossy(&output.stderr),
    )))
}
