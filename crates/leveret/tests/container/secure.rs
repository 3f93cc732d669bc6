//! TLS, separate login fields, and secrets that expire.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use leveret::amqp::Queue;
use leveret::backend::ErrorKind;
use leveret::{Broker, BrokerBuilder, Client, Config, Container, Credentials};
use leveret_rig::{Certificates, Node, Plugin};
use rcgen::KeyPair;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};

use crate::harness::*;

in_memory!(
    a_secret_is_renewed_in_time_and_fetched_again_to_reconnect,
    a_callback_that_fails_or_panics_is_named_and_asked_again,
);

#[test]
fn a_bad_tls_setting_fails_the_build_and_names_the_file() {
    let files = Certificates::new().unwrap();
    let (path, secure) = (|name| files.path(name), || Broker::builder("amqps://localhost"));
    let identity =
        |chain, key| secure().ca_file(path("ca")).client_certificate(path(chain), path(key));
    identity("app", "app.key").build().unwrap();
    for (builder, expected) in [
        (secure().ca_file(path("absent")), "absent\": No such file"),
        (secure().ca_file(path("app.key")), "app.key\" holds no certificate"),
        (identity("app", "ca"), "ca\" holds no unencrypted private key"),
        (identity("app", "server.key"), "server.key\" cannot be used with"),
        (secure().ca_file(path("ca")).failover("amqp://localhost"), "write amqps://"),
        (secure().ca_file(path("ca")).login_by_certificate(), "needs a client certificate"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_url_in_place_of_the_client_is_refused_and_not_shown() {
    let url = "amqp://app:s3cret@localhost";
    let keys = serde_json::json!({"connection": {"url": url, "password": "s3cret", "username": "app", "backend": url}});
    let config: Config = serde_json::from_value(keys).unwrap();
    let error = Broker::configured(&config.connection).unwrap_err();
    let shown = format!("{error} {error:?} {config:?}");
    assert!(shown.contains("`backend`") && !shown.contains("s3cret"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn the_connect_timeout_ends_the_wait_for_a_silent_host() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://{}", silent.local_addr().unwrap());
    for client in [Client::Lapin, Client::Amqprs] {
        let broker = Broker::builder(&url).backend(client).connect_timeout(secs(77));
        let error = broker.build().unwrap().inspect_queue("any").await.unwrap_err();
        assert!(error.to_string().contains("within 77s"), "{error}");
    }
}

/// One node serves all of these, since it takes seconds to start.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn tls_and_logins_work_alike_on_both_clients() {
    let (files, signer) = (
        Certificates::new().unwrap(),
        Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()),
    );
    fs::write(files.path("signer"), signer.public_key_pem()).unwrap();
    let config = format!(
        "ssl_options.verify = verify_peer
         ssl_options.fail_if_no_peer_cert = true
         ssl_cert_login_from = common_name
         auth_mechanisms.1 = PLAIN
         auth_mechanisms.2 = EXTERNAL
         auth_backends.1 = internal
         auth_backends.2 = rabbit_auth_backend_oauth2
         auth_oauth2.resource_server_id = rabbitmq
         auth_oauth2.default_key = test
         auth_oauth2.signing_keys.test = {signer}
         default_vhost = a/b
         default_user = app
         default_pass = app",
        signer = files.path("signer").display()
    );
    let node = Node::builder().tls(&files).plugin(Plugin::CertificateLogin).plugin(Plugin::OAuth2);
    let node = config.lines().fold(node, |node, line| node.config(line.trim())).start().unwrap();
    let port = node.tls_address().port();
    node.ctl(&["change_password", "app", "#$@/%"]).unwrap();
    let on = async |client| {
        let at = |url: String| {
            Broker::builder(url).backend(client).vhost("a/b").connect_timeout(secs(60))
        };
        verifies_both_ends(|host| at(format!("amqps://{host}:{port}")), &files).await;
        connects_by_a_config_file(client, port, &files).await;
        let encoded = format!("amqp://app:%23$%40%2F%25@{}/a%2Fb", node.address());
        round_trip(Broker::builder(encoded).backend(client)).await;
        outlives_its_tokens(at(node.url()), signer.clone()).await;
    };
    tokio::join!(on(Client::Lapin), on(Client::Amqprs));
}

/// A body that fills the socket's buffers, out and back.
async fn round_trip(broker: BrokerBuilder) {
    let (broker, queue) = (broker.build().unwrap(), format!("q{}", fastrand::u64(..)));
    let (seen, mut sizes) = tokio::sync::mpsc::unbounded_channel();
    broker.declare(Queue::durable(&queue)).await.unwrap();
    broker.publish(numbered(&queue, 0).body(vec![1; 8 << 20])).await.unwrap();
    let handler =
        move |message: leveret::Message| std::future::ready(seen.send(message.body().len()));
    let container = Container::builder(&broker).queue(&queue).start(handler).await.unwrap();
    assert_eq!(sizes.recv().await, Some(8 << 20));
    container.stop().await.unwrap();
}

async fn verifies_both_ends(at: impl Fn(&str) -> BrokerBuilder, files: &Certificates) {
    let anonymous = |host, ca| at(host).ca_file(files.path(ca)).login("app", "#$@/%");
    let known =
        |host, ca| anonymous(host, ca).client_certificate(files.path("app"), files.path("app.key"));
    round_trip(known("127.0.0.1", "ca")).await;
    let external = known("127.0.0.1", "ca").login("nobody", "").login_by_certificate();
    assert_eq!(external.build().unwrap().inspect_queue("absent").await.unwrap(), None);
    for (broker, expected) in [
        (known("127.0.0.1", "other"), "UnknownIssuer"),
        (known("localhost", "ca"), "not valid for name"),
        (anonymous("127.0.0.1", "ca"), "client certificate"),
    ] {
        let error = broker.build().unwrap().inspect_queue("any").await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.kind(), Some(ErrorKind::Tls));
    }
    let by_system = async { at("127.0.0.1").build()?.inspect_queue("any").await };
    let error = by_system.await.unwrap_err().to_string();
    assert!(error.contains("`ca_file`"), "{error}");
}

async fn connects_by_a_config_file(client: Client, port: u16, files: &Certificates) {
    let [ca, chain, key] = ["ca", "app", "app.key"].map(|name| files.path(name));
    // The URL has no login, so only the certificate can get in.
    let text = format!(
        "[connection]
         url = 'amqps://127.0.0.1:{port}'
         vhost = 'a/b'
         backend = '{client}'
         connect_timeout = '60s'
         [connection.tls]
         ca_file = {ca:?}
         cert_file = {chain:?}
         key_file = {key:?}
         login_by_certificate = true"
    );
    let file = files.path(&format!("{client}.toml"));
    fs::write(&file, text).unwrap();
    let broker = Broker::configured(&Config::load(file).unwrap().connection).unwrap();
    assert_eq!(broker.build().unwrap().inspect_queue("absent").await.unwrap(), None);
}

fn token(signer: &KeyPair, lifetime: Duration) -> String {
    let expiry = (SystemTime::now() + lifetime).duration_since(UNIX_EPOCH).unwrap().as_secs() + 1;
    let scope = ["configure", "read", "write"].map(|right| format!("rabbitmq.{right}:*/*"));
    let claims =
        serde_json::json!({"sub": "app", "aud": "rabbitmq", "exp": expiry, "scope": scope});
    let [head, claims] =
        [r#"{"alg":"ES256"}"#, &claims.to_string()].map(|part| BASE64.encode(part));
    let (text, random) = (format!("{head}.{claims}"), SystemRandom::new());
    let algorithm = &ECDSA_P256_SHA256_FIXED_SIGNING;
    let key = EcdsaKeyPair::from_pkcs8(algorithm, signer.serialized_der(), &random).unwrap();
    format!("{text}.{}", BASE64.encode(key.sign(&random, text.as_bytes()).unwrap()))
}

async fn outlives_its_tokens(broker: BrokerBuilder, signer: Arc<KeyPair>) {
    const LIFETIME: Duration = secs(10);
    let broker = broker.credentials(move || {
        // Renewed every second, so that a busy machine cannot make a renewal late.
        let credentials = Credentials::new("", token(&signer, LIFETIME)).valid_for(secs(2));
        std::future::ready(Ok::<_, String>(credentials))
    });
    let (broker, queue) = (broker.build().unwrap(), format!("q{}", fastrand::u64(..)));
    // It goes with its connection, and a token that has expired may not declare.
    let exclusive = Queue::exclusive(&queue);
    broker.declare(exclusive.clone()).await.unwrap();
    broker.publish(numbered(&queue, 0)).await.unwrap();
    sleep(LIFETIME + secs(2)).await;
    assert_eq!(broker.declare(exclusive).await.unwrap().unwrap().ready, 1);
}

async fn a_secret_is_renewed_in_time_and_fetched_again_to_reconnect(lab: &Lab) {
    let (memory, asked) =
        (lab.memory().clone(), Arc::<parking_lot::Mutex<Vec<Instant>>>::default());
    let log = asked.clone();
    let broker = lab.broker_at(lab.url()).credentials(move || {
        // Only the newest token is accepted.
        let token = format!("token {}", log.lock().len());
        log.lock().push(Instant::now());
        memory.add_user("app", &token);
        std::future::ready(Ok::<_, String>(Credentials::new("app", token).valid_for(secs(60))))
    });
    let (broker, queue, calls) =
        (broker.build().unwrap(), lab.filled(0).await, Recorder::default());
    let container = Container::builder(&broker).queue(&queue).start(calls.taking(secs(1)));
    let container = container.await.unwrap();
    let events = Events::of(&container);
    lab.fill(&queue, 0..300).await;
    calls.wait_succeeded(300).await;
    assert!(
        asked.lock().len() >= 10 && asked.lock().windows(2).all(|at| at[1] - at[0] <= secs(31))
    );
    assert_eq!(events.failures(), [""; 0]);

    sleep(secs(1)).await;
    lab.memory().add_user("app", "a token that nobody has");
    lab.cut();
    lab.fill(&queue, [300]).await;
    calls.wait_succeeded(301).await;
    lab.finish(&container, &queue).await;
    calls.assert_each_once(301);
    sleep(secs(1)).await;
    let at_stop = asked.lock().len();
    sleep(secs(600)).await;
    assert_eq!(asked.lock().len(), at_stop, "a renewal outlived its connection");
}

async fn a_callback_that_fails_or_panics_is_named_and_asked_again(lab: &Lab) {
    let calls = Arc::<AtomicUsize>::default();
    let count = calls.clone();
    let broker = lab.broker_at(lab.url()).credentials(move || {
        let call = count.fetch_add(1, SeqCst);
        async move {
            match call {
                0 | 4 | 5 => Err("the vault is sealed"),
                1 => panic!("on purpose"),
                2 => std::future::pending().await,
                _ => Ok(Credentials::new("app", "secret").valid_for(secs(60))),
            }
        }
    });
    let broker = broker.build().unwrap();
    for expected in ["callback failed: the vault is sealed", "callback panicked", "did not answer"]
    {
        let error = broker.inspect_queue("any").await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    broker.inspect_queue("any").await.unwrap();
    sleep(secs(59)).await;
    assert_eq!(calls.load(SeqCst), 7, "two renewals fail, and the third is still in time");
    lab.memory().add_user("app", "another secret");
    sleep(secs(30)).await;
    assert_eq!(lab.connections(), 0, "a refused secret ends the connection");
}
