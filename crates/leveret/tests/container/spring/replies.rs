//! Replies, and the outbox of a channel that is not transacted.

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use leveret::amqp::{Binding, Exchange};
use leveret::backend::Settlement;
use leveret::testkit::Fate;
use leveret::{Batch, Json, Message, Outbox, Reply};

use super::*;

on_every_broker!(
    a_reply_goes_where_the_request_says_with_its_id,
    a_requester_that_has_left_costs_nothing,
    an_outbox_is_sent_for_the_attempt_that_succeeds,
);
on_rabbitmq!(direct_reply_to_works);
in_memory!(
    an_address_is_read_as_spring_reads_it,
    a_request_is_acked_once_and_only_after_its_reply_is_confirmed,
    a_reply_with_no_address_is_parked_after_one_call,
    a_reply_to_a_mistyped_default_address_parks_the_request,
    replies_that_wait_together_share_a_confirm,
    a_reply_to_a_missing_exchange_fails_that_request_alone,
    each_item_of_a_batch_gets_its_own_reply_or_none,
    an_unroutable_outbox_fails_the_attempt,
);

pub(super) fn request(queue: &str, number: usize, reply_to: &str) -> Publication {
    let mut request = numbered(queue, number);
    request.properties.reply_to = Some(reply_to.into());
    request.properties.message_id = Some(format!("message {number}"));
    request
}

pub(super) async fn double(Json(number): Json<usize>) -> Json<usize> {
    Json(2 * number)
}

async fn a_reply_goes_where_the_request_says_with_its_id(lab: &Lab) {
    let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
    let mut correlated = request(&queue, 2, &replies);
    correlated.properties.correlation_id = Some("call".into());
    lab.publish([request(&queue, 1, &replies), correlated]).await;
    let container = lab.container(&queue).reply_to("unused").start(double).await.unwrap();
    let mut replies = lab.read(&replies, 2).await;
    replies.sort_by_key(|reply| number(&reply.body));
    assert_eq!(numbers(&replies), [2, 4]);
    let ids = replies.iter().map(|reply| reply.properties.correlation_id.as_deref().unwrap());
    assert_eq!(Vec::from_iter(ids), ["message 1", "call"]);
    assert_eq!(replies[0].properties.content_type.as_deref(), Some("application/json"));
    lab.finish(&container, &queue).await;
}

async fn an_address_is_read_as_spring_reads_it(lab: &Lab) {
    let (queue, replies) = (lab.filled(1).await, lab.filled(0).await);
    lab.declare(Exchange::direct("answers")).await;
    lab.declare(Binding::new("answers", "a/b", &replies)).await;
    let addresses = ["answers/a/b", "direct://answers/a/b", &format!("/{replies}"), &replies];
    lab.publish(addresses.map(|address| request(&queue, 1, address))).await;
    let builder = lab.container(&queue).reply_to("answers/a/b");
    let _container = builder.start(async || Reply::text("yes")).await.unwrap();
    let properties = &lab.read(&replies, 5).await[0].properties;
    assert_eq!(properties.content_type.as_deref(), Some("text/plain"));
    assert_eq!(properties.content_encoding.as_deref(), Some("UTF-8"));
}

async fn a_reply_to_a_mistyped_default_address_parks_the_request(lab: &Lab) {
    let queue = lab.filled(1).await;
    let _container = lab.container(&queue).reply_to("anwsers").start(double).await.unwrap();
    let reason = lab.parked(&queue, 1).await.remove(0).headers.remove("x-exception-message");
    assert!(reason.unwrap().as_str().unwrap().contains("anwsers"));
}

async fn replies_that_wait_together_share_a_confirm(lab: &Lab) {
    let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
    lab.publish((0..1000).map(|number| request(&queue, number, &replies))).await;
    lab.delay(ms(100));
    let container = lab.container(&queue).prefetch(1000).start(double).await.unwrap();
    let began = Instant::now();
    lab.wait_ready(&replies, 1000).await;
    assert!(began.elapsed() < secs(1), "{:?}", began.elapsed());
    lab.finish(&container, &queue).await;
}

async fn direct_reply_to_works(lab: &Lab) {
    const ADDRESS: &str = "amq.rabbitmq.reply-to";
    let requester = Connection::connect(lab.url(), ConnectionProperties::default()).await.unwrap();
    let channel = requester.create_channel().await.unwrap();
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let replies = channel.basic_consume(ADDRESS.into(), "".into(), no_ack, Default::default());
    let mut replies = replies.await.unwrap();
    for transacted in [false, true] {
        let queue = lab.filled(0).await;
        let container = lab.container(&queue).transacted(transacted).start(double).await.unwrap();
        let properties = BasicProperties::default()
            .with_reply_to(ADDRESS.into())
            .with_correlation_id("call".into());
        let (key, options) = (queue.as_str().into(), BasicPublishOptions::default());
        channel.basic_publish("".into(), key, options, b"21", properties).await.unwrap();
        let reply = replies.next().await.unwrap().unwrap();
        assert_eq!(reply.data, b"42");
        assert_eq!(reply.properties.correlation_id(), &Some("call".into()));
        lab.finish(&container, &queue).await;
    }
}

async fn a_requester_that_has_left_costs_nothing(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let addresses = [&*lab.name(), "amq.rabbitmq.reply-to.gone/long-ago"];
    lab.publish(addresses.map(|address| request(&queue, 0, address))).await;
    let container = lab.container(&queue).start(calls.handler(async |_| Json(0))).await.unwrap();
    calls.wait_begun(2).await;
    lab.finish(&container, &queue).await;
    assert_eq!((calls.count(), lab.parked(&queue, 0).await.len()), (2, 0));
}

async fn a_request_is_acked_once_and_only_after_its_reply_is_confirmed(lab: &Lab) {
    let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
    let id = lab.memory().publish(request(&queue, 1, &replies));
    lab.memory().withhold_confirms();
    let _container = lab.container(&queue).start(double).await.unwrap();
    sleep(secs(10)).await;
    assert_eq!(lab.memory().fate_now(id), None);
    lab.memory().release_confirms();
    assert_eq!(lab.memory().fate(id).await, Fate::Acked);
    assert_eq!(lab.memory().settlements(), [Settlement::Ack(1)]);
    assert_eq!(numbers(&lab.memory().messages(&replies)), [2]);
}

async fn a_reply_with_no_address_is_parked_after_one_call(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let _container = lab.container(&queue).start(calls.handler(async |_| Json(0))).await.unwrap();
    assert!(reason(&lab.parked(&queue, 1).await[0]).contains("no reply_to"));
    assert_eq!(calls.count(), 1);
}

async fn a_reply_to_a_missing_exchange_fails_that_request_alone(lab: &Lab) {
    for transacted in [false, true] {
        let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
        lab.publish([request(&queue, 1, "nowhere/key"), request(&queue, 2, &replies)]).await;
        let container = lab.container(&queue).transacted(transacted).start(double).await.unwrap();
        assert!(reason(&lab.parked(&queue, 1).await[0]).contains("nowhere"));
        lab.finish(&container, &queue).await;
        assert_eq!(numbers(&lab.read(&replies, 1).await), [4]);
    }
}

async fn each_item_of_a_batch_gets_its_own_reply_or_none(lab: &Lab) {
    let (queue, replies) = (lab.filled(0).await, lab.filled(0).await);
    lab.publish([1, 2, 3].map(|number| request(&queue, number, &replies))).await;
    let handler = async |batch: Batch<Json<usize>>| {
        Vec::from_iter(batch.into_iter().map(|item| Some(item).filter(|item| **item != 2)))
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    let replies = lab.read(&replies, 2).await;
    assert_eq!(numbers(&replies), [1, 3]);
    assert_eq!(replies[1].properties.correlation_id.as_deref(), Some("message 3"));
    lab.finish(&container, &queue).await;
}

async fn an_outbox_is_sent_for_the_attempt_that_succeeds(lab: &Lab) {
    let (queue, output) = (lab.filled(1).await, lab.filled(0).await);
    let to = output.clone();
    let handler = move |message: Message, outbox: Outbox| {
        outbox.publish(numbered(&to, message.attempt() as usize));
        async move { if message.attempt() < 3 { Err("not yet") } else { Ok(()) } }
    };
    let container = lab.container(&queue).retry(quick_retry()).start(handler).await.unwrap();
    assert_eq!(numbers(&lab.read(&output, 1).await), [3]);
    lab.finish(&container, &queue).await;
}

async fn an_unroutable_outbox_fails_the_attempt(lab: &Lab) {
    let queue = lab.filled(1).await;
    let handler = async |outbox: Outbox| outbox.publish(numbered("nowhere", 0));
    let _container = lab.container(&queue).start(handler).await.unwrap();
    assert!(reason(&lab.parked(&queue, 1).await[0]).contains("nowhere"));
}
