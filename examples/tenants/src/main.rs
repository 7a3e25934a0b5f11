//! One endpoint for many customers, each with a secret of its own.
//!
//! ```sh
//! SECRETS_DIR=tenants cargo run -p example-tenants
//! ```
//!
//! `/webhooks/sent/acme` is verified with `tenants/acme.secret`. A real service would look the
//! secret up in its database, and cache the `Tenant`.

use std::{env, io, path::PathBuf};

use axum::{Router, routing::post};
use sent_webhook_axum::{
    BoxError, Receiver, Secrets, SentEvent, SentWebhookLayer, Shutdown, Tenant, TenantRequest,
};
use tokio::{fs, net::TcpListener};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let folder = PathBuf::from(env::var_os("SECRETS_DIR").unwrap_or("tenants".into()));
    if !folder.is_dir() {
        return Err(format!("{} is no folder: set SECRETS_DIR", folder.display()).into());
    }

    let receiver = Receiver::for_tenants(move |request| find(folder.clone(), request)).build();
    let webhook = post(on_event).route_layer(SentWebhookLayer::new(receiver));
    let router = Router::new().route("/webhooks/sent/{tenant}", webhook);

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;
    println!(
        "listening on http://{}/webhooks/sent/{{tenant}}",
        listener.local_addr()?
    );
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    Ok(shutdown.serve(server).await?)
}

/// `None` is a 401. An error is a 503, which Sent tries again.
async fn find(folder: PathBuf, request: TenantRequest) -> Result<Option<Tenant>, BoxError> {
    // Anyone can choose the name. Allowing one spelling also keeps one namespace for a tenant.
    let name = request.last_segment();
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if name.len() > 64 || !name.chars().all(plain) {
        return Ok(None);
    }
    match fs::read_to_string(folder.join(format!("{name}.secret"))).await {
        Ok(text) => Ok(Some(Tenant::new(name, text.parse::<Secrets>()?))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

async fn on_event(event: SentEvent) {
    // The namespace is the tenant whose secret matched. Trust it, and no id in the payload.
    println!("{}: {:?}", event.delivery().namespace(), event.name());
}
