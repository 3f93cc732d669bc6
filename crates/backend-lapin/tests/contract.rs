//! The contract suite, and what is particular to lapin, on a real broker.

use leveret_core::backend::{Backend, Endpoint, ErrorKind};
use leveret_lapin::Lapin;
use leveret_testkit::contract::endpoint_from_env;

leveret_testkit::backend_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Lapin::new(), endpoint_from_env()),
    flavor = "multi_thread",
    worker_threads = 2
);

leveret_testkit::network_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Lapin::new(), endpoint_from_env())
);

#[tokio::test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_wrong_password_is_a_refused_login() {
    let Endpoint { host, port, .. } = endpoint_from_env();
    let endpoint = format!("amqp://guest:s3cret@{host}:{port}").parse().unwrap();
    let error = Lapin::new().connect(&endpoint).await.err().expect("the login must fail");
    assert_eq!(error.kind(), ErrorKind::Login);
    assert!(error.to_string().contains("403 ACCESS_REFUSED"), "{error}");
    assert!(!format!("{error} {error:?}").contains("s3cret"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn the_ids_of_refused_channels_are_reused() {
    let connection = Lapin::new().connect(&endpoint_from_env()).await.unwrap();
    let limit = connection.channel_limit();
    for _ in 0..limit + 10 {
        let refusal = connection.open_channel().await.unwrap().inspect_queue("missing").await;
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(connection.channel_limit(), limit);
}
