//! A message arrives as it was published.

use std::sync::Arc;

use leveret_core::amqp::{Properties, Publication, Table, Value};
use leveret_core::backend::Delivery;

use super::Fixture;

async fn round_trip(
    fixture: &Fixture<'_>,
    fill: impl FnOnce(Publication) -> Publication,
) -> Arc<dyn Delivery> {
    let queue = fixture.queue(0).await;
    let (channel, mut reader) = fixture.consume(&queue).await;
    channel.publish(&[fill(Publication::to_queue(&queue))]).await.unwrap();
    let delivery = reader.next().await;
    assert_eq!((delivery.exchange(), delivery.routing_key()), ("", queue.as_str()));
    delivery
}

/// Every standard property arrives.
pub async fn every_property_round_trips(fixture: &Fixture<'_>) {
    let properties = Properties {
        content_type: Some("text/plain".into()),
        content_encoding: Some("gzip".into()),
        persistent: true,
        priority: Some(7),
        correlation_id: Some("c".repeat(255)),
        reply_to: Some("réponses".into()),
        expiration: Some("600000".into()),
        message_id: Some(String::new()),
        timestamp: Some(1_700_000_000),
        kind: Some("order".into()),
        user_id: Some(fixture.endpoint.username.clone()),
        app_id: Some("shop".into()),
        cluster_id: Some("east".into()),
    };
    let delivery = round_trip(fixture, |mut message| {
        message.properties = properties.clone();
        message
    });
    assert_eq!(delivery.await.properties(), properties);
}

/// A message with no properties, headers or body gains none.
pub async fn a_bare_message_stays_bare(fixture: &Fixture<'_>) {
    let delivery = round_trip(fixture, |mut message| {
        message.properties = Properties::default();
        message
    })
    .await;
    assert_eq!(delivery.properties(), Properties::default());
    assert_eq!((delivery.headers(), delivery.header("absent")), (Table::new(), None));
    assert_eq!((delivery.body(), delivery.redelivered()), (&[][..], false));
}

/// A header of each type keeps its type and its value, also when nested.
pub async fn every_header_type_round_trips(fixture: &Fixture<'_>) {
    let values = vec![
        Value::Null,
        Value::Bool(true),
        Value::I8(i8::MIN),
        Value::U8(u8::MAX),
        Value::I16(i16::MIN),
        Value::U16(u16::MAX),
        Value::I32(i32::MIN),
        Value::U32(u32::MAX),
        Value::I64(i64::MIN),
        Value::F32(-1.5),
        Value::F64(1e300),
        Value::Decimal { scale: 2, digits: 1999 },
        Value::Decimal { scale: u8::MAX, digits: u32::MAX },
        "".into(),
        "żółć\0".repeat(100).into(),
        Value::Bytes(Vec::new()),
        Value::Bytes(vec![0, 0xff, 0xce]),
        Value::Timestamp(1_700_000_000),
        Value::Array(Vec::new()),
        Value::Table(Table::new()),
    ];
    let mut headers: Table = (0..).map(|n| format!("value-{n}")).zip(values.clone()).collect();
    headers.insert("table".into(), Value::Table(headers.clone()));
    headers.insert("array".into(), Value::Array(vec![values.into(), headers.clone().into()]));
    headers.insert("n".repeat(255), Value::Bool(false));

    let delivery = round_trip(fixture, |mut message| {
        message.headers = headers.clone();
        message
    })
    .await;
    assert_eq!(delivery.headers(), headers);
    for (name, value) in headers {
        assert_eq!(delivery.header(&name), Some(value), "{name}");
    }
    assert_eq!(delivery.header("absent"), None);
    assert_eq!(delivery.header(&"n".repeat(256)), None);
}

/// Text that is not UTF-8 keeps its bytes, though it may arrive as a byte array.
pub async fn binary_text_keeps_its_bytes(fixture: &Fixture<'_>) {
    let bytes = vec![b'a', 0xff, 0xfe];
    let delivery = round_trip(fixture, |message| message.header("raw", Value::Text(bytes.clone())));
    match delivery.await.header("raw") {
        Some(Value::Text(found) | Value::Bytes(found)) => assert_eq!(found, bytes),
        found => panic!("expected text or bytes, got {found:?}"),
    }
}

/// Empty bodies, and bodies on both sides of a frame's end, arrive whole and in order.
pub async fn bodies_of_any_size_round_trip(fixture: &Fixture<'_>) {
    const FRAME_PAYLOAD: usize = 131_072 - 8;
    let queue = fixture.queue(0).await;
    let (channel, mut reader) = fixture.consume(&queue).await;
    let batch = [0, 1, FRAME_PAYLOAD, FRAME_PAYLOAD + 1, 0, 1_000_000].map(|size| {
        Publication::to_queue(&queue).body((0..=250).cycle().take(size).collect::<Vec<u8>>())
    });
    channel.publish(&batch).await.unwrap();
    for sent in batch {
        assert!(reader.next().await.body() == sent.body, "the body of {} bytes", sent.body.len());
    }
}
