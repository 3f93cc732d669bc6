//! Handlers that take too long, and the signal that their work is no longer wanted.

use leveret::amqp::Queue;
use leveret::testkit::Fate;
use leveret::{Cancellation, Container, Message, Outcome, Settings};

use super::{attempts, delays, on_each_version};
use crate::harness::*;

on_every_broker!(a_lost_channel_cancels_as_void, a_stop_cancels_and_the_message_can_go_back);
in_memory!(
    a_job_that_outlasts_the_ack_timeout_is_told_and_parked,
    a_job_deaf_to_the_ack_timeout_takes_no_neighbour_with_it,
    the_ack_timeout_leads_to_delays_and_requeues_like_any_failure,
    a_timed_out_attempt_can_be_delayed,
    a_delivery_that_runs_out_of_time_goes_on_to_its_delays,
);

/// A container whose first call waits for the signal, and then opens the latch if `is_void` fits.
async fn await_signal(lab: &Lab, is_void: bool) -> (Container, String, Recorder, Latch) {
    let (queue, calls, told) = (lab.filled(1).await, Recorder::default(), Latch::default());
    let (recorder, latch) = (calls.clone(), told.clone());
    let handler = move |message: Message, signal: Cancellation| {
        let (call, latch) = (recorder.begin(&message), latch.clone());
        async move {
            if message.redelivered() {
                call.succeed();
                return Outcome::Ack;
            }
            signal.cancelled().await;
            if signal.is_cancelled() && signal.is_void() == is_void {
                latch.open();
            }
            Outcome::Requeue
        }
    };
    let container = lab.container(&queue).start(handler).await.unwrap();
    calls.wait_begun(1).await;
    assert!(!told.is_open());
    (container, queue, calls, told)
}

async fn a_lost_channel_cancels_as_void(lab: &Lab) {
    let (container, queue, calls, told) = await_signal(lab, true).await;
    lab.cut();
    calls.wait_succeeded(1).await;
    assert!(told.is_open());
    assert_eq!(attempts(&calls, 0), [1, 1], "a lost channel is not the message's fault");
    lab.finish(&container, &queue).await;
}

async fn a_stop_cancels_and_the_message_can_go_back(lab: &Lab) {
    let (container, queue, _, told) = await_signal(lab, false).await;
    container.stop().await.unwrap();
    assert!(told.is_open());
    lab.wait_ready(&queue, 1).await;
}

async fn a_job_that_outlasts_the_ack_timeout_is_told_and_parked(_: &Lab) {
    on_each_version(async |lab| {
        let (memory, queue, calls) =
            (lab.memory(), lab.queue(Queue::quorum).await, Recorder::default());
        memory.set_ack_timeout(secs(60));
        let recorder = calls.clone();
        let handler = move |message: Message, signal: Cancellation| {
            let call = recorder.begin(&message);
            async move {
                tokio::time::timeout(secs(180), signal.cancelled()).await.ok();
                drop(call);
            }
        };
        let container = lab.container(&queue).start(handler).await.unwrap();
        let events = Events::of(&container);
        let fate = memory.with_patience(secs(3600)).fate(memory.publish(numbered(&queue, 0))).await;
        assert!(matches!(&fate, Fate::Parked { reason, .. } if reason.contains("ack timeout")));
        assert_eq!(attempts(&calls, 0), [1, 2, 3]);
        assert!(calls.all().iter().all(|call| call.ended.unwrap() - call.began < secs(61)));
        assert!(events.failures().iter().any(|cause| cause.contains("consumer_timeout")));
    })
    .await;
}

async fn a_job_deaf_to_the_ack_timeout_takes_no_neighbour_with_it(_: &Lab) {
    on_each_version(async |lab| {
        for concurrency in [1, 4] {
            let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
            lab.memory().set_ack_timeout(secs(60));
            lab.fill(&queue, 0..10).await;
            let handler =
                calls.handler(|call| sleep(secs(if call.number == 0 { 1400 } else { 1 })));
            let builder = lab.container(&queue).concurrency(concurrency).prefetch(10);
            let _container = builder.start(handler).await.unwrap();
            assert_eq!(numbers(&lab.parked(&queue, 1).await), [0]);
            lab.memory().drained(&queue).await;
            assert_eq!(attempts(&calls, 0), [1, 2, 3]);
            assert!((1..10).all(|number| calls.of(number).iter().any(|call| call.succeeded)));
        }
    })
    .await;
}

async fn the_ack_timeout_leads_to_delays_and_requeues_like_any_failure(lab: &Lab) {
    lab.memory().set_ack_timeout(secs(60));
    for is_spring in [true, false] {
        let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
        let handler = calls.handler(|call| {
            sleep(secs(if call.attempt == 1 && !call.redelivered { 600 } else { 1 }))
        });
        let builder = match is_spring {
            true => Container::configured(&lab.broker, Settings::spring_defaults()).queue(&queue),
            false => lab.container(&queue).retry(delays([secs(60)])),
        };
        let _container = builder.start(handler).await.unwrap();
        let fate = lab.memory().fate(lab.memory().publish(numbered(&queue, 0))).await;
        assert_eq!((fate, calls.count()), (Fate::Acked, 2));
    }
}

async fn a_timed_out_attempt_can_be_delayed(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let handler = calls.handler(|call| sleep(secs(if call.attempt == 1 { 100 } else { 1 })));
    let builder = lab.container(&queue).handler_timeout(secs(5)).retry(delays([secs(60)]));
    let container = builder.start(handler).await.unwrap();
    calls.wait_succeeded(1).await;
    let [first, second] = &calls.all()[..] else { panic!("{:?}", calls.all()) };
    assert_eq!((first.succeeded, (second.began - first.began).as_secs()), (false, 65));
    lab.finish(&container, &queue).await;
}

async fn a_delivery_that_runs_out_of_time_goes_on_to_its_delays(lab: &Lab) {
    let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
    let retry = leveret::Retry::default().delays(vec![secs(60)]);
    let container = lab.container(&queue).retry(retry).start(calls.behind(&Latch::default()));
    let container = container.await.unwrap();
    let events = Events::of(&container);
    let fate = lab.memory().fate(lab.memory().publish(numbered(&queue, 0))).await;
    assert!(matches!(fate, Fate::Parked { attempts: 4, .. }), "{fate:?}");
    assert_eq!(events.failures(), [""; 0], "the broker's timeout never struck");
}
