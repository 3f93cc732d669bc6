use std::time::Duration;

use ::config::FileFormat::{self, Toml, Yaml};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::file::{parse, variables};
use super::{Config, Tree, paths};
use crate::amqp::{Binding, Queue};
use crate::settings::Batching;
use crate::*;

const SAMPLE: &str = include_str!("sample.toml");

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn load(format: FileFormat, text: &str, environment: &[(&str, &str)]) -> Result<Config> {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into()));
    Config::with(&parse(text, format)?, variables().source(Some(environment.collect())))
}

fn listener(keys: &str) -> Result<Settings> {
    load(Toml, &format!("[listeners.a]\nqueues = 'a'\n{keys}"), &[])?.listener("a")
}

#[test]
fn the_sample_keeps_its_meaning() {
    let config = load(Toml, SAMPLE, &[]).unwrap();
    let connection = ConnectionSettings {
        urls: vec!["amqps://app:s3cret@one/shop".into(), "amqps://app:s3cret@two/shop".into()],
        username: Some("app".into()),
        password: Some("s3cret".into()),
        vhost: Some("shop".into()),
        connect_timeout: Some(ms(3000)),
        login_by_certificate: true,
        backend: Some("amqprs".into()),
        ca_file: Some("ca.pem".into()),
        cert_file: Some("app.pem".into()),
        key_file: Some("app.key".into()),
    };
    assert_eq!(config.connection, connection);
    assert!(!format!("{config:?}").contains("s3cret"));

    let orders = config.listener("orders").unwrap();
    let declared = ["orders", "refunds"].map(|name| {
        let queue = Queue::quorum(name).argument("x-max-length", 1000_i64);
        [queue.into(), Binding::new("shop", "order.*", name).into()]
    });
    assert_eq!(orders.declarations(), declared.concat());
    let expected = Settings {
        name: Some("shop orders".into()),
        queues: Some(vec!["orders".into(), "refunds".into()]),
        declare: orders.declare.clone(),
        concurrency: (2..=64).into(),
        layout: Some(Layout::Simple),
        prefetch: Prefetch::Fixed(250),
        byte_budget: 8 << 20,
        max_body: 1_000_000,
        consume: Consume::default()
            .no_local(true)
            .global_prefetch(true)
            .delay(ms(100))
            .argument("x-priority", 5_i64),
        batch: Some(Batching { size: 50, wait: ms(20) }),
        ack_mode: Some(AckMode::Auto),
        ack_batch: Some(Batching { size: 10, wait: ms(5) }),
        transacted: true,
        reply_to: Some("replies".into()),
        retry: Retry::attempts(5)
            .backoff(ms(250))
            .multiplier(3.0)
            .max_backoff(ms(5000))
            .delays(vec![ms(10_000), ms(300_000)])
            .stateful(true),
        on_failure: OnFailure::ParkIn("failures".into()),
        on_panic: OnPanic::Stop,
        crash_guard: CrashGuard::Redelivered,
        circuit_breaker: false,
        rate_limit: Some(2.5),
        handler_timeout: Some(ms(30_000)),
        delivery_timeout: ms(5_400_000),
        idle_after: Some(ms(60_000)),
        recovery: Recovery::default()
            .missing_queue(Severity::Tolerate)
            .mismatch(Severity::Fatal)
            .wait_at_start(false)
            .declaration_retries(2)
            .probe_interval(Some(ms(15_000)))
            .backoff(Backoff::fixed(ms(50)).max(ms(2000)).limit(Some(9))),
        start_timeout: ms(120_000),
        shutdown_timeout: ms(20_000),
        shutdown: Shutdown::default().drain(true).force(false),
        ..Settings::default()
    };
    assert_eq!(orders, expected);

    let mut legacy = Settings { name: Some("legacy".into()), ..Settings::spring_defaults() };
    legacy.retry = Retry::attempts(5).backoff(ms(1000));
    (legacy.start_timeout, legacy.shutdown_timeout) = (ms(3000), ms(4000));
    assert_eq!(config.listener("legacy").unwrap(), legacy.with_queues(["legacy"]));
}

#[test]
fn the_sample_has_every_key() {
    let sample = parse(SAMPLE, Toml).unwrap();
    let sections =
        [&sample["defaults"], &sample["listeners"]["orders"], &sample["listeners"]["legacy"]];
    for path in paths(&mut Settings::default()) {
        let pointer = format!("/{path}").replace("bindings.", "bindings.0.").replace('.', "/");
        assert!(sections.iter().any(|section| section.pointer(&pointer).is_some()), "{path}");
    }
}

#[test]
fn every_format_and_editor_gives_the_same() {
    let expected = load(Toml, SAMPLE, &[]).unwrap();
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(load(Toml, &windows, &[]).unwrap(), expected);
    let json = parse(SAMPLE, Toml).unwrap().to_string();
    assert_eq!(load(Yaml, &format!("\u{feff}{json}\r\n"), &[]).unwrap(), expected);
    assert_eq!(serde_json::from_str::<Config>(&json).unwrap(), expected);

    let yaml = "defaults:\nlisteners:\n  a:\n    queues: [a]\n    transacted: yes\n    retry:\n      attempts: 2\n";
    let from_yaml = load(Yaml, yaml, &[]).unwrap().listener("a").unwrap();
    assert_eq!(from_yaml, listener("transacted = true\nretry.attempts = 2").unwrap());
}

#[test]
fn values_may_be_written_in_any_usual_way() {
    for (loose, strict) in [
        ("prefetch = 'Auto'", "prefetch = 'auto'"),
        ("prefetch = ' 250'", "prefetch = 250"),
        ("concurrency = '8'", "concurrency = 8"),
        ("concurrency = '1 – 64'", "concurrency = '1-64'"),
        ("circuit_breaker = 'Off'", "circuit_breaker = false"),
        ("idle_after = '5M'", "idle_after = '5 minutes'"),
        ("idle_after = '1.5s'", "idle_after = '1500ms'"),
        ("max_body = '1 kib'", "max_body = 1024"),
        ("retry.delays = '1s, 2s'", "retry.delays = ['1s', '2s']"),
        ("recovery.mismatch = 'Fail-Start'", "recovery.mismatch = 'fail_start'"),
    ] {
        assert_eq!(listener(loose).unwrap(), listener(strict).unwrap(), "{loose}");
    }
}

#[test]
fn an_error_names_the_key_and_the_remedy() {
    for (keys, expected) in [
        ("concurency = 8", "`listeners.a.concurency`; did you mean `listeners.a.concurrency`?"),
        ("queue = 'b'", "did you mean `listeners.a.queues`?"),
        ("attempts = 3", "did you mean `listeners.a.retry.attempts`?"),
        ("retry_attempts = 3", "did you mean `listeners.a.retry.attempts`?"),
        ("retry.prefetch = 3", "did you mean `listeners.a.prefetch`?"),
        ("url = 'amqp://b'", "did you mean `connection.url`?"),
        ("[listener.b]", "`listener`; did you mean `listeners`?"),
        ("[defaults]\nShutdown-Timeout = '1s'", "did you mean `defaults.shutdown_timeout`?"),
        ("batch.zzz = 1", "the keys here are size, wait"),
        (
            "[defaults]\nidle_after = 30",
            "`defaults.idle_after`: it is \"30\"; give a time with its unit",
        ),
        ("prefetch = 2.5", "`listeners.a.prefetch`: it is \"2.5\"; give auto, or a whole number"),
        ("retry = 3", "`listeners.a.retry`: it must be a section"),
        ("retry.attempts = 0", "`listeners.a.retry.attempts`: it counts the first"),
        ("[listeners.b]", "`listeners.b.queues`: it is missing"),
        ("prefetch = auto", "line 3"),
    ] {
        let error = listener(keys).expect_err(keys).to_string();
        assert!(error.contains(expected), "{keys}: {error}");
    }
}

#[test]
fn no_error_shows_a_password() {
    for (format, text) in [
        (Toml, "[connection]\nurl = \"amqp://app:s3cret@host"),
        (Toml, "[connection]\nurl = amqp://app:s3cret@host"),
        (Toml, "[connection]\npasword = 's3cret'"),
        (Toml, "[connection]\npassword = s3cret"),
        (Toml, "[connection]\npassword = ['s3cret']"),
        (Toml, "connection = 'amqp://app:s3cret@host'"),
        (Yaml, "amqp://app:s3cret@host"),
        (Yaml, "connection:\n  url:amqp://app:s3cret@host: 1"),
        (Yaml, "connection:\n  url: 'amqp://app:s3cret@host"),
        (Yaml, "connection:\n  url: {amqp://app:s3cret@host}"),
    ] {
        let error = load(format, text, &[]).expect_err(text);
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
    }
}

#[test]
fn variables_override_their_own_section() {
    let file = "defaults.prefetch = 1\n[listeners.Order-Events]\nqueues = 'a'\nconcurrency = 2\nretry.attempts = 7";
    let environment = [
        ("LEVERET__CONNECTION__URL", "amqp://u:a,b@one, amqp://two"),
        ("LEVERET__DEFAULTS__PREFETCH", "9"),
        ("LEVERET__DEFAULTS__CONCURRENCY", "3"),
        ("LEVERET__LISTENERS__ORDER_EVENTS__RETRY__ATTEMPTS", "4"),
        ("LEVERET__LISTENERS__EXTRA__QUEUES", "b,c"),
        ("LEVERET_QUEUE", "not a setting"),
    ];
    let config = load(Toml, file, &environment).unwrap();
    assert_eq!(config.connection.urls, ["amqp://u:a,b@one", "amqp://two"]);
    let events = config.listener("Order-Events").unwrap();
    assert_eq!((events.prefetch, events.concurrency.max, events.retry.in_place), (9.into(), 2, 4));
    assert_eq!(config.listener("extra").unwrap().queues(), ["b", "c"]);

    let error = load(Toml, file, &[("LEVERET__DEFAULTS__PREFECH", "9")]).unwrap_err().to_string();
    assert!(
        error.contains("`LEVERET__DEFAULTS__PREFECH`; did you mean `defaults.prefetch`"),
        "{error}"
    );
}

#[test]
fn a_refused_flag_changes_nothing() {
    let mut settings = Settings::default();
    assert!(settings.set("retry.delays", "1s, soon").is_err());
    assert_eq!(settings, Settings::default());
}

#[test]
fn a_preset_replaces_no_key_that_is_set() {
    let mut settings = Settings::default().with_queues(["a"]);
    assert!(settings.clone().set("preset", "spring").is_ok());
    settings.set("retry.attempts", "5").unwrap();
    assert!(settings.set("preset", "spring").unwrap_err().to_string().contains("give it first"));
}

fn any_key() -> impl Strategy<Value = String> {
    prop::sample::select(paths(&mut Settings::default()))
}

fn any_text() -> impl Strategy<Value = String> {
    let quantity =
        "([-+ ]?[0-9]{0,21}([.,e][0-9]{0,21})? ?(ns|µs|ms|s|m|h|d|w|y|B|KiB|MB|EiB|-|,)?){1,3}";
    prop_oneof![3 => quantity, 1 => any::<String>(), 1 => "[a:/@…é]{0,9}"]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_value_is_taken_or_refused_by_name(key in any_key(), text in any_text()) {
        let mut settings = Settings::default().with_queues(["a"]);
        match settings.set(&key, &text) {
            Ok(()) => drop(settings.check()),
            Err(error) => prop_assert!(error.to_string().contains(&format!("`{key}`")), "{error}"),
        }
    }

    #[test]
    fn any_unknown_key_is_refused(key in any_text()) {
        prop_assume!(!paths(&mut Settings::default()).contains(&key));
        prop_assert!(serde_json::from_value::<Settings>(Tree::from_iter([(key, 1)])).is_err());
    }

    #[test]
    fn a_time_and_a_size_are_read_exactly(millis in 0..1_u64 << 40, kibibytes: u32) {
        let mut settings = Settings::default();
        settings.set("idle_after", &format!("{millis}ms")).unwrap();
        settings.set("max_body", &format!("{kibibytes}KiB")).unwrap();
        prop_assert_eq!(settings.idle_after, Some(ms(millis)));
        prop_assert_eq!(settings.max_body, u64::from(kibibytes) << 10);
    }
}
