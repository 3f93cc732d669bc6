use std::io::{Read, Write};
use std::net::TcpStream;

use leveret::amqp::Value;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::site::{Site, eventually, failure};

/// A killed orphan stays a zombie where nobody reaps it, as in a container.
fn wait_gone(id: &str) {
    let is_zombie =
        || std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|s| s.contains(") Z "));
    let is_gone = || kill(Pid::from_raw(id.parse().unwrap()), None).is_err() || is_zombie();
    eventually(|| is_gone().then_some(()));
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn says_what_keeps_it_from_starting() {
    let site = Site::new();
    for (arguments, expected) in [
        ("run -- true", "give --queue"),
        ("run -q QUEUE -- no-such-program", "cannot find an executable \"no-such-program\""),
        ("run -q QUEUE --concurrency many -- true", "a range such as 1-64"),
        ("run -q QUEUE --set retry.atempts=2 -- true", "did you mean `retry.attempts`?"),
        ("run -q QUEUE.missing --set on_failure=reject -- true", "does not exist"),
    ] {
        let error = failure(&site.call(arguments));
        assert!(error.contains(expected), "{arguments}: {error}");
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn hands_over_the_body_and_the_metadata_untouched() {
    for backend in ["lapin", "amqprs"] {
        let site = Site::new();
        let body: Vec<u8> = (0..=255).cycle().take(300_000).collect();
        let mut message = site
            .message(body.clone())
            .header("x-tenant", "$(touch injected); `id`")
            .header("a=b é", 7)
            .header("", true)
            .header("nul", "a\0b")
            .header("raw", Value::Bytes(vec![0xff, 0]))
            .header("huge", "\x01".repeat(100_000));
        message.properties.message_id = Some("first".into());
        site.publish([message]);
        let mut job =
            site.run(&format!("-q QUEUE --backend {backend}"), "cat > body; env > env; echo done");
        site.wait_for("log", "done");
        assert_eq!(job.terminate(), Some(0));

        assert!(site.read("body") == Some(body));
        let environment = String::from_utf8(site.read("env").unwrap()).unwrap();
        for variable in [
            &format!("QUEUE={}", site.queue),
            "ATTEMPT=1",
            "REDELIVERED=false",
            "MESSAGE_ID=first",
            "HEADER_X_TENANT=$(touch injected); `id`",
            "HEADER_A_B__=7",
            "HEADER_NUL=a\u{fffd}b",
            "HEADER_RAW=ff00",
        ] {
            assert!(environment.contains(&format!("LEVERET_{variable}\n")), "{variable}");
        }
        assert!(!environment.contains("LEVERET_HEADER_HUGE") && site.read("injected").is_none());
        assert!(site.wait_for("log", "chose the AMQP client").contains(backend));
        assert_eq!((site.ready(&site.queue), site.ready(&site.parking)), (Some(0), Some(0)));
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn the_exit_status_decides_and_the_error_output_is_the_reason() {
    let site = Site::new();
    site.write(
        "leveret.yaml",
        "listeners:\n  jobs:\n    queues: [QUEUE]\n    retry: {attempts: 2, backoff: 1ms}\n",
    );
    // The command never reads these, and they are larger than a pipe.
    site.publish(
        ["exit 0", "exit 65", "exit 3", "kill -9 $$"]
            .map(|end| site.message([0; 200_000]).header("end", end)),
    );
    let script = r#"seq 30000 >&2; echo "try $LEVERET_ATTEMPT" >&2; eval "$LEVERET_HEADER_END""#;
    let mut job = site.run("--config leveret.yaml", script);
    site.wait_ready(&site.parking, 3);
    assert_eq!(job.terminate(), Some(0));

    let parked = site.json("parked show QUEUE");
    let expected = [("exit status 65: ", 1), ("exit status 3: ", 2), ("signal: 9", 2)];
    assert_eq!((parked.len(), site.ready(&site.queue)), (3, Some(0)));
    for (start, attempts) in expected {
        let has_reason = |message: &&serde_json::Value| {
            let reason = message["reason"].as_str().unwrap();
            reason.starts_with(start) && reason.ends_with(&format!("30000\ntry {attempts}"))
        };
        assert_eq!(parked.iter().find(has_reason).expect(start)["attempts"], attempts);
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn ctrl_c_lets_the_running_command_finish() {
    let site = Site::new();
    site.publish(["1", "2", "3"].map(|body| site.message(body)));
    let script = "sleep 300 & echo child $!; until [ -e go ]; do sleep 0.05; done; cat >> done";
    let mut job = site.run("-q QUEUE", script);
    let child = site.wait_for("log", "child ");
    job.press_ctrl_c();
    site.wait_for("log", "stopping");
    site.wait_ready(&site.queue, 2);
    site.write("go", "");
    assert_eq!(job.status(), Some(0));
    assert_eq!((site.read("done").unwrap(), site.ready(&site.queue)), (b"1".into(), Some(2)));
    wait_gone(&child);
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn a_command_that_will_not_end_is_killed_with_its_children() {
    let site = Site::new();
    site.publish([site.message("")]);
    for (timeout, status) in [("300ms", 0), ("5m", 130)] {
        let script = "trap '' TERM INT; sleep 300 & echo children $$ $!; wait";
        let mut job = site.run(&format!("-q QUEUE --set shutdown_timeout={timeout}"), script);
        let children = site.wait_for("log", "children ");
        if status == 130 {
            job.press_ctrl_c();
            site.wait_for("log", "stopping");
        }
        assert_eq!(job.terminate(), Some(status));
        children.split(' ').for_each(wait_gone);
        site.wait_ready(&site.queue, 1);
    }
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn a_command_that_the_stop_signal_reached_too_is_no_failure() {
    let site = Site::new();
    site.publish([site.message("")]);
    let script = "kill $PPID; until grep -q stopping log; do sleep 0.05; done; kill $$";
    assert_eq!(site.run("-q QUEUE --set retry.attempts=1", script).status(), Some(0));
    site.wait_ready(&site.queue, 1);
    assert_eq!(site.ready(&site.parking), Some(0));
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn serves_health_and_metrics() {
    let site = Site::new();
    let flags = "-q QUEUE.late --set recovery.missing_queue=tolerate --set on_failure=reject";
    let mut job = site.run(&format!("{flags} --http 127.0.0.1:0"), "true");
    let address = site.wait_for("log", "http://");
    let wait_for = |path: &str, texts: &[&str]| {
        eventually(|| {
            let (mut socket, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
            socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
            socket.read_to_string(&mut answer).unwrap();
            texts.iter().all(|text| answer.contains(text)).then_some(())
        });
    };
    wait_for("/live", &[" 200 "]);
    wait_for("/health", &[" 503 ", "does not exist"]);
    let late = format!("{}.late", site.queue);
    site.declare(leveret::amqp::Queue::durable(&late).auto_delete());
    wait_for("/health", &[" 200 ", r#""state":"consuming""#]);
    site.publish([leveret::amqp::Publication::to_queue(&late)]);
    wait_for("/metrics", &["leveret_outcomes", "messaging_process_duration_bucket", &late]);
    assert_eq!(job.terminate(), Some(0));
}
