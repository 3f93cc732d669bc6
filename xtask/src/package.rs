//! Tries the crates as a user gets them: packaged, and from a git URL. It reads the last commit.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use leveret_rig::{Node, Plugin};
use serde_json::Value;

use crate::cargo;

pub(crate) fn run() -> Result<()> {
    let metadata = cargo::metadata()?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (root, target) = (text(&metadata["workspace_root"]), text(&metadata["target_directory"]));
    let packages = metadata["packages"].as_array().context("no packages")?;
    let published: Vec<_> =
        packages.iter().filter(|package| package["publish"].is_null()).collect();

    // What follows builds the packages anyway.
    let names = || published.iter().flat_map(|p| ["--package".into(), text(&p["name"])]);
    cargo::run(cargo::command("package --no-verify").args(names()))?;
    // cargo takes the build of an earlier commit for current, since the version is the same.
    let builds = Path::new(&target).join("package/user");
    cargo::run(cargo::command("clean --target-dir").arg(&builds).args(names()))?;

    let folder = tempfile::tempdir()?;
    let mut patches = Vec::new();
    for package in published {
        let name = text(&package["name"]);
        let unpacked = format!("{name}-{}", text(&package["version"]));
        let archive = format!("{target}/package/{unpacked}.crate");
        let status = Command::new("tar").args(["-xmzf", &archive]).current_dir(&folder).status()?;
        ensure!(status.success(), "cannot unpack {archive}");
        patches.push(format!(
            "--config=patch.crates-io.{name}.path={:?}",
            folder.path().join(unpacked)
        ));
    }
    let version = text(&packages[0]["version"]);
    let user = User {
        folder: folder.path().into(),
        target: builds,
        program: first_program(&fs::read_to_string(format!("{root}/README.md"))?)?,
        node: Node::builder().plugin(Plugin::Management).start()?,
    };
    let command = folder.path().join(format!("leveret-cli-{version}")).display().to_string();
    user.tries(&format!("version = {version:?}"), &["--path", &command], &patches)?;
    let url = format!("file://{root}");
    user.tries(&format!("git = {url:?}"), &["--git", &url, "leveret-cli"], &[])
}

fn first_program(readme: &str) -> Result<String> {
    let block = readme.split_once("```rust,no_run\n").and_then(|(_, rest)| rest.split_once("```"));
    Ok(block.context("the README has no program")?.0.into())
}

struct User {
    folder: PathBuf,
    target: PathBuf,
    program: String,
    node: Node,
}

impl User {
    fn tries(&self, dependency: &str, command: &[&str], options: &[String]) -> Result<()> {
        let cargo = |args: &str, folder: &Path| {
            let mut cargo = cargo::command(args);
            cargo.args(options).current_dir(folder).env("CARGO_TARGET_DIR", &self.target);
            cargo
        };
        cargo::run(cargo("install --debug --force --root installed", &self.folder).args(command))?;
        let app = self.folder.join("app");
        fs::create_dir_all(app.join("src"))?;
        fs::write(app.join("src/main.rs"), &self.program)?;
        for backend in ["lapin", "amqprs"] {
            let manifest = format!(
                r#"[package]
name = "app"
edition = "2024"

[dependencies]
leveret = {{ {dependency}, default-features = false, features = ["{backend}"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
tracing-subscriber = "0.3"
"#
            );
            fs::write(app.join("Cargo.toml"), manifest)?;
            cargo::run(&mut cargo("build", &app))?;
            self.node.ctl(&["delete_queue", "orders"]).ok();
            self.ships_an_order().with_context(|| format!("{dependency}, on {backend}"))?;
            eprintln!("== the README's program works with {dependency}, on {backend}");
        }
        let installed = self.folder.join("installed/bin/leveret");
        let mut list = Command::new(installed);
        let status =
            list.args(["parked", "list", "orders"]).env("AMQP_URL", self.node.url()).status()?;
        ensure!(status.success(), "the installed command failed");
        Ok(())
    }

    fn ships_an_order(&self) -> Result<()> {
        let mut app = Command::new(self.target.join("debug/app"));
        let mut app = app.env("AMQP_URL", self.node.url()).stdout(Stdio::piped()).spawn()?;
        let shipped = self.publish_an_order().and_then(|()| {
            let lines = BufReader::new(app.stdout.take().context("no output")?).lines();
            Ok(lines.map_while(Result::ok).find(|line| line.starts_with("shipping")))
        });
        app.kill().and_then(|()| app.wait())?;
        let line = shipped?;
        ensure!(line.as_deref() == Some("shipping order 7"), "the program printed {line:?}");
        Ok(())
    }

    /// Through the management API, as soon as the program has declared its queue.
    fn publish_an_order(&self) -> Result<()> {
        const ORDER: &str =
            r#"{"properties":{},"routing_key":"orders","payload":"7","payload_encoding":"string"}"#;
        let url = self.node.management_url();
        for _ in 0..300 {
            let mut socket = TcpStream::connect(url.trim_start_matches("http://"))?;
            write!(
                socket,
                "POST /api/exchanges/%2f/amq.default/publish HTTP/1.0\r\n\
                 Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nContent-Length: {}\r\n\r\n{ORDER}",
                ORDER.len()
            )?;
            if io::read_to_string(socket)?.contains(r#""routed":true"#) {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(100));
        }
        bail!("the program did not declare its queue")
    }
}
