//! Every check that a change must pass, the quickest first.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use leveret_rig::{Node, Plugin, VERSION_VARIABLE, find_program};

use crate::{cargo, layers};

/// The crates that speak to a broker. Only backends may depend on them.
const CLIENTS: [&str; 4] = ["amq-protocol", "amqprs", "lapin", "rabbitmq-stream-client"];

/// Some of what only a feature may bring to the library.
const OPTIONAL: [&str; 7] =
    ["clap", "config", "flate2", "metrics", "mockall", "opentelemetry", "zip"];

pub(crate) fn run(rabbitmq: Option<&str>) -> Result<()> {
    let mut node = Node::builder();
    if let Some(version) = rabbitmq {
        node = node.version(version.parse()?);
    }

    step("format", format)?;
    step("tidy", tidy)?;
    step("clippy", || clippy("--workspace --all-targets --all-features"))?;
    step("features", feature_matrix)?;
    step("docs", docs)?;
    step("tests", || {
        let node = node.plugin(Plugin::Management).plugin(Plugin::Sharding).plugin(Plugin::Stream);
        tests(&node.start()?, rabbitmq)
    })
}

fn step(name: &str, check: impl FnOnce() -> Result<()>) -> Result<()> {
    eprintln!("== {name}");
    let start = Instant::now();
    check().context(name.to_owned())?;
    eprintln!("== {name}: passed in {} s", start.elapsed().as_secs());
    Ok(())
}

fn format() -> Result<()> {
    cargo::run(&mut cargo::command("fmt --all --check"))?;
    cargo::run(&mut cargo::command("fmt --check --manifest-path benches/shove/Cargo.toml"))
}

fn tidy() -> Result<()> {
    layers::check()?;
    excludes("leveret-core --all-features", &CLIENTS)?;
    excludes("leveret --edges normal", &OPTIONAL)
}

fn excludes(selection: &str, crates: &[&str]) -> Result<()> {
    let tree = format!("tree --locked --prefix none --package {selection}");
    let tree = cargo::read(&mut cargo::command(&tree))?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(!crates.contains(&name), "{selection} must not depend on {name}");
    }
    Ok(())
}

fn clippy(selection: &str) -> Result<()> {
    cargo::run(&mut cargo::command(&format!("clippy --locked {selection} -- --deny warnings")))
}

/// Checks the facade with no feature and with each one alone. Clippy has seen all together.
fn feature_matrix() -> Result<()> {
    let metadata = cargo::metadata()?;
    let features = metadata["packages"]
        .as_array()
        .and_then(|packages| packages.iter().find(|package| package["name"] == "leveret"))
        .and_then(|facade| facade["features"].as_object())
        .context("the workspace has no package named leveret")?;

    let features = features.keys().map(String::as_str).filter(|&name| name != "default");
    [""].into_iter().chain(features).try_for_each(|feature| {
        eprintln!("leveret with [{feature}]");
        clippy(&format!("--package leveret --no-default-features --features={feature}"))
    })
}

fn docs() -> Result<()> {
    let mut doc = cargo::command("doc --locked --workspace --all-features --no-deps");
    cargo::run(doc.env("RUSTDOCFLAGS", "--deny warnings"))
}

/// The benchmark's smoke run is one of the tests, so that everything is compiled only once.
fn tests(node: &Node, rabbitmq: Option<&str>) -> Result<()> {
    let mut test = cargo::command("test --locked --workspace --all-features --no-fail-fast");
    let lacks_super_streams = rabbitmq.is_some_and(|version| version.starts_with("3.10"));
    if lacks_super_streams {
        eprintln!(
            "Super streams need RabbitMQ 3.11: skipping the stream backend and the benchmark"
        );
        test.args(["--exclude", "leveret-stream", "--exclude", "leveret-bench"]);
    }
    // Most tests wait for the broker, so more of them can run than there are cores.
    test.args(["--", "--include-ignored", "--test-threads=4"])
        .env("LEVERET_TEST_URL", node.url())
        .env("LEVERET_TEST_MANAGEMENT_URL", node.management_url())
        .env("LEVERET_TEST_STREAM_ADDRESS", node.stream_address().to_string());
    if lacks_super_streams {
        test.args(["--skip", "the_super_stream_example"]);
    }
    if let Some(version) = rabbitmq {
        test.env(VERSION_VARIABLE, version); // For the tests that start a node of their own.
    }
    if find_program("java").and(find_program("mvn")).is_some() {
        test.env("LEVERET_SPRING_JAR", build_spring_peer()?);
    } else {
        eprintln!("Java or Maven is not installed: skipping the tests named *spring_peer*");
        test.args(["--skip", "spring_peer"]);
    }
    cargo::run(&mut test)
}

fn build_spring_peer() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches/spring");
    let mut maven = Command::new("mvn");
    maven.args(["--batch-mode", "--quiet", "package"]).current_dir(&folder);
    ensure!(maven.status().context("cannot run Maven")?.success(), "benches/spring did not build");
    Ok(folder.join("target/peer.jar"))
}
