use crate::site::{Site, failure, leveret, lines};

#[test]
fn validates_a_file_without_a_broker() {
    let folder = tempfile::tempdir().unwrap();
    let check = |text: &[u8]| {
        std::fs::write(folder.path().join("Leveret.TOML"), text).unwrap();
        leveret("check --offline --config Leveret.TOML").current_dir(&folder).output().unwrap()
    };
    assert!(
        check(b"\xef\xbb\xbf[listeners.a]\r\nqueues = 'a'\r\nprefetch = 'Auto'\r\n")
            .status
            .success()
    );
    for (text, expected) in [
        (&b"[listeners.a]\nqueue = 'a'"[..], "Leveret.TOML: unknown key `listeners.a.queue`"),
        (b"\xff\xfe[\0", "not UTF-8"),
        (b"connection.url = 'amqp://app:s3cret#@host'", "invalid setting `url`"),
        (b"", "no listener"),
    ] {
        let error = failure(&check(text));
        assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn the_help_hides_the_password() {
    let help = leveret("run --help").env("AMQP_URL", "amqp://app:s3cret@host").output().unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert!(help.contains("AMQP_URL") && !help.contains("s3cret"), "{help}");
}

#[test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
fn names_missing_and_mismatched_queues_and_creates_none() {
    let site = Site::new();
    site.write("fine.toml", "[listeners.a]\nqueues = 'QUEUE'\ndeclare.type = 'classic'");
    let states = |lines: Vec<serde_json::Value>| {
        Vec::from_iter(lines.iter().map(|line| line["state"].clone()))
    };
    assert_eq!(states(site.json("check -c fine.toml")), ["ok", "new"]);
    assert_eq!(site.ready(&site.parking), None);

    let listeners = "[listeners.a]\nqueues = 'QUEUE'\ndeclare.type = 'quorum'\n[listeners.b]\nqueues = 'QUEUE.b'";
    site.write("wrong.toml", &format!("defaults.on_failure = 'reject'\n{listeners}"));
    let output = site.call("check -c wrong.toml --json");
    assert!(failure(&output).contains("2 to mend"));
    let found = String::from_utf8(output.stdout).unwrap();
    assert!(found.contains("x-queue-type"), "{found}");
    assert_eq!(states(lines(&found)), ["mismatched", "missing"]);
}
