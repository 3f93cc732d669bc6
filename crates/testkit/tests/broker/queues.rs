use leveret_core::backend::Settlement::{Ack, AckUpTo, Requeue};
use leveret_testkit::{Cause, Fate};

use super::*;

fn ranked(tag: &str, priority: i32) -> Subscribe {
    let mut request = Subscribe::new("q", tag);
    request.arguments.insert("x-priority".into(), priority.into());
    request
}

#[tokio::test(start_paused = true)]
async fn equals_take_turns_once_their_betters_are_full() {
    let rabbit = broker(Queue::durable("q"));
    let client = Client::of(&rabbit).await;
    client.prefetch(3, false).await;
    let mut readers = Vec::new();
    for (tag, priority) in [("one", 0), ("best", 5), ("two", 0)] {
        readers.push(client.read(ranked(tag, priority)).await);
    }
    fill(&rabbit, "abcdefg");
    assert_eq!(readers.iter_mut().map(Reader::arrived).collect::<Vec<_>>(), ["df", "abc", "eg"]);
    client.settle(AckUpTo(6)).unwrap();
    let unacked: Vec<_> = rabbit.queue("q").consumers.iter().map(|c| c.unacked).collect();
    assert_eq!(unacked, [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_better_single_active_consumer_waits_for_the_acks_of_the_first() {
    let rabbit = broker(Queue::quorum("q").argument("x-single-active-consumer", true));
    let (client, mut first) = Client::consuming(&rabbit, 9).await;
    fill(&rabbit, "a");
    let mut better = client.read(ranked("better", 5)).await;
    fill(&rabbit, "b");
    assert_eq!([first.arrived(), better.arrived()], ["a", ""]);
    client.settle(Ack(1)).unwrap();
    assert_eq!([first.arrived(), better.arrived()], ["", "b"]);
}

#[tokio::test(start_paused = true)]
async fn where_a_requeued_message_goes_depends_on_the_queue() {
    let unlimited = Queue::quorum("q").argument("x-delivery-limit", -1);
    for (queue, order) in
        [(Queue::durable("q"), "abc"), (Queue::quorum("q"), "bac"), (unlimited, "cba")]
    {
        let rabbit = broker(queue);
        fill(&rabbit, "abc");
        let (client, _reader) = Client::consuming(&rabbit, 2).await;
        client.cancel("tag").await.unwrap();
        client.settle(Requeue(2)).unwrap();
        client.settle(Requeue(1)).unwrap();
        assert_eq!(waiting(&rabbit, "q"), order);
    }
}

#[test]
fn a_priority_queue_serves_the_highest_first() {
    let rabbit = broker(Queue::durable("q").argument("x-max-priority", 2));
    for (body, priority) in [("a", None), ("b", Some(2)), ("c", Some(1)), ("d", Some(9))] {
        let mut message = message(body);
        message.properties.priority = priority;
        rabbit.publish(message);
    }
    assert_eq!(waiting(&rabbit, "q"), "bdca");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_drops_its_head_and_counts_only_ready_messages() {
    let rabbit = broker(Queue::durable("q").argument("x-max-length", 2));
    let (client, mut reader) = Client::consuming(&rabbit, 1).await;
    let ids = fill(&rabbit, "abcd");
    assert_eq!([reader.arrived(), waiting(&rabbit, "q")], ["a", "cd"]);
    assert_eq!(rabbit.fate(ids[1]).await, Fate::Dropped(Cause::MaxLength));
    client.settle(Requeue(1)).unwrap();
    assert_eq!(reader.arrived(), "c", "a message that comes back to a full queue is its head");
}

#[tokio::test(start_paused = true)]
async fn a_quorum_queue_reports_a_cancelled_consumer_until_it_has_settled() {
    let rabbit = broker(Queue::quorum("q"));
    fill(&rabbit, "abc");
    let (client, _reader) = Client::consuming(&rabbit, 3).await;
    client.cancel("tag").await.unwrap();
    for (settlement, consumers) in [(AckUpTo(2), 1), (Ack(3), 0)] {
        client.settle(settlement).unwrap();
        assert_eq!(client.inspect_queue("q").await.unwrap().consumers, consumers);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_logged_in_user_may_be_claimed() {
    let rabbit = broker(Queue::durable("q"));
    let client = Client::of(&rabbit).await;
    let from = |user: &str| {
        let mut message = message(user);
        message.properties.user_id = Some(user.into());
        message
    };
    let refused = client.publish(&[from("guest"), from("shop")]).await;
    let text = "user_id property set to 'shop' but authenticated user was 'guest'";
    assert_fails(refused, ErrorKind::PreconditionFailed, text);
    rabbit.publish(from("till"));
    assert_eq!(waiting(&rabbit, "q"), "guesttill");
}
