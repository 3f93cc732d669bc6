//! The benchmark runs from end to end, at tiny sizes.
//!
//! shove is left out: building it takes longer than all the other checks.

use std::io;
use std::process::Command;

use serde_json::Value;

/// Runs the benchmark and returns its JSON lines, having seen that each is of a finished run.
fn bench(args: &str) -> Vec<Value> {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_leveret-bench"));
    let output = bench.args(["--smoke", "--json"]).args(args.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let lines = io::read_to_string(&output.stdout[..]).unwrap();
    let lines: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    for line in &lines {
        assert_eq!(line["cut_off"], false, "{line}");
        for metric in ["seconds", "rate", "cpu_us", "rss_mb"] {
            assert!(line[metric].is_number(), "{line}");
        }
    }
    lines
}

fn has(lines: &[Value], scenario: &str, contender: &str, metric: &str) -> bool {
    lines.iter().any(|line| {
        line["scenario"] == scenario && line["contender"] == contender && line[metric].is_number()
    })
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn every_scenario_runs() {
    let lines = bench("--charts --contenders leveret,lapin,amqprs,stream");
    assert!(has(&lines, "drain", "lapin-batch", "rate"));
    assert!(has(&lines, "drain-quorum", "leveret-amqprs", "cpu_us"));
    assert!(has(&lines, "memory", "leveret-memory", "rate"));
    assert!(has(&lines, "stream", "stream-loop", "rate"));
    assert!(has(&lines, "transacted", "leveret-amqprs", "rate"));
    assert!(has(&lines, "skew", "leveret-lapin", "wait_p99_ms"));
    assert!(has(&lines, "settle", "leveret-lapin", "settle_s"));
    assert!(has(&lines, "recover-restart", "leveret-lapin", "recovery_ms"));
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn every_path_runs() {
    let lines = bench("paths --contenders leveret,lapin,amqprs");
    assert!(has(&lines, "paths-parking", "amqprs-batch", "cpu_us"));
    assert!(has(&lines, "paths-1000-idle", "leveret-lapin", "idle_percent"));
    assert!(has(&lines, "paths-latency", "lapin-each", "wait_p50_us"));
}

#[test]
#[ignore = "needs RabbitMQ, Java and Maven; run cargo xtask ci"]
fn the_spring_peer_runs() {
    let lines =
        bench("--exact drain knee skew transacted reply stream paths-json --contenders spring");
    assert!(has(&lines, "drain", "spring-default", "rate"));
    assert!(has(&lines, "transacted", "spring-tuned", "rate"));
    assert!(has(&lines, "knee", "spring-eager", "rate"));
    assert!(has(&lines, "skew", "spring-tuned", "wait_p99_ms"));
}
