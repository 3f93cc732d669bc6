use leveret_core::amqp::{Binding, Exchange, Value};

use super::*;

/// Whether `message` reaches a queue through `binding`.
fn routes(binding: Binding, mut message: Publication) -> bool {
    let rabbit = broker(Queue::durable("q"));
    rabbit.declare(binding);
    message.mandatory = false;
    rabbit.publish(message);
    rabbit.queue("q").ready == 1
}

#[test]
fn topic_patterns_match_words() {
    for (pattern, key, expected) in [
        ("#", "", true),
        ("*", "", false),
        ("a.#", "a", true),
        ("a.*", "a", false),
        ("a.#.z", "a.b.z.z", true),
        ("a.#.z", "a.z.b", false),
        ("*.*", "a.", true),
    ] {
        let message = Publication::to_exchange("amq.topic", key);
        let routed = routes(Binding::new("amq.topic", pattern, "q"), message);
        assert_eq!(routed, expected, "{pattern:?} on {key:?}");
    }
}

#[test]
fn a_headers_exchange_matches_all_or_any() {
    let message = Publication::to_exchange("amq.headers", "").header("size", 1_i64);
    for (mode, wanted, expected) in [
        ("all", ["size", "colour"], false),
        ("any", ["size", "colour"], true),
        ("any", ["shape", "colour"], false),
        ("all", ["size", "x-colour"], true),
        ("all-with-x", ["size", "x-colour"], false),
    ] {
        let mut binding = Binding::new("amq.headers", "", "q");
        binding.arguments.extend(wanted.map(|name| (name.into(), Value::I8(1))));
        binding.arguments.insert("x-match".into(), mode.into());
        assert_eq!(routes(binding, message.clone()), expected, "{mode} of {wanted:?}");
    }
}

#[test]
fn cc_and_bcc_add_keys_and_only_cc_is_seen() {
    let rabbit = broker(Queue::durable("q"));
    rabbit.declare(Queue::durable("open"));
    rabbit.declare(Queue::durable("blind"));
    let cc = vec![Value::from("open"), "q".into()];
    rabbit.publish(message("a").header("CC", cc).header("BCC", vec![Value::from("blind")]));
    for queue in ["q", "open", "blind"] {
        assert_eq!(waiting(&rabbit, queue), "a");
        assert!(rabbit.messages(queue)[0].headers.keys().eq(["CC"]));
    }
}

#[test]
fn an_alternate_exchange_takes_what_matches_nothing() {
    let rabbit = broker(Queue::durable("q"));
    let mut exchange = Exchange::direct("main");
    exchange.arguments.insert("alternate-exchange".into(), "amq.fanout".into());
    rabbit.declare(exchange);
    rabbit.declare(Binding::new("amq.fanout", "", "q"));
    rabbit.publish(Publication::to_exchange("main", "unbound").body("a"));
    assert_eq!(waiting(&rabbit, "q"), "a");
}
