//! TLS and logins, which are the broker's.

use leveret::backend::{Endpoint, ErrorKind};
use leveret::stream::Start;
use leveret::stream::protocol::Protocol;
use leveret::{Broker, backend::Tls};
use leveret_rig::{Certificates, Node, Plugin};
use leveret_stream::Native;
use tokio::io::AsyncReadExt;
use tokio::task::block_in_place;

use crate::site::Site;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn both_ends_are_verified_and_a_certificate_logs_in() {
    let files = Certificates::new().unwrap();
    let path = |name| files.path(name);
    let config = "ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         ssl_cert_login_from = common_name
         auth_mechanisms.1 = PLAIN
         auth_mechanisms.2 = EXTERNAL";
    let node = Node::builder().tls(&files).plugin(Plugin::Stream).plugin(Plugin::CertificateLogin);
    let node = config.lines().fold(node, |node, line| node.config(line.trim()));
    let node = block_in_place(|| node.start()).unwrap();
    node.ctl(&["add_user", "app", "app"]).unwrap();
    node.ctl(&["set_permissions", "app", ".*", ".*", ".*"]).unwrap();
    let (site, amqp) = (Site::on(&node), node.tls_address());
    site.write(0..3).await;

    let native = Native::new().port(node.stream_tls_address().port());
    let known = |login| {
        let broker = Broker::builder(format!("amqps://{login}@{amqp}")).ca_file(path("ca"));
        broker.client_certificate(path("app"), path("app.key"))
    };
    for broker in [known("guest:guest"), known("nobody:none").login_by_certificate()] {
        let streams = broker.build().unwrap().streams().protocol(native.clone());
        let (container, seen) = site.watch(streams.start_at(Start::First)).await;
        seen.are(0..3).await;
        container.stop().await.unwrap();
    }

    let identity = (path("app"), path("app.key"));
    for (password, authority, kind, cause) in [
        ("guest", "other", ErrorKind::Tls, "invalid peer certificate"),
        ("wrong", "ca", ErrorKind::Login, "password"),
    ] {
        let mut endpoint: Endpoint = format!("amqps://guest:{password}@{amqp}").parse().unwrap();
        endpoint.tls = Some(Tls::load(Some(path(authority)), Some(identity.clone())).unwrap());
        let error = native.partitions(&endpoint, "orders").await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_broker_that_is_reached_by_tls_gets_no_password_in_the_clear() {
    const TLS_HANDSHAKE: u8 = 22;
    let files = Certificates::new().unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut endpoint: Endpoint = "amqps://127.0.0.1".parse().unwrap();
    endpoint.tls = Some(Tls::load(Some(files.path("ca")), None).unwrap());
    let native = Native::new().port(listener.local_addr().unwrap().port());
    let first_byte = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let (asked, first_byte) = tokio::join!(native.partitions(&endpoint, "orders"), first_byte);
    assert_eq!((asked.is_err(), first_byte), (true, TLS_HANDSHAKE));
}
