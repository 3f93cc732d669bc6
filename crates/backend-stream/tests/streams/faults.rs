//! What the native protocol survives.

use std::fs;
use std::net::TcpListener;

use leveret::stream::Start;
use leveret_rig::{Node, Plugin};
use leveret_stream::Native;
use rcgen::generate_simple_self_signed;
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn tls_verifies_the_broker() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let certify = || generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (own, other) = (certify(), certify());
    fs::write(path("own"), own.cert.pem()).unwrap();
    fs::write(path("key"), own.signing_key.serialize_pem()).unwrap();
    fs::write(path("other"), other.cert.pem()).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let node = Node::builder()
        .plugin(Plugin::Stream)
        .config(format!("stream.listeners.ssl.1 = {address}"))
        .config("stream.advertised_tls_host = 127.0.0.1")
        .config(format!("ssl_options.certfile = {}", path("own").display()))
        .config(format!("ssl_options.keyfile = {}", path("key").display()));
    let node = block_in_place(|| node.start()).unwrap();
    let site = Site::on(&node);
    site.write(0..3).await;
    let trusting = |authority| {
        let native = Native::new().port(address.port()).tls(path(authority));
        site.broker.streams().protocol(native).start_at(Start::First)
    };

    let (container, seen) = site.watch(trusting("own")).await;
    seen.are(0..3).await;
    container.stop().await.unwrap();
    for (authority, cause) in [("other", "invalid peer certificate"), ("none", "TLS files")] {
        let error = trusting(authority).read(&site.stream).start(|| async {}).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
