//! The read-only HTTP endpoints. They show no payload and no secret.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use crate::observe::metrics::Metrics;
use crate::supervisor::Handle;

type Shared = State<(Handle, Arc<Metrics>)>;

pub async fn serve(listener: TcpListener, bridge: Handle, metrics: Arc<Metrics>) {
    let routes =
        Router::new().route("/metrics", get(scrape)).route("/readyz", get(readiness)).route("/healthz", get(liveness));
    if let Err(error) = axum::serve(listener, routes.with_state((bridge, metrics))).await {
        tracing::error!("HTTP has stopped: {error}");
    }
}

async fn scrape(State((bridge, metrics)): Shared) -> Response {
    match metrics.render(&bridge.status().await) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn readiness(State((bridge, _)): Shared) -> (StatusCode, String) {
    match bridge.status().await.unready() {
        reasons if reasons.is_empty() => (StatusCode::OK, "ready\n".into()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    }
}

/// It shares a thread with the supervisor, so an answer shows that the supervisor runs.
async fn liveness() -> &'static str {
    "alive\n"
}
