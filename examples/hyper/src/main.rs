//! A Sent webhook on hyper, with the tower layer alone.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... cargo run -p example-hyper
//! ```

use std::{convert::Infallible, env, io, time::Duration};

use hyper::{Request, Response, StatusCode, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use sent_webhook_tower::{BoxError, Delivery, Receiver, SentWebhookLayer, Shutdown};
use tokio::{net::TcpListener, time};
use tower::ServiceBuilder;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let layer = SentWebhookLayer::new(Receiver::from_env()?).only_path("/webhooks/sent");
    let service = TowerToHyperService::new(ServiceBuilder::new().layer(layer).service_fn(handle));

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );

    let connections = GracefulShutdown::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = shutdown.requested() => break,
        };
        match accepted {
            Ok((stream, _)) => {
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service.clone());
                tokio::spawn(connections.watch(connection));
            }
            // Most often the process is out of file descriptors, which passes.
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
    drop(listener);
    let finish = async {
        connections.shutdown().await;
        Ok(())
    };
    shutdown.serve(finish).await
}

async fn handle<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let mut response = Response::default();
    // Only a request that the layer verified has a delivery.
    *response.status_mut() = match request.extensions().get().map(Delivery::event) {
        Some(Ok(event)) => {
            println!("received {:?}", event.name());
            StatusCode::OK
        }
        Some(Err(_)) => StatusCode::BAD_REQUEST,
        None => StatusCode::NOT_FOUND,
    };
    Ok(response)
}
