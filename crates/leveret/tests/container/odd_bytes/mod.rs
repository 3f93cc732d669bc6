//! Messages that the clients cannot parse by themselves.

mod wire;

use std::sync::Arc;

use leveret::amqp::{Binding, Exchange, Queue, Value};
use leveret::{Message, Reply, Retry};
use parking_lot::Mutex;
use wire::{Wire, field, long, properties, short};

use crate::harness::*;

on_rabbitmq!(
    odd_strings_reach_the_handler_and_survive_a_delay_and_parking,
    a_reply_has_the_bytes_of_a_binary_correlation_id,
    a_message_past_a_limit_is_parked_whole_and_its_neighbours_are_handled,
);
in_memory!(
    a_consumer_that_keeps_losing_its_connection_moves_to_one_of_its_own,
    a_consumer_that_keeps_losing_its_connection_backs_off_steeply
);

const ID: &[u8] = b"\xff\x00id%41";
const ORIGINAL: &str = "x-leveret-original-properties";

fn holds(all: &[u8], part: &[u8]) -> bool {
    all.windows(part.len()).any(|window| window == part)
}

/// A header that is `levels` deep, the table of the headers included.
fn nested(levels: usize) -> Vec<u8> {
    let arrays = (0..levels - 1).rev().flat_map(|inside| {
        let size = (inside as u32 * 5).to_be_bytes();
        [b'A'].into_iter().chain(size)
    });
    short(b"deep").into_iter().chain(arrays).collect()
}

/// A quorum queue, and the exchange that routes any key to it.
async fn fanned_out(lab: &Lab) -> (String, String) {
    let (queue, exchange) = (lab.queue(Queue::quorum).await, lab.name());
    lab.declare(Exchange::fanout(&exchange)).await;
    lab.declare(Binding::new(&exchange, "", &queue)).await;
    (queue, exchange)
}

async fn odd_strings_reach_the_handler_and_survive_a_delay_and_parking(lab: &Lab) {
    let (queue, exchange) = fanned_out(lab).await;
    let numbers =
        b"Vt\x01b\xffB\xffs\xff\xfeu\xff\xfeI\xff\0\0\x01i\xff\0\0\x01l\xff\0\0\0\0\0\0\x01";
    let headers = [
        field(b"name\xfe", b'S', b"plain"),
        field(b"value", b'S', b"caf\xe9"),
        field(b"marked", b'S', "\u{fdd0}%41".as_bytes()),
        field(b"table", b'F', &field(b"\x80", b'A', &[b"S", &long(b"\x81")[..]].concat())),
        field(b"numbers", b'A', numbers),
        nested(64),
    ];
    // Some Python clients write this type for a large number.
    let sent = [headers.concat(), short(b"long"), b"L\0\0\0\x01\0\0\0\0".to_vec()].concat();
    Wire::to(lab).publish(&exchange, b"key\xfd", &properties(&sent, ID, b"0"), b"0");

    let seen = Arc::<Mutex<Vec<Message>>>::default();
    let sink = seen.clone();
    let container = lab.container(&queue).retry(Retry::attempts(1).delays(vec![ms(100)]));
    let container = container.start(move |message: Message| {
        sink.lock().push(message);
        std::future::ready(Err::<(), _>("no luck"))
    });
    let container = container.await.unwrap();
    let (events, parking) = (Events::of(&container), format!("{queue}.parked"));
    lab.wait_ready(&parking, 1).await;
    lab.finish(&container, &queue).await;
    lab.delete_queue(&format!("{queue}.retry.100ms")).await;

    assert_eq!(events.failures(), [""; 0]);
    assert_eq!(seen.lock().iter().map(Message::attempt).collect::<Vec<_>>(), [1, 2]);
    for message in &*seen.lock() {
        assert_eq!(message.routing_key(), "\u{fdd0}key%FD");
        assert_eq!(message.properties().correlation_id.unwrap(), "\u{fdd0}%FF%00id%2541");
        assert_eq!(message.header("\u{fdd0}name%FE"), Some("plain".into()));
        assert_eq!(message.header("value"), Some(Value::Text(b"caf\xe9".into())));
        assert_eq!(message.header("long"), Some(Value::I64(1 << 32)));
        assert_eq!(message.header("marked"), Some("\u{fdd0}%41".into()));
    }
    let parked = Wire::to(lab).get(&parking);
    for part in headers.iter().chain([&short(ID)]) {
        assert!(
            holds(&parked, part),
            "{} is not in {}",
            part.escape_ascii(),
            parked.escape_ascii()
        );
    }
}

async fn a_reply_has_the_bytes_of_a_binary_correlation_id(lab: &Lab) {
    let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
    let mut request = properties(&[], ID, b"0");
    request[12] |= 0x02;
    request.extend(short(replies.as_bytes()));
    Wire::to(lab).publish("", queue.as_bytes(), &request, b"0");
    let container = lab.container(&queue).start(async || Reply::text("done")).await.unwrap();
    lab.wait_ready(&replies, 1).await;
    assert!(holds(&Wire::to(lab).get(&replies), &short(ID)));
    lab.finish(&container, &queue).await;
}

async fn a_message_past_a_limit_is_parked_whole_and_its_neighbours_are_handled(lab: &Lab) {
    let (queue, exchange) = fanned_out(lab).await;
    let filler = field(b"filler", b'x', &vec![7; 131_000]);
    let cases: [(&[u8], _, &[u8], _); 5] = [
        (b"key", nested(65), b"id", "64 levels"),
        (b"key", nested(25_000), b"id", "64 levels"),
        (b"key", filler, &[b'i'; 23], "128 KiB"),
        (b"key", vec![], &[0xff; 255], "255 bytes"),
        (&[0xff; 255], vec![], b"id", "255 bytes"),
    ];
    let (mut wire, mut sent) = (Wire::to(lab), Vec::new());
    for (number, (key, headers, id, _)) in cases.iter().enumerate() {
        let body = format!("{}", 100 + number);
        let headers = [field(b"t", b'S', b"acme"), headers.clone()].concat();
        wire.publish(&exchange, key, &properties(&headers, id, body.as_bytes()), body.as_bytes());
        sent.push(body);
        lab.fill(&queue, [number]).await;
    }

    let calls = Recorder::default();
    let container = lab.container(&queue).start(calls.taking(ms(0))).await.unwrap();
    let events = Events::of(&container);
    let parked = lab.parked(&queue, cases.len()).await;
    calls.wait_succeeded(cases.len()).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(cases.len());
    assert_eq!(events.failures(), [""; 0]);

    for ((key, headers, id, limit), body) in cases.iter().zip(&sent) {
        let copy = parked.iter().find(|copy| copy.body.ends_with(body.as_bytes())).unwrap();
        let reason = copy.headers["x-exception-message"].as_str().unwrap();
        assert!(reason.contains(limit), "{reason}");
        assert_eq!(copy.headers["t"], "acme".into());
        let (original, rest) = match &copy.headers[ORIGINAL] {
            Value::Bytes(original) => (&original[..], &copy.body[..]),
            length => copy.body.split_at(length.as_i64().unwrap() as usize),
        };
        assert_eq!(rest, body.as_bytes());
        assert!(holds(original, &short(id)) && (headers.is_empty() || holds(original, headers)));
        let kept_key = copy.headers.get("x-leveret-original-routing-key");
        assert_eq!(kept_key, (key.len() > 3).then(|| Value::Bytes(key.to_vec())).as_ref());
    }
}

async fn a_consumer_that_keeps_losing_its_connection_moves_to_one_of_its_own(lab: &Lab) {
    let (bad, good, calls) = (lab.filled(0).await, lab.filled(0).await, Recorder::default());
    let start = |queue| lab.container(queue).start(calls.taking(ms(0)));
    let (_victim, neighbour) = (start(&bad).await.unwrap(), start(&good).await.unwrap());
    assert_eq!(lab.connections(), 1);
    for round in 0..3 {
        lab.cut();
        lab.fill(&good, [round]).await;
        calls.wait_succeeded(round + 1).await;
        lab.wait_consumers(&bad, 1).await;
        sleep(ms(10)).await;
    }
    assert_eq!(lab.connections(), 2);
    lab.finish(&neighbour, &good).await;
}

/// Each loss is a delivery of the message, and a quorum queue drops it at the twentieth.
async fn a_consumer_that_keeps_losing_its_connection_backs_off_steeply(lab: &Lab) {
    let queue = lab.filled(0).await;
    let container = lab.container(&queue).start(async || {}).await.unwrap();
    let (began, mut losses) = (Instant::now(), 0);
    while began.elapsed() < secs(12 * 3600) {
        if lab.inspect(&queue).await.unwrap().consumers > 0 {
            lab.cut();
            losses += 1;
        }
        sleep(secs(1)).await;
    }
    assert!((10..20).contains(&losses), "{losses} losses");
    let cause = container.health().overall.cause.unwrap();
    assert!(cause.contains("cannot read"), "{cause}");
}
