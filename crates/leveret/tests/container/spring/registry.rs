//! Containers that start and stop together.

use leveret::{Error, Registration, Registry};

use super::*;

on_every_broker!(containers_share_one_connection);
in_memory!(
    phases_start_in_order_and_stop_in_reverse,
    groups_start_and_stop_by_themselves_and_can_start_again,
    a_failed_start_stops_what_it_had_started,
    one_that_never_started_stops_at_once_and_names_are_checked,
);

/// An entry that is named as its queue is.
fn entry(lab: &Lab, queue: &str) -> Registration {
    let (broker, name) = (lab.broker.clone(), queue.to_owned());
    Registration::new(queue, move || Container::builder(&broker).queue(&name).start(async || {}))
}

fn registry(entries: impl IntoIterator<Item = Registration>) -> Registry {
    let mut registry = Registry::new();
    entries.into_iter().for_each(|entry| registry.add(entry).unwrap());
    registry
}

async fn three_queues(lab: &Lab) -> [String; 3] {
    [lab.filled(0).await, lab.filled(0).await, lab.filled(0).await]
}

async fn containers_share_one_connection(lab: &Lab) {
    let queues = three_queues(lab).await;
    let registry = registry(queues.iter().map(|queue| entry(lab, queue)));
    registry.start().await.unwrap();
    assert_eq!(registry.containers().filter(|(_, c)| c.health().is_consuming()).count(), 3);
    assert_eq!(lab.connections(), 1);
    registry.stop().await.unwrap();
    eventually(async || lab.connections() == 0).await;
}

async fn phases_start_in_order_and_stop_in_reverse(lab: &Lab) {
    let [a, b, c] = &three_queues(lab).await;
    let registry = registry([entry(lab, a).phase(5), entry(lab, b).phase(-1), entry(lab, c)]);
    lab.delay(ms(10));
    registry.start().await.unwrap();
    let channel = |queue: &str| lab.memory().queue(queue).consumers[0].channel;
    let channels = [b, c, a].map(|queue| channel(queue));
    assert!(channels.is_sorted());
    registry.stop().await.unwrap();
    let mut closes = lab.memory().wire_log();
    closes.retain(|l| l.operation == Operation::Close && channels.contains(&l.channel));
    assert_eq!(Vec::from_iter(closes.iter().rev().map(|logged| logged.channel)), channels);
    assert!(closes.is_sorted_by(|earlier, later| earlier.at < later.at));
}

async fn groups_start_and_stop_by_themselves_and_can_start_again(lab: &Lab) {
    let queues @ [a, b, c] = &three_queues(lab).await;
    let on_demand = entry(lab, c).group("night").auto_start(false);
    let registry = registry([entry(lab, a), entry(lab, b).group("night"), on_demand]);
    let consumers = || queues.each_ref().map(|queue| consumer_tags(lab, queue).len());
    registry.start().await.unwrap();
    assert_eq!((consumers(), registry.get(c).is_none()), ([1, 1, 0], true));
    registry.start_group("night").await.unwrap();
    assert_eq!(consumers(), [1, 1, 1]);
    registry.stop_group("night").await.unwrap();
    assert_eq!(consumers(), [1, 0, 0]);
    registry.start_group(c).await.unwrap();
    assert_eq!(consumers(), [1, 0, 1]);
}

async fn a_failed_start_stops_what_it_had_started(lab: &Lab) {
    let [a, b, c] = &three_queues(lab).await;
    let (absent, last) = (entry(lab, "absent").phase(1), entry(lab, c).phase(2));
    let registry = registry([entry(lab, a), entry(lab, b).phase(1), absent, last]);
    assert!(matches!(registry.start().await, Err(Error::MissingQueue(_))));
    let states = Vec::from_iter(registry.containers().map(|(_, container)| state(&container)));
    assert_eq!(states, [HealthState::Stopped; 2]);
}

async fn one_that_never_started_stops_at_once_and_names_are_checked(lab: &Lab) {
    let mut registry = registry([entry(lab, "orders")]);
    registry.stop().await.unwrap();
    assert!(registry.add(entry(lab, "orders")).unwrap_err().to_string().contains("twice"));
    assert!(registry.start_group("order").await.unwrap_err().to_string().contains("\"order\""));
    assert_eq!(lab.connections(), 0);
}
