//! An axum service with a listener, a readiness probe and metrics, which stop together.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use leveret::Container;
use leveret::amqp::Queue;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;

const QUEUE: &str = "example.service";

async fn ready(State(container): State<Container>) -> (StatusCode, String) {
    let health = container.health();
    let status =
        if health.is_consuming() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, format!("{:?} {}\n", health.overall.state, health.overall.cause.unwrap_or_default()))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    // Before the container starts, or its metrics go nowhere.
    let metrics = PrometheusBuilder::new().install_recorder()?;

    let broker = leveret_examples::broker()?;
    let container = Container::builder(&broker)
        .declare(Queue::quorum(QUEUE))
        .queue(QUEUE)
        .concurrency(1..=64)
        .start(leveret_examples::ship)
        .await?;

    let app = Router::new()
        .route("/ready", get(ready))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(container.clone());
    let address = std::env::var("HTTP_ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);

    // The server answers until the last handler has finished.
    let stopping = container.clone();
    let stopped = async move { drop(stopping.run_until(leveret::shutdown_signal()).await) };
    axum::serve(listener, app).with_graceful_shutdown(stopped).await?;
    Ok(container.stopped().await?)
}
