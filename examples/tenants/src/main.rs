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
    BoxError, Receiver, Secrets, SentEvent, SentWebhookLayer, Tenant, TenantRequest,
};
use tokio::{fs, net::TcpListener};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let folder = PathBuf::from(env::var_os("SECRETS_DIR").unwrap_or("tenants".into()));
    if !folder.is_dir() {
        return Err(format!("{} is no folder: set SECRETS_DIR", folder.display()).into());
    }

    let receiver = Receiver::for_tenants(move |request| find(folder.clone(), request)).build();
    let webhook = post(on_event).route_layer(SentWebhookLayer::new(receiver));
    let router = Router::new().route("/webhooks/sent/{tenant}", webhook);

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let stop = stop_signal()?;
    println!(
        "listening on http://{}/webhooks/sent/{{tenant}}",
        listener.local_addr()?
    );
    axum::serve(listener, router)
        .with_graceful_shutdown(stop)
        .await?;
    Ok(())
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

/// Ends at Ctrl-C, or at the SIGTERM that stops a container.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
