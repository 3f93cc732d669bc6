use leveret_core::amqp::{Binding, Value};
use leveret_core::backend::Settlement::{Ack, AckUpTo, Reject, Requeue};
use leveret_core::backend::Tx;
use leveret_testkit::{Cause, Fate};

use super::*;

/// The copy that the container makes of a failed message.
fn copy(body: &str, to: &str) -> Publication {
    (Publication::to_queue(to).body(body.to_owned()))
        .header("x-leveret-queue", "q")
        .header("x-exception-message", "no stock")
        .header("x-leveret-attempts", 3_i64)
}

fn parked() -> Fate {
    Fate::Parked { queue: "q.parked".into(), reason: "no stock".into(), attempts: 3 }
}

fn broker_with_parking() -> MemoryBroker {
    let rabbit = broker(Queue::durable("q"));
    rabbit.declare(Queue::quorum("q.parked"));
    rabbit
}

#[tokio::test(start_paused = true)]
async fn a_requeue_is_no_fate_and_a_reject_is() {
    let rabbit = broker(Queue::durable("q"));
    let ids = fill(&rabbit, "ab");
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.settle(Requeue(1)).unwrap();
    client.settle(Reject(2)).unwrap();
    assert_eq!((rabbit.fate_now(ids[0]), rabbit.deliveries(ids[0])), (None, 2));
    assert_eq!(rabbit.fate(ids[1]).await, Fate::Dropped(Cause::Rejected));
    let (fate, acked) = tokio::join!(rabbit.fate(ids[0]), async { client.settle(Ack(3)) });
    assert_eq!((fate, acked.is_ok()), (Fate::Acked, true));
}

#[tokio::test(start_paused = true)]
async fn a_copy_and_then_an_ack_is_parking() {
    let rabbit = broker_with_parking();
    let ids = fill(&rabbit, "abbb");
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.publish(&[copy("b", "q.parked"), copy("b", "q.parked")]).await.unwrap();
    assert_eq!(rabbit.fate_now(ids[1]), None, "the original is still unacked");
    client.settle(AckUpTo(4)).unwrap();
    let fates: Vec<_> = ids.iter().flat_map(|id| rabbit.fate_now(*id)).collect();
    assert_eq!(fates, [Fate::Acked, parked(), parked(), Fate::Acked]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_matched_by_its_headers_also_in_a_transaction() {
    let rabbit = broker_with_parking();
    let ids = [1, 2].map(|tenant| rabbit.publish(message("a").header("tenant", tenant)));
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.transact(Tx::Select).await.unwrap();
    client.settle(AckUpTo(2)).unwrap();
    client.publish(&[copy("a", "q.parked").header("tenant", 2)]).await.unwrap();
    client.transact(Tx::Commit).await.unwrap();
    assert_eq!(ids.map(|id| rabbit.fate_now(id).unwrap()), [Fate::Acked, parked()]);
}

#[tokio::test(start_paused = true)]
async fn a_copy_whose_ack_is_lost_does_not_decide() {
    let rabbit = broker_with_parking();
    let id = rabbit.publish(message("a"));
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.publish(&[copy("a", "q.parked")]).await.unwrap();
    rabbit.cut_connections();
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.settle(Ack(1)).unwrap();
    assert_eq!(rabbit.fate(id).await, Fate::Acked);
}

#[tokio::test(start_paused = true)]
async fn a_message_is_followed_through_a_delay_queue() {
    let rabbit = broker_with_parking();
    rabbit.declare(dying_into(Queue::durable("wait"), "q").argument("x-message-ttl", 60_000));
    let id = rabbit.publish(message("a"));
    let (client, mut reader) = Client::consuming(&rabbit, 9).await;
    for (tag, to) in [(1, "wait"), (2, "wait"), (3, "q.parked")] {
        assert_eq!(reader.next().await.unwrap()[0].tag(), tag);
        assert_eq!(rabbit.fate_now(id), None);
        client.publish(&[copy("a", to).header("x-leveret-retry", 1_i64)]).await.unwrap();
        client.settle(Ack(tag)).unwrap();
    }
    assert_eq!(rabbit.fate(id).await, parked());
    assert_eq!((rabbit.deliveries(id), rabbit.delayed_retries(id)), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn each_queue_has_its_own_fate() {
    let rabbit = broker(dying_into(Queue::durable("q"), "dead"));
    rabbit.declare(Queue::durable("dead"));
    rabbit.declare(Queue::durable("audit"));
    let mut lost = Publication::to_exchange("amq.fanout", "");
    lost.mandatory = false;
    assert_eq!(rabbit.fate(rabbit.publish(lost.clone())).await, Fate::Dropped(Cause::Unroutable));
    rabbit.declare(Binding::new("amq.fanout", "", "q"));
    rabbit.declare(Binding::new("amq.fanout", "", "audit"));
    let id = rabbit.publish(lost);
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.settle(Reject(1)).unwrap();
    rabbit.delete_queue("audit");
    let dead = Fate::DeadLettered { queue: "dead".into(), cause: Cause::Rejected };
    assert_eq!(rabbit.fate_in(id, "q").await, dead);
    assert_eq!(rabbit.fate_in(id, "audit").await, Fate::Dropped(Cause::QueueDeleted));
}

#[tokio::test(start_paused = true)]
async fn a_message_can_start_out_redelivered() {
    let rabbit = broker(Queue::quorum("q"));
    let id = rabbit.publish_redelivered(message("a"), 20);
    let (client, mut reader) = Client::consuming(&rabbit, 9).await;
    let delivery = reader.next().await.unwrap().remove(0);
    assert!(delivery.redelivered());
    assert_eq!(delivery.header("x-delivery-count"), Some(Value::I64(20)));
    client.close().await.unwrap();
    assert_eq!(rabbit.fate(id).await, Fate::Dropped(Cause::DeliveryLimit));
}

#[tokio::test(start_paused = true)]
#[should_panic = "queue \"q\": 1 ready, 0 unacked, 0 consumers"]
async fn waiting_in_vain_panics_with_the_state() {
    let rabbit = broker(Queue::durable("q"));
    rabbit.fate(rabbit.publish(message("a"))).await;
}

#[tokio::test(start_paused = true)]
#[should_panic = "waited 3s in vain"]
async fn patience_can_be_set() {
    MemoryBroker::new().with_patience(3000 * MS).wait_until(|rabbit| rabbit.has_queue("q")).await;
}

#[test]
#[should_panic = "routes key \"q\" to no queue"]
fn publishing_to_an_undeclared_queue_panics() {
    MemoryBroker::new().publish(message("a"));
}

#[tokio::test(start_paused = true)]
#[should_panic = "history off"]
async fn nothing_is_recorded_with_history_off() {
    let rabbit = broker(Queue::durable("q"));
    rabbit.set_history(false);
    let id = rabbit.publish(message("a"));
    let (client, _reader) = Client::consuming(&rabbit, 9).await;
    client.settle(Ack(1)).unwrap();
    rabbit.drained("q").await;
    assert_eq!(rabbit.wire_log(), []);
    rabbit.fate(id).await;
}
