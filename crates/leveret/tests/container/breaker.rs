//! The circuit breaker.

use leveret::amqp::Queue;
use leveret::{Concurrency, Event, Failure, HealthState, Layout, Outbox, Retry};

use crate::harness::*;

on_every_broker!(opens_in_an_outage_and_closes_after_it);
in_memory!(
    a_minutes_outage_parks_only_a_handful,
    an_outage_of_hours_loses_nothing_from_a_quorum_queue,
    messages_back_from_a_delay_do_not_hold_up_the_probes,
    a_long_outage_spends_single_attempts_only_on_probes,
    a_run_of_bad_messages_passes,
    scattered_and_permanent_failures_leave_it_closed,
    can_be_turned_off,
    output_that_cannot_be_published_opens_it,
);

fn parked(lab: &Lab, queue: &str) -> usize {
    lab.memory().queue(&format!("{queue}.parked")).ready
}

fn openings(events: &Events) -> usize {
    events.count(|event| matches!(event, Event::BreakerOpened))
}

async fn opens_in_an_outage_and_closes_after_it(lab: &Lab) {
    let (queue, calls, mended) = (lab.filled(200).await, Recorder::default(), Latch::default());
    let downstream = mended.clone();
    let builder = lab.container(&queue).concurrency(4).retry(Retry::attempts(1000));
    let container = builder.start(calls.failing(move |_| !downstream.is_open())).await.unwrap();
    let events = Events::of(&container);
    events.wait(|event| matches!(event, Event::BreakerOpened)).await;
    assert_eq!(container.health().overall.state, HealthState::Blocked);
    mended.open();
    calls.wait_succeeded(200).await;
    events.wait(|event| matches!(event, Event::BreakerClosed)).await;
    assert!(container.health().is_consuming());
    lab.finish(&container, &queue).await;
}

async fn messages_back_from_a_delay_do_not_hold_up_the_probes(lab: &Lab) {
    let (queue, calls) = (lab.filled(40).await, Recorder::default());
    let mended = Instant::now() + secs(70);
    let retry = Retry::default().delays(vec![secs(10), secs(300)]);
    let builder = lab.container(&queue).concurrency(1..=8).retry(retry);
    let _container = builder.start(calls.failing(move |call| call.began < mended)).await.unwrap();
    calls.wait_succeeded(30).await;
    let longest = calls.all().windows(2).map(|pair| pair[1].began - pair[0].began).max();
    assert!(longest < Some(secs(6)), "{longest:?} without an attempt");
}

async fn a_long_outage_spends_single_attempts_only_on_probes(lab: &Lab) {
    let queue = lab.filled(2000).await;
    let builder = lab.container(&queue).concurrency(4).prefetch(1000).retry(Retry::attempts(1));
    let _container = builder.start(Recorder::default().failing(|_| true)).await.unwrap();
    sleep(secs(28 * 60)).await;
    assert!(parked(lab, &queue) < 28 * 13, "{}", parked(lab, &queue));
}

async fn a_minutes_outage_parks_only_a_handful(lab: &Lab) {
    let wide = Concurrency::from(1..=64);
    for (concurrency, layout) in
        [(1.into(), Layout::Pooled), (wide, Layout::Pooled), (wide, Layout::Simple)]
    {
        let (queue, calls) = (lab.filled(10_000).await, Recorder::default());
        let outage = Instant::now() + secs(1)..Instant::now() + secs(61);
        let down = outage.clone();
        let handler = calls.handler(move |call| {
            let fails = down.contains(&call.began);
            async move {
                sleep(ms(10)).await;
                if fails { Err("the database is down") } else { Ok(()) }
            }
        });
        let builder = lab.container(&queue).concurrency(concurrency).layout(layout);
        let _container = builder.start(handler).await.unwrap();
        tokio::time::sleep_until(outage.end).await;
        let (held, left) = (lab.memory().queue(&queue).unacked, 10_000 - calls.succeeded());
        lab.memory().drained(&queue).await;
        let (parked, failed) = (parked(lab, &queue), calls.count() - calls.succeeded());
        let lost_time =
            outage.end.elapsed().saturating_sub(ms(10) * (left / concurrency.max) as u32);
        let seen = format!(
            "{concurrency:?} {layout:?}: {parked} parked, {failed} failed, {held} held, {lost_time:?} lost"
        );
        assert!(parked <= 10 && failed < 300 && held < 600 && lost_time < secs(8), "{seen}");
        assert_eq!(calls.succeeded() + parked, 10_000);
    }
}

async fn an_outage_of_hours_loses_nothing_from_a_quorum_queue(lab: &Lab) {
    for concurrency in [1, 8] {
        let (queue, calls) = (lab.queue(Queue::quorum).await, Recorder::default());
        lab.fill(&queue, 0..5000).await;
        let end = Instant::now() + secs(2 * 3600);
        let handler = calls.failing(move |call| call.began < end);
        let container =
            lab.container(&queue).concurrency(concurrency).start(handler).await.unwrap();
        let events = Events::of(&container);
        lab.memory().drained(&queue).await;
        assert_eq!(calls.succeeded() + parked(lab, &queue), 5000);
        assert!(parked(lab, &queue) < 1500, "{}", parked(lab, &queue));
        assert_eq!(events.failures(), [""; 0]);
    }
}

async fn a_run_of_bad_messages_passes(lab: &Lab) {
    for (concurrency, limit) in [(1, secs(300)), (8, secs(30))] {
        let (queue, calls, began) = (lab.filled(200).await, Recorder::default(), Instant::now());
        let handler = calls.failing(|call| (50..70).contains(&call.number));
        let container =
            lab.container(&queue).concurrency(concurrency).start(handler).await.unwrap();
        lab.memory().drained(&queue).await;
        assert!(began.elapsed() < limit, "{:?} at {concurrency}", began.elapsed());
        assert_eq!((calls.succeeded(), parked(lab, &queue)), (180, 20));
        assert!(container.health().is_consuming());
    }
}

async fn scattered_and_permanent_failures_leave_it_closed(lab: &Lab) {
    let (queue, calls) = (lab.filled(300).await, Recorder::default());
    let handler = calls.handler(async |call| match call.number {
        100..150 => Err(Failure::permanent("malformed")),
        number if number % 3 == 0 => Err("no luck".into()),
        _ => Ok(()),
    });
    let container = lab.container(&queue).concurrency(4).start(handler).await.unwrap();
    let events = Events::of(&container);
    lab.memory().drained(&queue).await;
    assert_eq!((openings(&events), parked(lab, &queue)), (0, 134));
}

async fn can_be_turned_off(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(100).await, Recorder::default(), Instant::now());
    let builder = lab.container(&queue).concurrency(4).circuit_breaker(false);
    let _container = builder.start(calls.failing(|_| true)).await.unwrap();
    lab.parked(&queue, 100).await;
    assert!(began.elapsed() < secs(5), "{:?}", began.elapsed());
}

async fn output_that_cannot_be_published_opens_it(lab: &Lab) {
    for concurrency in [1, 8] {
        let (queue, output) = (lab.filled(1000).await, lab.name());
        let to = output.clone();
        let handler = move |outbox: Outbox| {
            outbox.publish(numbered(&to, 0));
            async {}
        };
        let container =
            lab.container(&queue).concurrency(concurrency).start(handler).await.unwrap();
        sleep(secs(60)).await;
        let parked = parked(lab, &queue);
        assert!(parked <= 10 && container.status().succeeded == 0, "{parked} parked");
        lab.declare(Queue::durable(&output)).await;
        lab.wait_ready(&output, 1000 - parked).await;
    }
}
