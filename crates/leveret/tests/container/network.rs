//! Faults that only real sockets and a real broker have.

use leveret::amqp::Queue;
use leveret::{Broker, Client, Container, HealthState, Layout};
use leveret_rig::{Node, Proxy};
use tokio::task::block_in_place;

use crate::harness::*;

on_rabbitmq!(a_silent_connection_is_replaced, fails_over_between_hosts);

async fn a_silent_connection_is_replaced(lab: &Lab) {
    let (queue, calls) = (lab.filled(0).await, Recorder::default());
    let broker = lab.broker_at(&format!("{}?heartbeat=2", lab.url())).build().unwrap();
    let container = Container::builder(&broker).queue(&queue).start(calls.taking(ms(0))).await;
    let _container = container.unwrap();
    lab.proxy().stall();
    lab.fill(&queue, 0..10).await;
    calls.wait_succeeded(10).await;
    assert!(lab.proxy().accepted_connections() > 1);
}

async fn fails_over_between_hosts(lab: &Lab) {
    let (queue, calls) = (lab.filled(1).await, Recorder::default());
    let front = lab.proxy().address();
    let hosts = [(); 3].map(|()| Proxy::start(front).unwrap());
    let url = |host: &Proxy| lab.url().replace(&front.to_string(), &host.address().to_string());
    let take_down = |host: &Proxy| (host.refuse(), host.cut());
    let broker = lab.broker_at(&url(&hosts[0])).failover(url(&hosts[1])).failover(url(&hosts[2]));
    take_down(&hosts[0]);
    let builder = Container::builder(&broker.build().unwrap()).queue(&queue);
    let container = builder.start(calls.taking(ms(0))).await.unwrap();
    calls.wait_succeeded(1).await;

    take_down(&hosts[1]);
    lab.fill(&queue, [1]).await;
    calls.wait_succeeded(2).await;
    assert_eq!(hosts.each_ref().map(Proxy::open_connections), [0, 0, 1]);

    take_down(&hosts[2]);
    eventually(async || container.health().overall.state == HealthState::Recovering).await;
    hosts[0].accept().unwrap();
    lab.fill(&queue, [2]).await;
    calls.wait_succeeded(3).await;
    container.stop().await.unwrap();
}

/// One node serves both clients and both checks, since each boot takes seconds.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_real_restart_under_load_loses_nothing() {
    let mut node = block_in_place(|| Node::builder().start()).unwrap();
    block_in_place(|| {
        node.ctl(&["eval", ADD_AWKWARD_USER]).unwrap();
    });
    let url = format!("amqp://a%40b:%23$%40%2F%25@{}/x%2Fy", node.address());
    let (mut listeners, restarted) = (Vec::new(), Latch::default());
    for client in [Client::Lapin, Client::Amqprs] {
        for (describe, layout) in
            [(Queue::quorum as fn(_) -> _, Layout::Pooled), (Queue::durable, Layout::Simple)]
        {
            let (lab, calls) = (Lab::at(client, &url), Recorder::default());
            let queue = lab.queue(describe).await;
            lab.fill(&queue, 0..1000).await;
            // Slow until the restart, so that it comes in mid-run.
            let restarted = restarted.clone();
            let handler = calls.handler(move |_| {
                let done = tokio::time::timeout(ms(100), restarted.opened());
                async { drop(done.await) }
            });
            let builder = lab.container(&queue).concurrency(4).layout(layout);
            let container = builder.start(handler).await.unwrap();
            calls.wait_succeeded(4).await;
            listeners.push((lab, queue, calls, Events::of(&container), container, layout));
        }
    }
    block_in_place(|| node.restart()).unwrap();
    restarted.open();
    let operator = Broker::new(&url).unwrap();
    for (lab, queue, calls, events, container, layout) in listeners {
        calls.wait_succeeded(1000).await;
        assert!(!events.failures().is_empty());
        let expected = (0, if layout == Layout::Pooled { 1 } else { 4 });
        let counts =
            async || operator.inspect_queue(&queue).await.unwrap().map(|q| (q.ready, q.consumers));
        eventually(async || counts().await == Some(expected) && container.status().running == 0)
            .await;
        container.stop().await.unwrap();
        eventually(async || lab.connections() == 0).await;
    }
}

/// One call of `rabbitmqctl` and not three, since each takes a second.
const ADD_AWKWARD_USER: &str = r##"
    {User, Host, All} = {<<"a@b">>, <<"x/y">>, <<".*">>},
    ok = rabbit_vhost:add(Host, User),
    ok = rabbit_auth_backend_internal:add_user(User, <<"#$@/%">>, User),
    ok = rabbit_auth_backend_internal:set_permissions(User, Host, All, All, All, User)."##;
