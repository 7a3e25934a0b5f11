//! `/ready` for the load balancer, and `/metrics` for Prometheus. Keep both off the public internet.

use std::time::Duration;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use sent_webhook_sqlx::Inbox;

/// Call this before making the receiver and the inbox, so that their counters start at zero.
pub fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let seconds = [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 30.0];
    let metrics = PrometheusBuilder::new()
        .set_buckets(&seconds)?
        .install_recorder()?;
    // Without this, the histograms' samples pile up while nobody scrapes.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

pub fn routes(inbox: Inbox, metrics: PrometheusHandle) -> Router {
    let render = async move |State(inbox): State<Inbox>| {
        // While the database is down, the counters matter more than ever.
        inbox.update_gauges().await.ok();
        metrics.render()
    };
    Router::new()
        .route("/ready", get(ready))
        .route("/metrics", get(render))
        .with_state(inbox)
}

async fn ready(State(inbox): State<Inbox>) -> StatusCode {
    inbox
        .ready()
        .await
        .map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::OK)
}
