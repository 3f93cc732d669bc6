//! Health and Prometheus metrics over HTTP.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use leveret::{Condition, Registry};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Map, Value as Json, json};
use tokio::net::TcpListener;

use crate::json;

/// In seconds, up to the default timeout of a delivery.
const BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0, 300.0, 1500.0];

/// Serves in the background, for as long as the process lives.
pub(super) async fn start(address: SocketAddr, registry: Registry, expected: usize) -> Result<()> {
    let socket = TcpListener::bind(address).await;
    let socket = socket.with_context(|| format!("cannot serve HTTP on {address}"))?;
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        // Otherwise samples pile up when nobody asks for them.
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    let routes = Router::new()
        .route("/live", get(async || "alive\n"))
        .route("/health", get(async move || health(&registry, expected)))
        .route(
            "/metrics",
            get(async move || ([(CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render())),
        );
    tracing::info!("serving /health, /live and /metrics on http://{}", socket.local_addr()?);
    tokio::spawn(axum::serve(socket, routes).into_future());
    Ok(())
}

fn health(registry: &Registry, expected: usize) -> impl IntoResponse + use<> {
    let (mut listeners, mut consuming) = (Map::new(), 0);
    for (name, container) in registry.containers() {
        let health = container.health();
        consuming += usize::from(health.is_consuming());
        let mut listener = condition(&health.overall);
        listener["queues"] =
            health.queues.iter().map(|(queue, is)| (queue, condition(is))).collect();
        listeners.insert(name.into(), listener);
    }
    let is_ready = consuming == expected;
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let body = json!({ "ready": is_ready, "listeners": listeners });
    (status, [(CONTENT_TYPE, "application/json")], format!("{body}\n"))
}

fn condition(condition: &Condition) -> Json {
    json!({
        "state": condition.state.to_string(),
        "cause": condition.cause,
        "since": json::time(Some(condition.since)),
    })
}
