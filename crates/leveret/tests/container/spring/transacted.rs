//! Transacted channels, on which a handler's publishes commit with its ack.

use leveret::backend::{Settlement, Tx};
use leveret::testkit::CallKind;
use leveret::{Ack, Batch, Json, Message, Outbox, State};

use super::*;

on_every_broker!(
    each_input_gives_one_output_in_every_layout,
    a_failure_publishes_nothing_and_the_input_returns,
    a_failure_is_parked_and_that_ack_is_committed,
    manual_acks_are_committed,
);
in_memory!(
    output_and_ack_share_one_channel_and_one_commit,
    messages_that_finish_during_a_commit_share_the_next,
    an_ack_batch_is_one_commit,
    a_consumer_batch_is_one_commit,
    a_loss_at_any_step_neither_drops_nor_doubles_the_output,
    a_producer_batch_commits_all_its_output_with_its_ack,
);

/// Sends each number on to the queue in the state.
async fn forward(Json(number): Json<usize>, outbox: Outbox, State(to): State<String>) {
    outbox.publish(numbered(&to, number));
    sleep(ms(1)).await;
}

/// A transacted container on `count` messages, its queue, and the one for its output.
async fn pipeline(lab: &Lab, count: usize) -> (ContainerBuilder, String, String) {
    let (input, output) = (lab.filled(count).await, lab.filled(0).await);
    (lab.container(&input).transacted(true).state(output.clone()), input, output)
}

async fn assert_each_once(lab: &Lab, output: &str, count: usize) {
    let mut sent = numbers(&lab.read(output, count).await);
    sent.sort_unstable();
    assert_eq!(sent, Vec::from_iter(0..count));
}

fn commits(lab: &Lab) -> usize {
    operations(lab).iter().filter(|o| **o == Operation::Transact(Tx::Commit)).count()
}

async fn output_and_ack_share_one_channel_and_one_commit(lab: &Lab) {
    let (builder, input, _) = pipeline(lab, 1).await;
    let _container = builder.start(forward).await.unwrap();
    lab.memory().drained(&input).await;
    let (log, channel) = (lab.memory().wire_log(), lab.memory().queue(&input).consumers[0].channel);
    let [.., publish, ack, commit] = &log[..] else { panic!("{log:?}") };
    assert!(matches!(publish.operation, Operation::Publish(_)));
    assert_eq!(ack.operation, Operation::Settle(Settlement::Ack(1)));
    assert_eq!([publish.channel, ack.channel, commit.channel], [channel; 3]);
    assert_eq!((commits(lab), lab.connections()), (1, 1));
}

async fn each_input_gives_one_output_in_every_layout(lab: &Lab) {
    for layout in LAYOUTS {
        let (builder, input, output) = pipeline(lab, 100).await;
        let container = builder.layout(layout).concurrency(4).start(forward).await.unwrap();
        assert_each_once(lab, &output, 100).await;
        lab.finish(&container, &input).await;
    }
}

async fn a_failure_publishes_nothing_and_the_input_returns(lab: &Lab) {
    let (input, output) = (lab.filled(1).await, lab.filled(0).await);
    let builder = like_spring(lab, &input).transacted(true).state(output.clone());
    let handler = async |message: Message, outbox: Outbox, State(to): State<String>| {
        outbox.publish(numbered(&to, message.redelivered().into()));
        if message.redelivered() { Ok(()) } else { Err("no luck") }
    };
    let container = builder.start(handler).await.unwrap();
    eventually(async || container.status().succeeded == 1).await;
    lab.finish(&container, &input).await;
    assert_eq!(numbers(&lab.read(&output, 1).await), [1]);
}

async fn a_failure_is_parked_and_that_ack_is_committed(lab: &Lab) {
    let (builder, input, output) = pipeline(lab, 2).await;
    lab.publish([Publication::to_queue(&input).body("{")]).await;
    let container = builder.start(forward).await.unwrap();
    lab.parked(&input, 1).await;
    lab.finish(&container, &input).await;
    assert_each_once(lab, &output, 2).await;
}

async fn manual_acks_are_committed(lab: &Lab) {
    let (builder, input, _) = pipeline(lab, 10).await;
    let container = builder.start(async |ack: Ack| ack.ack()).await.unwrap();
    eventually(async || container.status().succeeded == 10).await;
    lab.finish(&container, &input).await;
}

async fn messages_that_finish_during_a_commit_share_the_next(lab: &Lab) {
    let (builder, _, output) = pipeline(lab, 1000).await;
    lab.delay(ms(10));
    let _container = builder.concurrency(16).start(forward).await.unwrap();
    assert_each_once(lab, &output, 1000).await;
    assert!(commits(lab) < 100, "{} commits", commits(lab));
}

async fn an_ack_batch_is_one_commit(lab: &Lab) {
    let (builder, _, output) = pipeline(lab, 25).await;
    let _container = builder.ack_batch(10, secs(20)).start(forward).await.unwrap();
    sleep(secs(10)).await;
    assert_eq!((commits(lab), lab.memory().queue(&output).ready), (2, 20));
    assert_each_once(lab, &output, 25).await;
    assert_eq!(commits(lab), 3);
}

async fn a_consumer_batch_is_one_commit(lab: &Lab) {
    let (builder, input, output) = pipeline(lab, 30).await;
    let handler = async |batch: Batch<Message>, outbox: Outbox, State(to): State<String>| {
        outbox.publish(numbered(&to, batch.len()));
        sleep(ms(10)).await;
    };
    let _container = builder.batch(10, secs(1)).start(handler).await.unwrap();
    lab.memory().drained(&input).await;
    assert_eq!((numbers(&lab.read(&output, 3).await), commits(lab)), (vec![10; 3], 3));
}

async fn a_loss_at_any_step_neither_drops_nor_doubles_the_output(lab: &Lab) {
    lab.delay(ms(4));
    for call in [CallKind::Publish, CallKind::Settle, CallKind::Commit] {
        let (builder, input, output) = pipeline(lab, 500).await;
        let container = builder.concurrency(4).start(forward).await.unwrap();
        let events = Events::of(&container);
        sleep(ms(20)).await;
        lab.memory().cut_at_next(call, 3);
        lab.memory().drained(&input).await;
        lab.finish(&container, &input).await;
        assert_eq!(events.failures().len(), 3, "{call:?}");
        assert_each_once(lab, &output, 500).await;
    }
}

async fn a_producer_batch_commits_all_its_output_with_its_ack(lab: &Lab) {
    let (builder, input, output) = pipeline(lab, 0).await;
    lab.publish([producer_batch(&input, &["0", "1", "2"]), numbered(&input, 3)]).await;
    let handler = async |item: Json<usize>, outbox: Outbox, to: State<String>| {
        sleep(secs([1, 10, 10, 5][*item])).await;
        forward(item, outbox, to).await;
    };
    let _container = builder.concurrency(2).start(handler).await.unwrap();
    // The plain message has committed between two items.
    sleep(secs(8)).await;
    lab.cut();
    lab.memory().drained(&input).await;
    assert_eq!(numbers(&lab.memory().messages(&output)), [3, 0, 1, 2]);
}
