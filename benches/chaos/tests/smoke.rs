//! A short run passes its audit, and a sabotaged one does not.

use std::process::Command;

/// Says whether the run passed, and gives all that it printed.
fn chaos(args: &str) -> (bool, String) {
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_leveret-chaos"));
    let output = chaos.args(args.split(' ')).output().unwrap();
    let text = [output.stderr, output.stdout].concat();
    (output.status.success(), String::from_utf8_lossy(&text).into_owned())
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn one_fault_of_each_kind_loses_nothing() {
    let (passed, output) = chaos("--smoke --seed 1");
    assert!(passed && output.contains("ok      lost, of"), "{output}");
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn the_audit_catches_acks_that_cover_unfinished_messages() {
    let (passed, output) = chaos("--smoke --sabotage --nodes 1");
    assert!(!passed && output.contains("FAILED  lost, of"), "{output}");
}
