use leveret::amqp::{Publication, Queue, Value};
use serde_json::json;

use crate::site::{Site, failure};

/// A site whose parking queue holds these reasons and bodies, the first from long ago.
fn with_parked<'a>(messages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Site {
    let site = Site::new();
    site.declare(
        Queue::quorum(&site.parking)
            .argument("x-delivery-limit", i32::MAX)
            .argument("x-overflow", "reject-publish"),
    );
    let copies = Vec::from_iter(messages.into_iter().enumerate().map(|(index, (reason, body))| {
        let parked_at = if index == 0 { 1_700_000_000 } else { u64::MAX >> 2 };
        Publication::to_queue(&site.parking)
            .body(body.to_owned())
            .header("x-exception-message", reason)
            .header("x-leveret-parked-at", Value::Timestamp(parked_at))
            .header(body, body)
    }));
    let count = copies.len() as u32;
    site.publish(copies);
    site.wait_ready(&site.parking, count);
    site
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn lists_shows_replays_and_purges() {
    let site =
        with_parked([("bad json", "a"), ("no order 1", "b"), ("no order 2", "c"), ("down", "d")]);
    let list = site.text("parked list QUEUE");
    assert!(
        list.starts_with("4 parked messages") && list.contains("2023-11-14T22:13:20Z  bad json"),
        "{list}"
    );
    let largest = &site.json("parked list QUEUE")[0]["reasons"][0];
    assert_eq!((&largest["reason"], &largest["count"]), (&json!("no order #"), &json!(2)));

    let bodies = |flags: &str| -> String {
        let shown = site.json(&format!("parked show QUEUE {flags}"));
        shown.iter().map(|message| message["body"].as_str().unwrap()).collect()
    };
    for (flags, expected) in
        [("-n 1", "a"), ("--body d", "d"), ("--header c=c", "c"), ("--older-than 1d", "a")]
    {
        assert_eq!(bodies(flags), expected, "{flags}");
    }
    assert_eq!(
        site.text("parked replay QUEUE --dry-run"),
        "4 of 4 parked messages would be replayed.\n"
    );
    assert!(failure(&site.call("parked purge QUEUE")).contains("--yes"));
    assert_eq!((bodies(""), site.ready(&site.queue)), ("abcd".into(), Some(0)));

    assert_eq!(site.json("parked replay QUEUE --reason order --backend amqprs")[0]["replayed"], 2);
    assert_eq!(site.json("parked purge QUEUE --yes --limit 1")[0]["purged"], 1);
    assert_eq!((bodies(""), site.ready(&site.queue)), ("d".into(), Some(2)));
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn no_control_code_reaches_the_output() {
    let text = "a\x1b]0;title\x07\x1b[2J\r\u{9b}31m\x7f\u{202e}z";
    let site = with_parked([(text, text)]);
    for arguments in ["list QUEUE", "show QUEUE", "list QUEUE --json", "show QUEUE --json"] {
        let output = site.text(&format!("parked {arguments}"));
        let is_plain = |c: char| c == '\n' || (!c.is_control() && c != '\u{202e}');
        assert!(output.contains("title") && output.chars().all(is_plain), "{output:?}");
    }
    assert_eq!(site.json("parked show QUEUE")[0]["body"], text);
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn ctrl_c_ends_a_replay_without_loss_or_duplicate() {
    let site = with_parked([("down", "a"); 200]);
    let mut job = site.start("parked replay QUEUE --rate 2", &[]);
    crate::site::eventually(|| site.ready(&site.queue).filter(|ready| *ready > 0));
    job.press_ctrl_c();
    assert_eq!(job.status(), Some(130));
    site.wait_for("log", "before the interruption");
    site.text("parked replay QUEUE");
    site.wait_ready(&site.queue, 200);
    site.wait_ready(&site.parking, 0);
}
