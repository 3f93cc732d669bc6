//! Super streams, and consumers that take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leveret::amqp::Publication;
use leveret::stream::SuperStream;
use leveret::{Container, Message};
use tokio::sync::Barrier;
use tokio::time::{sleep, timeout};

use crate::site::{PATIENCE, Seen, Site, number};

crate::on_each! { [memory, native]:
    three_containers_take_a_partition_each,
    a_standby_takes_over_where_the_active_one_stopped,
    joining_and_leaving_repeat_nothing_and_keep_order,
}

crate::on_each! { [memory, native, lapin]:
    partitions_run_in_parallel,
    a_missing_super_stream_is_named,
}

async fn declare(site: &Site) {
    site.broker.declare_super_stream(&SuperStream::new(&site.stream, 3)).await.unwrap();
}

/// Writes the same numbers to each of the three partitions.
async fn write(site: &Site, numbers: Range<u64>) {
    let message = |n: u64, key| Publication::to_exchange(&site.stream, key).body(n.to_string());
    let all = numbers.flat_map(|n| ["0", "1", "2"].map(|key| message(n, key)));
    site.broker.publish_all(&all.collect::<Vec<_>>()).await.unwrap();
}

/// Who handled which number of which partition.
type Handled = (usize, String, u64);

async fn join(site: &Site, member: usize, seen: &Seen<Handled>) -> Container {
    let seen = seen.clone();
    let handler = move |message: Message| {
        let seen = seen.clone();
        async move {
            sleep(Duration::from_millis(1)).await;
            seen.push((member, message.queue().into(), number(&message)));
        }
    };
    site.named().read_super_stream(&site.stream).await.unwrap().start(handler).await.unwrap()
}

async fn three_containers_take_a_partition_each(site: Site) {
    declare(&site).await;
    let (seen, mut containers) = (Seen::new(), Vec::new());
    for member in 0..3 {
        containers.push(join(&site, member, &seen).await);
    }
    // A hand-over has no signal, so this goes on until one round comes out even.
    let spread = async {
        for round in 0.. {
            write(&site, round..round + 1).await;
            let seen = seen.count(3 * (round as usize + 1)).await;
            let members = seen.iter().filter(|(.., n)| *n == round).map(|(member, ..)| member);
            if members.collect::<BTreeSet<_>>().len() == 3 {
                break;
            }
        }
    };
    timeout(PATIENCE, spread).await.expect("each container gets one partition");
    for container in containers {
        container.stop().await.unwrap();
    }
}

async fn partitions_run_in_parallel(site: Site) {
    declare(&site).await;
    write(&site, 0..1).await;
    let (seen, all_three) = (Seen::new(), Arc::new(Barrier::new(3)));
    let handler = {
        let seen = seen.clone();
        move |message: Message| {
            let (seen, all_three) = (seen.clone(), all_three.clone());
            async move {
                all_three.wait().await;
                seen.push(message.queue().to_owned());
            }
        }
    };
    let builder = site.named().read_super_stream(&site.stream).await.unwrap();
    let container = builder.start(handler).await.unwrap();
    let partitions = [0, 1, 2].map(|index| format!("{}-{index}", site.stream));
    assert_eq!(BTreeSet::from_iter(seen.count(3).await), partitions.into());
    container.stop().await.unwrap();
}

async fn a_missing_super_stream_is_named(site: Site) {
    let error = site.named().read_super_stream(&site.stream).await.unwrap_err().to_string();
    assert!(error.contains(&site.stream) && error.contains("does not exist"), "{error}");
}

async fn a_standby_takes_over_where_the_active_one_stopped(site: Site) {
    site.write(0..10).await;
    let (active, first) = site.watch(site.named().single_active()).await;
    let (standby, second) = site.watch(site.named().single_active()).await;
    site.write(10..20).await;
    first.are(0..20).await;
    active.stop().await.unwrap();
    site.write(20..30).await;
    second.are(20..30).await;
    standby.stop().await.unwrap();
}

async fn joining_and_leaving_repeat_nothing_and_keep_order(site: Site) {
    declare(&site).await;
    let seen = Seen::new();
    let mut containers = vec![join(&site, 0, &seen).await];
    for round in 1..=4 {
        write(&site, (round - 1) * 200..round * 200).await;
        seen.count((round as usize - 1) * 600 + 30).await;
        match round {
            1 | 2 => containers.push(join(&site, round as usize, &seen).await),
            _ => containers.remove(0).stop().await.unwrap(),
        }
    }
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for (_, partition, number) in seen.count(2400).await {
        partitions.entry(partition).or_default().push(number);
    }
    assert_eq!(Vec::from_iter(partitions.into_values()), vec![Vec::from_iter(0..800); 3]);
    containers[0].stop().await.unwrap();
}
