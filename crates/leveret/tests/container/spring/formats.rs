//! Post-processors, compressed bodies and producer batches.

use std::io::{Cursor, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use leveret::backend::Settlement;
use leveret::transform::{Decompress, NoBatches, Splitter};
use leveret::{Failure, Message, Outcome, State};

use super::*;

on_every_broker!(
    each_compression_is_unpacked_before_the_batch_is_split,
    bad_bodies_are_parked_as_received_and_their_neighbours_go_on,
    only_the_failed_item_of_a_producer_batch_is_parked,
);
in_memory!(
    a_producer_batch_is_one_call_for_each_item_and_one_ack,
    splitting_can_be_turned_off_or_replaced,
    the_error_handler_sees_a_malformed_batch,
    a_stop_midway_returns_the_whole_producer_batch,
    the_rest_of_the_encoding_is_kept,
    a_message_that_a_post_processor_makes_anew_is_parked_as_received,
    post_processors_run_in_order_and_may_discard,
    a_post_processor_that_fails_is_retried_and_restarts_nothing,
);

/// Starts a handler that notes each message, and fails on the body `bad`.
async fn start(builder: ContainerBuilder) -> (Container, Notes<Message>) {
    let seen = Notes::new();
    let handler = async |message: Message, State(seen): State<Notes<Message>>| {
        seen.push(message.clone());
        if message.body() == b"bad" { Err("no luck") } else { Ok(()) }
    };
    (builder.retry(quick_retry()).state(seen.clone()).start(handler).await.unwrap(), seen)
}

/// The bodies of at least `count` messages, with spaces between them.
async fn bodies(seen: &Notes<Message>, count: usize) -> String {
    let text = |message: Message| String::from_utf8_lossy(message.body()).into_owned();
    Vec::from_iter(seen.wait(count).await.into_iter().map(text)).join(" ")
}

fn text(queue: &str, body: &'static str) -> Publication {
    Publication::to_queue(queue).body(body)
}

fn labelled(mut message: Publication, encoding: &str) -> Publication {
    message.properties.content_encoding = Some(encoding.into());
    message
}

/// Compresses as Spring does, in the format that `encoding` begins with.
fn packed(message: Publication, encoding: &str) -> Publication {
    let (mut body, level) = (Vec::new(), Compression::fast());
    if encoding.starts_with("gzip") {
        GzEncoder::new(&mut body, level).write_all(&message.body).unwrap();
    } else if encoding.starts_with("deflate") {
        ZlibEncoder::new(&mut body, level).write_all(&message.body).unwrap();
    } else {
        // Java's `ZipOutputStream` too puts the sizes after the data.
        let mut archive = zip::ZipWriter::new_stream(Cursor::new(&mut body));
        archive.start_file("amqp", zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&message.body).unwrap();
        archive.finish().unwrap();
    }
    labelled(message, encoding).header("springAutoDecompress", true).body(body)
}

async fn a_producer_batch_is_one_call_for_each_item_and_one_ack(lab: &Lab) {
    let queue = lab.filled(0).await;
    let batch = producer_batch(&queue, &["foo", "bar"]).header("tenant", "acme");
    assert_eq!(batch.body, &b"\0\0\0\x03foo\0\0\0\x03bar"[..]);
    // Spring sends a batch of one as a plain message.
    lab.publish([batch, text(&queue, "baz")]).await;
    let (_container, seen) = start(lab.container(&queue)).await;
    assert_eq!(bodies(&seen, 3).await, "foo bar baz");
    assert_eq!(Vec::from_iter(seen.all()[1].headers().into_keys()), ["tenant"]);
    lab.memory().drained(&queue).await;
    assert_eq!(lab.memory().settlements(), [Settlement::Ack(1), Settlement::Ack(2)]);
}

async fn only_the_failed_item_of_a_producer_batch_is_parked(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.publish([packed(producer_batch(&queue, &["a", "bad", "c"]), "gzip")]).await;
    let (container, seen) = start(lab.container(&queue).post_process(Decompress::default())).await;
    let copy = &lab.parked(&queue, 1).await[0];
    assert_eq!((&copy.body[..], &copy.properties.content_encoding), (&b"bad"[..], &None));
    assert!(!copy.headers.contains_key("springBatchFormat"));
    assert_eq!(bodies(&seen, 5).await, "a bad bad bad c");
    lab.finish(&container, &queue).await;
}

async fn a_stop_midway_returns_the_whole_producer_batch(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let batch = producer_batch(&queue, &["0", "1", "2"]);
    lab.publish([batch.clone()]).await;
    let container = lab.container(&queue).start(calls.taking(secs(1))).await.unwrap();
    calls.wait_begun(2).await;
    container.stop().await.unwrap();
    assert_eq!((lab.read(&queue, 1).await[0].body.clone(), calls.count()), (batch.body, 2));
}

struct Lines;

impl Splitter for Lines {
    fn split(&self, message: &Message) -> Result<Option<Vec<Message>>, Failure> {
        let mut start = 0;
        let lines = message.body().split(|byte| *byte == b'\n').map(|line| {
            let range = start..start + line.len();
            start = range.end + 1;
            message.slice(range)
        });
        Ok(lines.collect())
    }
}

async fn splitting_can_be_turned_off_or_replaced(lab: &Lab) {
    let (whole, lines) = (lab.filled(0).await, lab.filled(0).await);
    lab.publish([producer_batch(&whole, &["a", "b"]), text(&lines, "a\nbb\nc")]).await;
    let (_container, seen) = start(lab.container(&whole).splitter(NoBatches)).await;
    assert_eq!(bodies(&seen, 1).await, "\0\0\0\x01a\0\0\0\x01b");
    let (container, seen) = start(lab.container(&lines).splitter(Lines)).await;
    assert_eq!(bodies(&seen, 3).await, "a bb c");
    lab.finish(&container, &lines).await;
}

async fn the_error_handler_sees_a_malformed_batch(lab: &Lab) {
    let (queue, reasons) = (lab.filled(0).await, Notes::new());
    lab.publish([producer_batch(&queue, &[]).body(&b"\xff\xff\xff\xfffoo"[..])]).await;
    let heard = reasons.clone();
    let (container, seen) = start(like_spring(lab, &queue).on_error(move |_, failure| {
        heard.push(failure.to_string());
        Outcome::Failed(failure)
    }))
    .await;
    assert!(reasons.wait(1).await[0].starts_with("malformed batch"));
    lab.finish(&container, &queue).await;
    assert_eq!((reasons.all().len(), seen.all().len()), (1, 0));
}

async fn each_compression_is_unpacked_before_the_batch_is_split(lab: &Lab) {
    let queue = lab.filled(0).await;
    let batch = |format| packed(producer_batch(&queue, &[format, "too"]), format);
    lab.publish(["gzip", "deflate", "zip"].map(batch)).await;
    let (container, seen) = start(lab.container(&queue).post_process(Decompress::default())).await;
    assert_eq!(bodies(&seen, 6).await, "gzip too deflate too zip too");
    lab.finish(&container, &queue).await;
}

async fn the_rest_of_the_encoding_is_kept(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.publish(["gzip, foo", "gzip:UTF-8", "gzip"].map(|e| packed(text(&queue, "a"), e))).await;
    lab.publish([labelled(text(&queue, "b"), "br")]).await;
    let (_container, seen) = start(lab.container(&queue).post_process(Decompress::default())).await;
    assert_eq!(bodies(&seen, 4).await, "a a a b");
    let left = |message: &Message| message.properties().content_encoding.unwrap_or_default();
    assert_eq!(Vec::from_iter(seen.all().iter().map(left)), ["foo", "UTF-8", "", "br"]);
}

async fn bad_bodies_are_parked_as_received_and_their_neighbours_go_on(lab: &Lab) {
    let queue = lab.filled(0).await;
    let zeros = |count| Publication::to_queue(&queue).body(vec![0; count]);
    let malformed = producer_batch(&queue, &[]).body(&b"\0\0\0\x09short"[..]);
    let mut bad =
        vec![(malformed, "malformed batch"), (packed(text(&queue, "bad"), "gzip"), "luck")];
    for format in ["gzip", "deflate", "zip"] {
        let whole = packed(text(&queue, "cut off in the middle"), format);
        bad.push((whole.clone().body(whole.body.slice(..whole.body.len() / 2)), "cannot unpack"));
        bad.push((labelled(text(&queue, format), format), "cannot unpack"));
        bad.push((packed(zeros(1001), format), "limit of 1000 bytes"));
    }
    for (message, _) in &bad {
        lab.publish([message.clone(), packed(zeros(1000), "gzip")]).await;
    }
    let (container, _) = start(lab.container(&queue).post_process(Decompress::up_to(1000))).await;
    let events = Events::of(&container);
    let parked = lab.parked(&queue, bad.len()).await;
    for (message, why) in &bad {
        let copy = parked.iter().find(|copy| copy.body == message.body).unwrap();
        assert!(reason(copy).contains(why), "{}", reason(copy));
        assert_eq!(copy.properties.content_encoding, message.properties.content_encoding);
    }
    eventually(async || container.status().succeeded == bad.len() as u64).await;
    lab.finish(&container, &queue).await;
    assert_eq!(events.failures(), [""; 0]);
}

async fn post_processors_run_in_order_and_may_discard(lab: &Lab) {
    let queue = lab.filled(0).await;
    lab.publish(["spam", "a"].map(|body| text(&queue, body))).await;
    let append = |tail: &'static str| {
        move |message: Message| {
            Ok(Some(message.edit(|m| m.body = [&m.body, tail.as_bytes()].concat().into())))
        }
    };
    let filter = |message: Message| Ok(Some(message).filter(|m| m.body() != b"spam1"));
    let builder = lab.container(&queue).post_process(append("1")).post_process(filter);
    let (container, seen) = start(builder.post_process(append("2"))).await;
    assert_eq!(bodies(&seen, 1).await, "a12");
    lab.finish(&container, &queue).await;
    assert_eq!(lab.memory().queue(&format!("{queue}.parked")).ready, 0);
}

async fn a_post_processor_that_fails_is_retried_and_restarts_nothing(lab: &Lab) {
    let queue = lab.filled(3).await;
    let step = |message: Message| match (number(message.body()), message.attempt()) {
        (0, 1) => Err("the key store is busy".into()),
        (1, _) => panic!("in a post-processor"),
        _ => Ok(Some(message)),
    };
    let (container, seen) = start(lab.container(&queue).post_process(step)).await;
    assert_eq!(bodies(&seen, 2).await, "0 2");
    assert!(reason(&lab.parked(&queue, 1).await[0]).contains("in a post-processor"));
    assert_eq!(Events::of(&container).failures(), [""; 0]);
}

async fn a_message_that_a_post_processor_makes_anew_is_parked_as_received(lab: &Lab) {
    let queue = lab.filled(1).await;
    let anew = |_| Ok(Some(text("elsewhere", "bad").into()));
    let (_container, seen) = start(lab.container(&queue).post_process(anew)).await;
    assert_eq!(numbers(&lab.parked(&queue, 1).await), [0]);
    assert_eq!(seen.wait(1).await[0].queue(), queue);
}
