//! A private RabbitMQ node.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::install::{Installation, Version};
use crate::port::Port;
use crate::sandbox::{Daemon, Sandbox};

/// A plugin that ships with RabbitMQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    /// Logins by client certificate.
    CertificateLogin,
    /// The HTTP API, at [`Node::management_url`].
    Management,
    /// Logins by token.
    OAuth2,
    /// Sharded queues.
    Sharding,
    /// The stream protocol, at [`Node::stream_address`].
    Stream,
}

impl Plugin {
    fn name(self) -> &'static str {
        match self {
            Self::CertificateLogin => "rabbitmq_auth_mechanism_ssl",
            Self::Management => "rabbitmq_management",
            Self::OAuth2 => "rabbitmq_auth_backend_oauth2",
            Self::Sharding => "rabbitmq_sharding",
            Self::Stream => "rabbitmq_stream",
        }
    }
}

/// The options of a [`Node`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NodeBuilder {
    plugins: Vec<Plugin>,
    config: Vec<String>,
    version: Option<Version>,
    has_tls: bool,
}

impl NodeBuilder {
    /// Enables a plugin. None is on by default.
    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// Adds a line to `rabbitmq.conf`, such as `channel_max = 16`.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.config.push(line.into());
        self
    }

    /// Also listens in TLS, at [`Node::tls_address`].
    #[cfg(feature = "tls")]
    pub fn tls(self, files: &crate::Certificates) -> Self {
        let options = [("cacertfile", "ca"), ("certfile", "server"), ("keyfile", "server.key")];
        options.into_iter().fold(Self { has_tls: true, ..self }, |node, (option, file)| {
            node.config(format!("ssl_options.{option} = {}", files.path(file).display()))
        })
    }

    /// Runs this version, from conda-forge. The default is the one in
    /// [`VERSION_VARIABLE`](crate::VERSION_VARIABLE), else the one on `PATH`, else 4.2.
    pub fn version(mut self, version: Version) -> Self {
        self.version = Some(version);
        self
    }

    /// Starts a node, and returns once it accepts AMQP connections.
    pub fn start(self) -> io::Result<Node> {
        Ok(self.start_cluster(1)?.remove(0))
    }

    /// Starts `size` nodes and joins them into one cluster.
    pub fn start_cluster(self, size: usize) -> io::Result<Vec<Node>> {
        let sandbox = Arc::new(Sandbox::new(Installation::find(self.version)?)?);
        let mut nodes: Vec<Node> = Vec::new();
        for index in 0..size {
            let mut node = Node::create(&sandbox, index, &self)?;
            node.start()?;
            if let Some(first) = nodes.first() {
                node.ctl(&["stop_app"])?;
                node.ctl(&["join_cluster", first.name()])?;
                node.ctl(&["start_app"])?;
            }
            nodes.push(node);
        }
        Ok(nodes)
    }
}

/// A RabbitMQ on free loopback ports, with its data in a temporary folder.
///
/// Its processes and its folder go when it is dropped, or when this process ends in any way.
#[derive(Debug)]
pub struct Node {
    // First, so that it is killed before its ports and folder are given up.
    server: Option<Daemon>,
    name: String,
    folder: PathBuf,
    amqp: Port,
    distribution: Port,
    management: Port,
    stream: Port,
    tls: Port,
    stream_tls: Port,
    sandbox: Arc<Sandbox>,
}

impl Node {
    /// Starts from the default options.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }

    /// The AMQP URL, with the `guest` login.
    pub fn url(&self) -> String {
        crate::amqp_url(self.address())
    }

    /// Where it listens for AMQP.
    pub fn address(&self) -> SocketAddr {
        self.amqp.address
    }

    /// The root of the HTTP API, if [`Plugin::Management`] is on.
    pub fn management_url(&self) -> String {
        format!("http://{}", self.management.address)
    }

    /// Where it listens for the stream protocol, if [`Plugin::Stream`] is on.
    pub fn stream_address(&self) -> SocketAddr {
        self.stream.address
    }

    /// Where it listens for AMQP in TLS, if it was given certificates.
    pub fn tls_address(&self) -> SocketAddr {
        self.tls.address
    }

    /// The same for the stream protocol.
    pub fn stream_tls_address(&self) -> SocketAddr {
        self.stream_tls.address
    }

    /// Its Erlang node name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The id of its process, unless it was stopped or killed.
    pub fn process_id(&self) -> Option<u32> {
        self.server.as_ref().map(Daemon::id)
    }

    /// Runs `rabbitmqctl` on this node, and returns what it printed.
    pub fn ctl(&self, args: &[&str]) -> io::Result<String> {
        let mut command = self.command("rabbitmqctl")?;
        // Any free port: by default, all the tools on a machine share eleven.
        command.env("RABBITMQ_CTL_DIST_PORT_MIN", "0").env("RABBITMQ_CTL_DIST_PORT_MAX", "0");
        crate::output(command.arg("--quiet").args(args))
    }

    /// Everything that it has logged, across restarts.
    pub fn log(&self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.folder.join("output"))?).into_owned())
    }

    /// Shuts it down in good order, as an operator would.
    pub fn stop(&mut self) -> io::Result<()> {
        self.end(Signal::SIGTERM)
    }

    /// Ends it at once, as a crash would.
    pub fn kill(&mut self) -> io::Result<()> {
        self.end(Signal::SIGKILL)
    }

    /// Brings it back with the same ports and data, and returns once it accepts AMQP
    /// connections. Does nothing if it is running.
    pub fn start(&mut self) -> io::Result<()> {
        if self.server.is_some() {
            return Ok(());
        }
        let log = File::options().create(true).append(true).open(self.folder.join("output"))?;
        let mut command = self.command("rabbitmq-server")?;
        command
            // With this the script becomes the server instead of forking it, so signals reach it.
            .env("RABBITMQ_ALLOW_INPUT", "true")
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-noinput")
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut server = Daemon::spawn(&mut command)?;
        crate::wait_for("RabbitMQ to start", || match server.exit_status()? {
            Some(status) => Err(io::Error::other(format!("RabbitMQ did not start ({status})"))),
            None => Ok(greet(self.address()).ok()),
        })
        .map_err(|error| {
            io::Error::other(format!("{error}:\n{}", self.log().unwrap_or_default()))
        })?;
        self.server = Some(server);
        Ok(())
    }

    /// [Stops](Self::stop) it and [starts](Self::start) it again.
    pub fn restart(&mut self) -> io::Result<()> {
        self.stop()?;
        self.start()
    }

    fn end(&mut self, signal: Signal) -> io::Result<()> {
        self.server.take().map_or(Ok(()), |mut server| server.end(signal))
    }

    fn create(sandbox: &Arc<Sandbox>, index: usize, options: &NodeBuilder) -> io::Result<Self> {
        let node = Self {
            server: None,
            name: format!("rig{index}@localhost"),
            folder: sandbox.subfolder(index.to_string())?,
            amqp: Port::reserve()?,
            distribution: Port::reserve()?,
            management: Port::reserve()?,
            stream: Port::reserve()?,
            tls: Port::reserve()?,
            stream_tls: Port::reserve()?,
            sandbox: sandbox.clone(),
        };
        let plugins: Vec<_> = options.plugins.iter().map(|plugin| plugin.name()).collect();
        fs::write(node.folder.join("plugins"), format!("[{}].\n", plugins.join(",")))?;
        fs::write(node.folder.join("rabbitmq.conf"), node.config(options))?;
        Ok(node)
    }

    fn config(&self, options: &NodeBuilder) -> String {
        let mut lines = vec![
            format!("listeners.tcp.1 = {}", self.amqp.address),
            "distribution.listener.interface = 127.0.0.1".into(),
        ];
        if options.plugins.contains(&Plugin::Management) {
            lines.push("management.tcp.ip = 127.0.0.1".into());
            lines.push(format!("management.tcp.port = {}", self.management.number()));
        }
        if options.plugins.contains(&Plugin::Stream) {
            lines.push(format!("stream.listeners.tcp.1 = {}", self.stream.address));
            lines.push("stream.advertised_host = 127.0.0.1".into());
            if options.has_tls {
                lines.push(format!("stream.listeners.ssl.1 = {}", self.stream_tls.address));
                lines.push("stream.advertised_tls_host = 127.0.0.1".into());
            }
        }
        lines.extend(options.has_tls.then(|| format!("listeners.ssl.1 = {}", self.tls.address)));
        lines.extend_from_slice(&options.config);
        lines.join("\n") + "\n"
    }

    fn command(&self, program: &str) -> io::Result<Command> {
        let mut command = self.sandbox.command(program)?;
        command
            .env("RABBITMQ_NODENAME", &self.name)
            .env("RABBITMQ_NODE_IP_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODE_PORT", self.amqp.number().to_string())
            .env("RABBITMQ_DIST_PORT", self.distribution.number().to_string())
            .env("RABBITMQ_CONFIG_FILE", self.folder.join("rabbitmq.conf"))
            .env("RABBITMQ_CONFIG_FILES", self.folder.join("conf.d"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", self.folder.join("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", self.folder.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", self.folder.join("data"))
            .env("RABBITMQ_PID_FILE", self.folder.join("pid"))
            .env("RABBITMQ_LOG_BASE", &self.folder)
            .env("RABBITMQ_LOGS", "-");
        Ok(command)
    }
}

/// Succeeds if the server answers the opening of an AMQP connection.
fn greet(address: SocketAddr) -> io::Result<()> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(b"AMQP\x00\x00\x09\x01")?;
    socket.read_exact(&mut [0])
}
