//! `/ready` for the load balancer, and `/metrics` for Prometheus.

use std::{env, io, net::SocketAddr, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use sent_webhook_sqlx::Inbox;
use tokio::net::TcpListener;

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

/// Serves `/metrics` on a port of its own, since anyone can reach the one that Sent delivers to.
pub async fn serve_metrics(inbox: Inbox, metrics: PrometheusHandle) -> io::Result<SocketAddr> {
    let render = async move |State(inbox): State<Inbox>| {
        // While the database is down, the counters matter more than ever.
        inbox.update_gauges().await.ok();
        metrics.render()
    };
    let router = Router::new()
        .route("/metrics", get(render))
        .with_state(inbox);
    // With no address given, the system chooses a free port, so that several copies can run side by side.
    let address = env::var("METRICS_ADDR").unwrap_or_else(|_| "127.0.0.1:0".to_owned());
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}

pub async fn ready(State(inbox): State<Inbox>) -> StatusCode {
    inbox
        .ready()
        .await
        .map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::OK)
}
