//! What Spring AMQP's stream template writes.

use std::env;

use leveret::Message;
use leveret::amqp::Value;
use leveret::stream::SuperStream;
use tokio::process::Command;

use crate::site::{Seen, Site, stream_address, url};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ, Java and Maven; run cargo xtask ci"]
async fn the_spring_peer_declares_routes_and_writes_as_we_read() {
    let site = Site::native();
    let jar = env::var("LEVERET_SPRING_JAR").expect("set LEVERET_SPRING_JAR to the peer's jar");
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-jar", &jar, "stream", &url()]);
    java.args([&stream_address().port().to_string(), &site.stream]).kill_on_drop(true);
    assert!(java.status().await.unwrap().success());
    let layout = SuperStream::new(&site.stream, 3);
    site.broker.declare_super_stream(&layout).await.expect("the layouts are the same");

    let seen = Seen::new();
    let builder = site.named().read_super_stream(&site.stream).await.unwrap();
    let container = seen.record(builder, Message::clone).await;
    for message in seen.count(3).await {
        let properties = message.properties();
        let key = properties.message_id.unwrap();
        let partition = layout.publication(&key).routing_key;
        assert_eq!(message.queue(), format!("{}-{partition}", site.stream));
        assert_eq!(message.body(), format!(r#"{{"number":7,"note":"{key}"}}"#).as_bytes());
        assert_eq!(properties.content_type.as_deref(), Some("application/json"));
        assert_eq!(properties.correlation_id.as_deref(), Some("request 1"));
        assert_eq!(properties.reply_to.as_deref(), Some("replies"));
        assert_eq!(properties.timestamp, Some(1_700_000_000));
        for (name, value) in [
            ("__TypeId__", "leveret.peer.Interop$Item".into()),
            ("tenant", "café".into()),
            ("count", Value::I32(7)),
            ("big", Value::I64(1 << 40)),
            ("weight", Value::F64(0.25)),
            ("bytes", Value::Bytes(vec![1, 2])),
            ("x-stream-subject", "lunch".into()),
        ] {
            assert_eq!(message.header(name), Some(value), "{name}");
        }
    }
    container.stop().await.unwrap();
}
