//! Worker processes, each with a fault proxy to every node.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use leveret_rig::{Node, Proxy};

use crate::ledger::SharedLedger;

const HEARTBEAT: u64 = 2;
/// Both clients give up on a link that has been silent for two heartbeat timeouts.
pub(crate) const HEARTBEAT_DEADLINE: Duration = Duration::from_secs(2 * HEARTBEAT);

/// One worker's place, which a new process takes after each kill or stop.
pub(crate) struct Worker {
    process: Option<(Child, JoinHandle<()>)>,
    id: usize,
    flag: Option<&'static str>,
    ledger: SharedLedger,
    pub(crate) proxies: Vec<Proxy>,
}

impl Worker {
    /// Workers take turns at the two clients, and at the node that they try first.
    pub(crate) fn hire(
        id: usize,
        flag: Option<&'static str>,
        nodes: &[Node],
        ledger: &SharedLedger,
    ) -> Result<Self> {
        let nodes = nodes.iter().cycle().skip(id).take(nodes.len());
        let proxies = nodes.map(|node| Proxy::start(node.address())).collect::<Result<_, _>>()?;
        let mut worker = Self { process: None, id, flag, ledger: ledger.clone(), proxies };
        worker.start()?;
        Ok(worker)
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        let mut child = Command::new(env::current_exe()?)
            .arg("worker")
            .args(self.flag.into_iter().chain((self.id % 2 == 1).then_some("--amqprs")))
            .args(self.proxies.iter().map(|proxy| format!("{}?heartbeat={HEARTBEAT}", proxy.url())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let (id, ledger) = (self.id, self.ledger.clone());
        let listen = move || lines.map_while(Result::ok).for_each(|l| ledger.lock().hear(id, &l));
        self.process = Some((child, thread::spawn(listen)));
        Ok(())
    }

    /// Stops it gracefully, as a deployment would.
    pub(crate) fn stop(&mut self) -> Result<()> {
        let (mut child, listener) = self.process.take().context("it is not running")?;
        // Waiting closes its standard input.
        let status = child.wait()?;
        listener.join().ok();
        ensure!(status.success(), "worker {} did not stop cleanly: {status}", self.id);
        Ok(())
    }

    pub(crate) fn kill(&mut self) {
        if let Some((mut child, listener)) = self.process.take() {
            child.kill().and_then(|()| child.wait()).ok();
            listener.join().ok();
        }
    }

    pub(crate) fn open_connections(&self) -> usize {
        self.proxies.iter().map(Proxy::open_connections).sum()
    }

    /// Its resident memory in KiB, where the system has `/proc`.
    pub(crate) fn memory(&self) -> Option<u64> {
        let (child, _) = self.process.as_ref()?;
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}
