//! What the native protocol survives.

use leveret_rig::{Node, Plugin};
use tokio::task::block_in_place;

use crate::site::{Site, recovering};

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
