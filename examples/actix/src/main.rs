//! A Sent webhook in actix-web.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... cargo run -p example-actix
//! ```

use std::{env, io};

use actix_web::{App, HttpResponse, HttpServer, web};
use sent_webhook_actix::{BoxError, Payload, Receiver, SentEvent, SentWebhook};

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    // Outside the closure, so that all the workers share one dedupe store.
    let receiver = Receiver::from_env()?;

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let server = HttpServer::new(move || {
        let webhook = web::resource("/webhooks/sent").wrap(SentWebhook::new(receiver.clone()));
        App::new()
            .service(webhook.post(on_event))
            .route("/health", web::get().to(|| async { "ok" }))
    })
    .bind(address)?;
    for address in server.addrs() {
        println!("listening on http://{address}/webhooks/sent");
    }
    // On SIGTERM, actix-web lets the requests in flight finish.
    Ok(server.run().await?)
}

async fn on_event(event: SentEvent) -> HttpResponse {
    // `{:?}` escapes the values, some of which anyone with a phone can choose.
    match event.payload() {
        Payload::Message(message) => println!("{:?} is {:?}", message.message_id, message.status),
        Payload::Inbound(inbound) => println!("reply: {:?}", inbound.text),
        _ => println!("not handled: {:?}", event.name()),
    }
    HttpResponse::Ok().finish()
}
