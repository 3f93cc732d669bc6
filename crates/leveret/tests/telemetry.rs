//! Metrics through the Prometheus exporter, and traces through the OpenTelemetry SDK.

use std::sync::LazyLock;
use std::time::Duration;

use leveret::amqp::{Publication, Queue};
use leveret::testkit::{Fate, MemoryBroker};
use leveret::{Ack, Broker, Container, Message, Reply, Retry};
use metrics_exporter_prometheus::PrometheusBuilder;
use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tokio::time::sleep;
use tracing_subscriber::layer::SubscriberExt;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PRODUCER: &str = "b7ad6b7169203331";

/// Global, since tracing remembers for the whole process whether anyone wants a span.
static SPANS: LazyLock<InMemorySpanExporter> = LazyLock::new(|| {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).unwrap();
    exporter
});

fn rabbit() -> (MemoryBroker, Broker) {
    LazyLock::force(&SPANS);
    let rabbit = MemoryBroker::new();
    ["orders", "replies"].map(Queue::quorum).into_iter().for_each(|queue| rabbit.declare(queue));
    (rabbit.clone(), Broker::with_backend(rabbit))
}

/// The sum of a metric's series that have `label`.
fn value(page: &str, name: &str, label: &str) -> f64 {
    let is_wanted = |line: &&str| line.starts_with(name) && line.contains(label);
    let values = page.lines().filter(is_wanted).filter_map(|line| line.rsplit(' ').next());
    values.map(|value| value.parse::<f64>().unwrap()).sum()
}

#[tokio::test(start_paused = true)]
async fn prometheus_shows_outcomes_times_gauges_and_reconnects() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _local = metrics::set_default_local_recorder(&recorder);
    let (rabbit, broker) = rabbit();
    let handler = async |message: Message| {
        sleep(Duration::from_secs(2)).await;
        if message.body() == b"bad" { Err("bad") } else { Ok(()) }
    };
    let builder = Container::builder(&broker).name("shop").queue("orders").prefetch(7);
    let _container = builder.start(handler).await.unwrap();

    for id in ["good", "bad"].map(|body| rabbit.publish(Publication::to_queue("orders").body(body)))
    {
        rabbit.fate(id).await;
    }
    rabbit.cut_connections();
    sleep(Duration::from_secs(10)).await;

    let page = recorder.handle().render();
    for (name, label, expected) in [
        ("messaging_client_consumed_messages", r#"messaging_destination_name="orders""#, 2.0),
        ("messaging_process_duration_sum", "", 8.0),
        ("messaging_process_duration_count", r#"error_type="transient""#, 3.0),
        ("leveret_wait_duration_sum", "", 2.0),
        ("leveret_outcomes", "succeeded", 1.0),
        ("leveret_outcomes", "retried", 2.0),
        ("leveret_outcomes", "parked", 1.0),
        ("leveret_reconnects", r#"container="shop""#, 1.0),
        ("leveret_concurrency", "", 1.0),
        ("leveret_prefetch", "", 7.0),
    ] {
        assert_eq!(value(&page, name, label), expected, "{name} {label} in\n{page}");
    }
    assert!(page.contains("leveret_in_flight") && page.contains("leveret_buffered"));
}

#[tokio::test(start_paused = true)]
async fn what_a_handler_settles_itself_is_counted_as_that() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _local = metrics::set_default_local_recorder(&recorder);
    let (rabbit, broker) = rabbit();
    let handler = async |message: Message, ack: Ack| match message.redelivered() {
        false => ack.requeue(),
        true => ack.reject(),
    };
    let _container = Container::builder(&broker).queue("orders").start(handler).await.unwrap();
    rabbit.fate(rabbit.publish(Publication::to_queue("orders"))).await;
    sleep(Duration::from_secs(10)).await;

    let page = recorder.handle().render();
    let counts =
        ["succeeded", "requeued", "rejected"].map(|it| value(&page, "leveret_outcomes", it));
    assert_eq!(counts, [0.0, 1.0, 1.0]);
}

#[tokio::test(start_paused = true)]
async fn a_trace_is_carried_through_retries_into_the_reply() {
    let (rabbit, broker) = rabbit();
    let handler = async |message: Message| match message.attempt() {
        3 => Ok(Reply::text("done")),
        _ => Err("not yet"),
    };
    let retry = Retry::attempts(2).delays(vec![Duration::from_secs(60)]);
    let builder = Container::builder(&broker).queue("orders").retry(retry).reply_to("replies");
    let _container = builder.start(handler).await.unwrap();

    let request = Publication::to_queue("orders")
        .header("traceparent", format!("00-{TRACE}-{PRODUCER}-01"))
        .header("tracestate", "shop=1");
    assert_eq!(rabbit.fate(rabbit.publish(request)).await, Fate::Acked);

    let mut spans = SPANS.get_finished_spans().unwrap();
    spans.retain(|span| span.span_context.trace_id().to_string() == TRACE);
    assert_eq!(spans.len(), 3);
    for span in &spans {
        assert_eq!((&*span.name, &span.span_kind), ("process orders", &SpanKind::Consumer));
        assert_eq!(span.parent_span_id.to_string(), PRODUCER);
    }
    let headers = &rabbit.messages("replies")[0].headers;
    let last = spans[2].span_context.span_id();
    assert_eq!(headers["traceparent"], format!("00-{TRACE}-{last}-01").into());
    assert_eq!(headers["tracestate"], "shop=1".into());
}
