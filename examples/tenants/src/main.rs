//! The whole loop on actix-web, for customers who each have a Sent account of their own.
//!
//! ```sh
//! SECRETS_DIR=tenants SENT_BASE_URL=http://127.0.0.1:8788 cargo run -p example-tenants
//! ```
//!
//! The tenant `north` has three files in that folder. A real service would keep these in its database.
//!
//! | File | Is used for |
//! |---|---|
//! | `north.secret` | verifying `POST /webhooks/sent/north` |
//! | `north.key` | its calls to Sent |
//! | `north.token` | the bearer token of `POST /reminders/north`, which takes `{"to", "reference"}` |

mod tenants;

use std::{env, io};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, http::header::AUTHORIZATION, web};
use sent_webhook::{BoxError, Receiver, Shutdown, event::Inbound, ledger::PhoneNumber};
use sent_webhook_sqlx::{ErrorKind, Handlers, Inbox, Job, Ledger, Outbox, Outgoing, SendOutcome};
use serde::Deserialize;

use crate::tenants::Tenants;

#[derive(Clone)]
struct State {
    tenants: Tenants,
    inbox: Inbox,
    ledger: Ledger,
    outbox: Outbox,
}

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    let tenants = Tenants::from_env()?;
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:tenants.db".to_owned());
    let inbox = Inbox::connect(&url).await?;
    let state = State {
        tenants: tenants.clone(),
        inbox: inbox.clone(),
        ledger: inbox.ledger().await?,
        outbox: inbox.outbox().await?,
    };

    let secrets = tenants.clone();
    let receiver = Receiver::for_tenants(move |request| secrets.clone().secrets(request));
    let webhook = inbox.endpoint(receiver.build());
    let handlers = Handlers::with_state(state.clone())
        .on_inbound(answer)
        .on_outcome(report);
    let worker = inbox.worker_with(handlers).ordered_by_contact();
    let worker = worker.send_for_tenants(move |name| tenants.clone().sent(name));

    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let shutdown = Shutdown::on_signal()?;
    let server = HttpServer::new(move || {
        App::new()
            .app_data(web::Data::new(state.clone()))
            .route(
                "/webhooks/sent/{tenant}",
                sent_webhook_actix::endpoint(webhook.clone()),
            )
            .route("/reminders/{tenant}", web::post().to(remind))
    });
    // Without this, the server would hear of signals, but not of `shutdown.request()`.
    let server = server.shutdown_signal(shutdown.requested()).bind(address)?;
    for address in server.addrs() {
        println!("listening on http://{address}/webhooks/sent/{{tenant}}");
    }
    inbox.serve(server.run(), [worker], &shutdown).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reminder {
    to: PhoneNumber,
    reference: String,
}

async fn remind(
    request: HttpRequest,
    tenant: web::Path<String>,
    state: web::Data<State>,
    reminder: web::Json<Reminder>,
) -> HttpResponse {
    let authorization = request.headers().get(AUTHORIZATION);
    let authorization = authorization.map_or(&[][..], |value| value.as_bytes());
    if !state.tenants.is_authorized(&tenant, authorization).await {
        return HttpResponse::Unauthorized().finish();
    }
    let Reminder { to, reference } = reminder.into_inner();
    let message =
        Outgoing::template(to, "reminder", [("reference", &reference)]).reference(&reference);
    let send = async {
        // Its token shows that the name is right, so another tenant's STOP does not count for it.
        state.inbox.add_tenant(&tenant).await?;
        state.outbox.for_tenant(&tenant).send(message).await
    };
    match send.await {
        Ok(send) if send.is_new => HttpResponse::Accepted().json(send),
        Ok(send) => HttpResponse::Ok().json(send),
        Err(error) if error.kind() == ErrorKind::InvalidSend => {
            HttpResponse::UnprocessableEntity().body(error.to_string())
        }
        Err(error) if error.kind() == ErrorKind::ReferenceInUse => {
            HttpResponse::Conflict().body(error.to_string())
        }
        Err(error) => {
            tracing::error!(%error, "the outbox failed");
            HttpResponse::ServiceUnavailable().finish()
        }
    }
}

async fn answer(text: Inbound, job: Job, state: State) -> Result<(), BoxError> {
    // The tenant is the one whose secret matched. Trust it, and no id in the payload.
    println!(
        "{}: {:?}",
        job.tenant().unwrap_or_default(),
        job.event()?.name()
    );
    let ledger = state.ledger.for_job(&job);
    let Some(contact) = job.contact() else {
        return Ok(());
    };
    // Sent answers STOP, START and HELP itself.
    if ledger
        .is_keyword(text.text.as_deref().unwrap_or_default())
        .await?
    {
        return Ok(());
    }
    let latest = ledger.tracked_to(contact, 1).await?.pop();
    let answer = match latest.and_then(|reminder| reminder.reference) {
        Some(reference) => format!("Thank you. We will be in touch about {}.", reference.trim()),
        None => "Thank you. We will be in touch.".to_owned(),
    };
    state
        .outbox
        .for_job(&job)
        .send(Outgoing::reply(&text, answer))
        .await?;
    Ok(())
}

async fn report(outcome: SendOutcome, job: Job, _: State) -> Result<(), BoxError> {
    if !outcome.is_reply() {
        let tenant = job.tenant().unwrap_or_default();
        let reference = outcome.reference().unwrap_or_default();
        match outcome.reason() {
            Some(reason) => println!("{tenant}: {reference:?} is {}: {reason}", outcome.verdict()),
            None => println!("{tenant}: {reference:?} is {}", outcome.verdict()),
        }
    }
    Ok(())
}
