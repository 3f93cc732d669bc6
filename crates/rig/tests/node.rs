//! The life of a private node.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use leveret_rig::{Node, Plugin};

/// Makes a copy of the test program own a node until it is killed.
const OWNER: &str = "LEVERET_RIG_OWNER";

fn variable(node: &Node, name: &str) -> String {
    let value = node.ctl(&["eval", &format!("os:getenv(\"{name}\").")]).unwrap();
    value.trim().trim_matches('"').to_owned()
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn a_node_keeps_its_ports_and_data_until_it_is_dropped() {
    let builder = Node::builder().plugin(Plugin::Management).plugin(Plugin::Stream);
    let mut node = builder.config("channel_max = 77").start().unwrap();
    TcpStream::connect(node.stream_address()).unwrap();
    TcpStream::connect(node.management_url().trim_start_matches("http://")).unwrap();
    assert!(
        node.ctl(&["eval", "application:get_env(rabbit, channel_max)."]).unwrap().contains("77")
    );
    node.ctl(&["add_vhost", "kept"]).unwrap();

    node.restart().unwrap();
    node.kill().unwrap();
    assert!(TcpStream::connect(node.address()).is_err());
    node.start().unwrap();
    assert!(node.ctl(&["list_vhosts"]).unwrap().contains("kept"));

    let folder = PathBuf::from(variable(&node, "HOME"));
    assert!(folder.exists());
    drop(node);
    assert!(!folder.exists());
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn a_node_that_cannot_start_says_why() {
    let error = Node::builder().config("no_such_setting = 1").start().unwrap_err();
    assert!(error.to_string().contains("no_such_setting"), "{error}");
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn the_nodes_of_a_cluster_share_their_definitions() {
    let nodes = Node::builder().start_cluster(2).unwrap();
    nodes[0].ctl(&["add_vhost", "shared"]).unwrap();
    assert!(nodes[1].ctl(&["list_vhosts"]).unwrap().contains("shared"));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn nothing_outlives_a_killed_owner() {
    if env::var_os(OWNER).is_some() {
        let node = Node::builder().start().unwrap();
        println!("\n{OWNER}={}", variable(&node, "HOME"));
        io::read_to_string(io::stdin()).unwrap();
        return;
    }

    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["nothing_outlives_a_killed_owner", "--ignored", "--nocapture"])
        .env(OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let folder = BufReader::new(owner.stdout.as_mut().unwrap())
        .lines()
        .find_map(|line| Some(PathBuf::from(line.ok()?.strip_prefix(OWNER)?.strip_prefix('=')?)))
        .expect("the owner starts a node");
    // The server, epmd and their children all work in that folder.
    let processes = || {
        let all = std::fs::read_dir("/proc").unwrap().flatten();
        let folders = all.filter_map(|process| process.path().join("cwd").read_link().ok());
        folders.filter(|cwd| cwd.to_string_lossy().starts_with(&*folder.to_string_lossy())).count()
    };
    assert!(processes() >= 2);

    owner.kill().unwrap();
    owner.wait().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while folder.exists() || processes() > 0 {
        assert!(Instant::now() < deadline, "{} is still in use", folder.display());
        thread::sleep(Duration::from_millis(50));
    }
}
