//! TLS and logins, which are the broker's.

use std::fs;
use std::net::TcpListener;

use leveret::backend::{Endpoint, ErrorKind};
use leveret::stream::Start;
use leveret::stream::protocol::Protocol;
use leveret::{Broker, backend::Tls};
use leveret_rig::{Node, Plugin};
use leveret_stream::Native;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::AsyncReadExt;
use tokio::task::block_in_place;

use crate::site::Site;

/// Two authorities, and from the first a certificate for the broker and one for the user `guest`.
fn certificates() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, pem| fs::write(folder.path().join(name), pem).unwrap();
    let named = |name: &str| {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let [ca, _] = ["ca", "other"].map(|name| {
        let mut params = named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(name, issuer.pem());
        issuer
    });
    for name in ["server", "guest"] {
        let key = KeyPair::generate().unwrap();
        write(name, named(name).signed_by(&key, &ca).unwrap().pem());
        write(&format!("{name}.key"), key.serialize_pem());
    }
    folder
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn both_ends_are_verified_and_a_certificate_logs_in() {
    let folder = certificates();
    let path = |name| folder.path().join(name);
    let [amqp, stream] = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap());
    let config = format!(
        "listeners.ssl.1 = {amqp}
         stream.listeners.ssl.1 = {stream}
         stream.advertised_tls_host = 127.0.0.1
         ssl_options.cacertfile = {folder}/ca
         ssl_options.certfile = {folder}/server
         ssl_options.keyfile = {folder}/server.key
         ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         ssl_cert_login_from = common_name
         auth_mechanisms.1 = PLAIN
         auth_mechanisms.2 = EXTERNAL",
        folder = folder.path().display()
    );
    let node = Node::builder().plugin(Plugin::Stream).plugin(Plugin::CertificateLogin);
    let node = config.lines().fold(node, |node, line| node.config(line.trim()));
    let node = block_in_place(|| node.start()).unwrap();
    let site = Site::on(&node);
    site.write(0..3).await;

    let native = Native::new().port(stream.port());
    let known = |login| {
        let broker = Broker::builder(format!("amqps://{login}@{amqp}")).ca_file(path("ca"));
        broker.client_certificate(path("guest"), path("guest.key"))
    };
    for broker in [known("guest:guest"), known("nobody:none").login_by_certificate()] {
        let streams = broker.build().unwrap().streams().protocol(native.clone());
        let (container, seen) = site.watch(streams.start_at(Start::First)).await;
        seen.are(0..3).await;
        container.stop().await.unwrap();
    }

    let identity = (path("guest"), path("guest.key"));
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
    let folder = certificates();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut endpoint: Endpoint = "amqps://127.0.0.1".parse().unwrap();
    endpoint.tls = Some(Tls::load(Some(folder.path().join("ca")), None).unwrap());
    let native = Native::new().port(listener.local_addr().unwrap().port());
    let first_byte = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };
    let (asked, first_byte) = tokio::join!(native.partitions(&endpoint, "orders"), first_byte);
    assert_eq!((asked.is_err(), first_byte), (true, TLS_HANDSHAKE));
}
