//! The read-only HTTP endpoints. They show no payload and no secret.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::observe::metrics::Metrics;
use crate::supervisor::Handle;

/// Answers hold text from messages and plugins, which no browser may run.
const GUARDS: [(header::HeaderName, &str); 2] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

type Shared = State<(Handle, Arc<Metrics>)>;

pub async fn serve(listener: TcpListener, bridge: Handle, metrics: Arc<Metrics>) {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/", asset("text/html; charset=utf-8", include_str!("dashboard.html")))
        .route("/dashboard.css", asset("text/css; charset=utf-8", include_str!("dashboard.css")))
        .route("/dashboard.js", asset("text/javascript; charset=utf-8", include_str!("dashboard.js")))
        .route("/status.json", get(async |State((bridge, _)): Shared| Json(bridge.status().await)))
        .route("/metrics", get(scrape))
        .route("/readyz", get(readiness))
        .route("/healthz", get(liveness))
        .layer(map_response(async |response: Response| (GUARDS, response)));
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
