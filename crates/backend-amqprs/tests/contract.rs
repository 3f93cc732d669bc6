//! The contract suite, and what is particular to amqprs, on a real broker.

use leveret_amqprs::Amqprs;
use leveret_core::backend::{Backend, Endpoint, ErrorKind};
use leveret_testkit::contract::endpoint_from_env;

leveret_testkit::backend_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Amqprs::new(), endpoint_from_env()),
    flavor = "multi_thread",
    worker_threads = 2
);

leveret_testkit::network_contract!(
    #[ignore = "needs RabbitMQ; run cargo xtask ci"]
    (Amqprs::new(), endpoint_from_env())
);

#[tokio::test]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn a_wrong_password_is_named_and_not_shown() {
    let Endpoint { host, port, .. } = endpoint_from_env();
    let endpoint = format!("amqp://guest:s3cret@{host}:{port}").parse().unwrap();
    let error = Amqprs::new().connect(&endpoint).await.err().expect("the login must fail");
    assert_eq!(error.kind(), ErrorKind::Login, "{error}");
    assert!(!format!("{error} {error:?}").contains("s3cret"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ; run cargo xtask ci"]
async fn the_channel_limit_falls_as_ids_leak() {
    let connection = Amqprs::new().connect(&endpoint_from_env()).await.unwrap();
    let survivor = connection.open_channel().await.unwrap();
    for left in (1..connection.channel_limit()).rev() {
        let refusal = connection.open_channel().await.unwrap().inspect_queue("missing").await;
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(connection.channel_limit(), left);
    }

    // Running out spares the connection, and the last id goes on being reused.
    let refusal = connection.open_channel().await.err().expect("no id is free");
    assert_eq!(refusal.kind(), ErrorKind::Channel);
    survivor.close().await.unwrap();
    connection.open_channel().await.unwrap().close().await.unwrap();
    connection.close().await.unwrap();
}
