//! Concurrency that moves: by hand, by the adaptive scaler and by Spring's rule.

use futures_util::FutureExt;
use leveret::scaler::{Load, Scale, Scaler, SpringScaler};
use leveret::{Container, Error, Event, Failure, HealthState, Layout, Prefetch};

use crate::harness::*;

on_every_broker!(the_range_can_change_while_running, a_burst_raises_the_concurrency);
in_memory!(
    a_bad_range_is_refused_and_changes_nothing,
    slow_jobs_reach_the_maximum_in_seconds,
    a_trickle_brings_it_back_to_the_minimum_for_good,
    a_burst_takes_little_more_than_the_ideal_time,
    finds_the_knee_of_a_downstream,
    an_overloaded_downstream_cuts_it,
    springs_rule_adds_one_consumer_in_ten_seconds_and_drops_one_a_minute,
    a_scaler_of_ones_own_is_clamped,
    a_scaler_that_panics_stops_the_container_and_says_so,
);

const SCALING_LAYOUTS: [Layout; 2] = [Layout::Pooled, Layout::Simple];

/// The concurrency after each change.
fn steps(events: &Events) -> Vec<usize> {
    let step = |event| if let Event::Scaled { to, .. } = event { Some(to) } else { None };
    events.all().into_iter().filter_map(step).collect()
}

async fn the_range_can_change_while_running(lab: &Lab) {
    for layout in SCALING_LAYOUTS {
        let (queue, calls, latch) = (lab.filled(60).await, Recorder::default(), Latch::default());
        let held = latch.clone();
        let handler = calls.handler(move |_| held.opened().then(|()| sleep(ms(1))));
        let container = lab.container(&queue).layout(layout).concurrency(2).start(handler).await;
        let container = container.unwrap();
        let events = Events::of(&container);
        calls.wait_begun(2).await;
        container.set_concurrency(5..=6).unwrap();
        calls.wait_begun(5).await;
        container.set_concurrency(1).unwrap();
        eventually(async || steps(&events).last() == Some(&1)).await;
        assert!(calls.running() >= 5, "no handler is interrupted");
        latch.open();
        calls.wait_succeeded(60).await;
        lab.wait_consumers(&queue, 1).await;
        assert!(calls.take_peak() <= 6);
        lab.fill(&queue, 60..80).await;
        calls.wait_succeeded(80).await;
        lab.finish(&container, &queue).await;
        assert_eq!((calls.take_peak(), calls.count()), (1, 80), "{layout:?}");
    }
}

async fn a_bad_range_is_refused_and_changes_nothing(lab: &Lab) {
    let container = lab.container(&lab.filled(0).await).concurrency(3).start(async || {}).await;
    let container = container.unwrap();
    let error = container.set_concurrency(0..=4).unwrap_err();
    assert!(matches!(error, Error::Setting { name: "concurrency", .. }), "{error}");
    sleep(secs(1)).await;
    assert_eq!(container.status().concurrency, 3);
}

async fn a_burst_raises_the_concurrency(lab: &Lab) {
    let (queue, calls, latch) = (lab.filled(200).await, Recorder::default(), Latch::default());
    let container = lab.container(&queue).concurrency(1..=16).start(calls.behind(&latch)).await;
    let container = container.unwrap();
    let events = Events::of(&container);
    calls.wait_begun(16).await;
    eventually(async || steps(&events) == [2, 4, 8, 16]).await;
    latch.open();
    calls.wait_succeeded(200).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(200);
    assert_eq!(calls.take_peak(), 16);
}

async fn slow_jobs_reach_the_maximum_in_seconds(lab: &Lab) {
    for (layout, prefetch) in [
        (Layout::Pooled, Prefetch::Auto),
        (Layout::Simple, Prefetch::Auto),
        (Layout::Simple, Prefetch::Fixed(1)),
        (Layout::Pooled, Prefetch::Fixed(1)),
    ] {
        let (queue, calls, began) = (lab.filled(500).await, Recorder::default(), Instant::now());
        let builder = lab.container(&queue).concurrency(1..=10).layout(layout).prefetch(prefetch);
        let _container = builder.start(calls.taking(secs(2))).await.unwrap();
        calls.wait_succeeded(500).await;
        assert_eq!(calls.take_peak(), 10, "{layout:?}, {prefetch:?}");
        assert!(began.elapsed() < secs(115), "{layout:?}, {prefetch:?}: {:?}", began.elapsed());
        assert_eq!(calls.count(), 500);
    }
}

async fn a_trickle_brings_it_back_to_the_minimum_for_good(lab: &Lab) {
    for layout in SCALING_LAYOUTS {
        let (queue, calls) = (lab.filled(1000).await, Recorder::default());
        let handler = calls.handler(|call| sleep(if call.number < 1000 { ms(50) } else { ms(1) }));
        let builder = lab.container(&queue).concurrency(1..=10).layout(layout);
        let container = builder.start(handler).await.unwrap();
        calls.wait_succeeded(1000).await;
        assert_eq!(calls.take_peak(), 10);
        let trickle = async |numbers: std::ops::Range<usize>| {
            for number in numbers {
                lab.fill(&queue, [number]).await;
                sleep(ms(10)).await;
            }
        };
        trickle(1000..4000).await;
        assert_eq!(container.status().concurrency, 1, "{layout:?}");
        drop(container.events());
        let events = Events::of(&container);
        trickle(4000..7000).await;
        assert_eq!(steps(&events), [0; 0], "{layout:?} flaps");
        calls.assert_each_once(7000);
    }
}

async fn a_burst_takes_little_more_than_the_ideal_time(lab: &Lab) {
    lab.delay(ms(2));
    for layout in SCALING_LAYOUTS {
        let (queue, calls, began) = (lab.filled(20_000).await, Recorder::default(), Instant::now());
        let builder = lab.container(&queue).concurrency(1..=64).layout(layout);
        let _container = builder.start(calls.taking(ms(20))).await.unwrap();
        calls.wait_succeeded(20_000).await;
        let ratio = began.elapsed().div_duration_f64(ms(20) * 20_000 / 64);
        assert!(ratio < 1.15, "{layout:?}: {ratio}");
    }
}

async fn finds_the_knee_of_a_downstream(lab: &Lab) {
    let (queue, calls, began) = (lab.filled(20_000).await, Recorder::default(), Instant::now());
    let downstream = calls.clone();
    let handler = calls.handler(move |_| {
        let at_once = downstream.running().max(16) as f64;
        sleep(ms(20).mul_f64(at_once / 16.0 * (1.0 + (at_once - 16.0) / 32.0)))
    });
    let _container = lab.container(&queue).concurrency(1..=256).start(handler).await.unwrap();
    calls.wait_succeeded(20_000).await;
    let share = (ms(20) * 20_000 / 16).div_duration_f64(began.elapsed());
    assert!(share > 0.85, "{share} of the best rate");
}

async fn an_overloaded_downstream_cuts_it(lab: &Lab) {
    let (queue, calls) = (lab.filled(5000).await, Recorder::default());
    let downstream = calls.clone();
    let handler = calls.handler(move |_| {
        let is_refused = downstream.running() > 10;
        async move {
            sleep(ms(20)).await;
            if is_refused { Err(Failure::overloaded("429")) } else { Ok(()) }
        }
    });
    let container = lab.container(&queue).concurrency(1..=200).start(handler).await.unwrap();
    lab.memory().drained(&queue).await;
    let status = container.status();
    assert!(status.failed < 500 && status.concurrency < 20, "{status:?}");
}

async fn springs_rule_adds_one_consumer_in_ten_seconds_and_drops_one_a_minute(lab: &Lab) {
    let (queue, calls) = (lab.filled(2000).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(1..=4).scaler(SpringScaler::default());
    let container = builder.prefetch(1).start(calls.taking(ms(100))).await.unwrap();
    let reaches = async |container: &Container, consumers| {
        let began = Instant::now();
        while container.status().concurrency != consumers {
            sleep(ms(10)).await;
        }
        let took = began.elapsed();
        lab.wait_consumers(&queue, consumers).await;
        took
    };
    assert!((ms(1190)..=ms(1220)).contains(&reaches(&container, 2).await), "the 12th busy round");
    for consumers in [3, 4] {
        assert!((secs(10)..ms(11_300)).contains(&reaches(&container, consumers).await));
    }
    lab.memory().drained(&queue).await;
    assert!((ms(11_800)..ms(12_100)).contains(&reaches(&container, 3).await), "the 12th empty one");
    for consumers in [2, 1] {
        assert!((secs(60)..secs(73)).contains(&reaches(&container, consumers).await));
    }
    calls.assert_each_once(2000);
}

struct Always(fn() -> usize);

impl Scaler for Always {
    fn on_load(&mut self, _: &Load) -> Option<Scale> {
        Some(Scale::new(self.0(), "always"))
    }
}

async fn a_scaler_of_ones_own_is_clamped(lab: &Lab) {
    let (queue, calls) = (lab.filled(50).await, Recorder::default());
    let builder = lab.container(&queue).concurrency(1..=5).scaler(Always(|| usize::MAX));
    let container = builder.start(calls.taking(secs(1))).await.unwrap();
    let events = Events::of(&container);
    events
        .wait(|event| matches!(event, Event::Scaled { from: 1, to: 5, reason: "always", .. }))
        .await;
    calls.wait_succeeded(50).await;
    assert_eq!(calls.take_peak(), 5);
}

async fn a_scaler_that_panics_stops_the_container_and_says_so(lab: &Lab) {
    let (queue, calls) = (lab.filled(50).await, Recorder::default());
    let builder = lab.container(&queue).scaler(Always(|| panic!("a bug")));
    let container = builder.start(calls.taking(secs(1))).await.unwrap();
    calls.wait_begun(1).await;
    container.set_concurrency(1..=5).unwrap();
    let error = container.stopped().await.unwrap_err();
    assert!(matches!(&error, Error::Panicked(text) if text.contains("a bug")), "{error}");
    assert_eq!(container.health().overall.state, HealthState::Stopped);
    assert_eq!((calls.succeeded(), lab.memory().queue(&queue).ready), (1, 49));
}
