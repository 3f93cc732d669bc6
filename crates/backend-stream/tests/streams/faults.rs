//! What the native protocol survives.

use leveret::amqp::Publication;
use leveret_rig::{Node, Plugin};
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::site::{PATIENCE, Site, recovering};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_silent_peer_is_noticed() {
    let site = Site::native();
    site.write(0..10).await;
    let (container, seen) = site.watch(site.named()).await;
    seen.are(0..10).await;
    site.proxy().stall();
    recovering(&container, "did not answer").await;
    site.proxy().resume();
    site.write(10..20).await;
    seen.are(0..20).await;
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn reading_resumes_after_a_restart_of_the_broker() {
    let mut node = block_in_place(|| Node::builder().plugin(Plugin::Stream).start()).unwrap();
    let site = Site::on(&node);
    site.write(0..10).await;
    let (container, seen) = site.watch(site.named().single_active()).await;
    seen.are(0..10).await;
    block_in_place(|| node.restart()).unwrap();
    site.write(10..20).await;
    seen.are(0..20).await;
    container.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn reading_follows_the_leader_through_a_cluster() {
    let cluster =
        Node::builder().plugin(Plugin::Stream).config("stream.advertised_host = 127.0.0.1");
    let mut nodes = block_in_place(|| cluster.start_cluster(3)).unwrap();
    // A stream's first leader is the node on which it is declared.
    let (first, mut site) = (Site::on(&nodes[0]), Site::on(&nodes[1]));
    site.stream.clone_from(&first.stream);
    first.write(0..10).await;
    let (container, seen) = site.watch(site.named()).await;
    seen.are(0..10).await;
    block_in_place(|| nodes[0].kill()).unwrap();
    let message = Publication::to_queue(&site.stream).body("10");
    let write = async { while site.broker.publish(message.clone()).await.is_err() {} };
    timeout(PATIENCE, write).await.unwrap();
    seen.are_at_first(0..11).await;
    container.stop().await.unwrap();
}
