//! Acknowledges each event once it is stored, and keeps tables up to date from a worker.
//!
//! ```sh
//! SENT_DM_WEBHOOK_SECRET=whsec_... cargo run -p example-inbox
//! ```
//!
//! `DATABASE_URL` is `sqlite:inbox.db` unless set. On PostgreSQL, run as many copies as you like.
//! This example has a branch for each database: keep the one that you use.

use std::{
    env,
    io::{self, Write},
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode, routing::post};
use sent_webhook_axum::{
    BoxError, Event, Payload, Receiver, SentEvent, SentWebhookLayer, Shutdown, Verifier,
};
use sent_webhook_sqlx::{Inbox, Job, Pool, Pushed, sqlx};
use tokio::net::TcpListener;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS message_status
        (message_id TEXT PRIMARY KEY, status TEXT NOT NULL, order_key BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS opt_outs
        (contact TEXT PRIMARY KEY, consent TEXT NOT NULL, order_key BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS event_log (event_id TEXT, name TEXT NOT NULL);";

// Events arrive in any order, so each of these writes only if its event is the newer.
const SET_STATUS: &str = "
    INSERT INTO message_status AS known VALUES ($1, $2, $3) ON CONFLICT (message_id)
    DO UPDATE SET status = $2, order_key = $3 WHERE known.order_key < $3";
const SET_CONSENT: &str = "
    INSERT INTO opt_outs AS known VALUES ($1, $2, $3) ON CONFLICT (contact)
    DO UPDATE SET consent = $2, order_key = $3 WHERE known.order_key < $3";
// This one is not safe to repeat. It relies on the job's transaction.
const LOG: &str = "INSERT INTO event_log VALUES ($1, $2)";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // With internal errors on, a log that cannot be written would panic the request.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    log.with_writer(io::stderr).init();
    // The inbox drops duplicates itself.
    let receiver = Receiver::builder(Verifier::from_env()?)
        .without_dedupe()
        .build();
    let url = env::var("DATABASE_URL").unwrap_or_else(|_| "sqlite:inbox.db".to_owned());
    let inbox = Inbox::connect(&url).await?;
    create_tables(inbox.pool()).await?;

    let webhook = post(on_event).route_layer(SentWebhookLayer::new(receiver));
    let router = Router::new()
        .route("/webhooks/sent", webhook)
        .with_state(inbox.clone());
    let address = env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    let shutdown = Shutdown::on_signal()?;

    let pool = inbox.pool().clone();
    // A short lease picks up a crashed process's jobs sooner.
    let worker = inbox.worker(move |job| work(pool.clone(), job));
    let worker = worker.lease(Duration::from_secs(5));

    println!(
        "listening on http://{}/webhooks/sent",
        listener.local_addr()?
    );
    let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    inbox.serve(server, [worker], &shutdown).await
}

async fn on_event(
    State(inbox): State<Inbox>,
    event: SentEvent,
) -> Result<&'static str, StatusCode> {
    // Either is a 200, and an error is a 503. The body shows in Sent's log, and to `backfill`.
    Ok(match inbox.push(event.delivery()).await? {
        Pushed::Duplicate => r#"{"status":"duplicate"}"#,
        _ => "",
    })
}

async fn work(pool: Pool, job: Job) -> Result<(), BoxError> {
    let event = job.event()?;
    let (change, name) = (change(event)?, text(event.name()));
    macro_rules! apply {
        ($transaction:expr) => {{
            let mut transaction = $transaction;
            if let Some(Change {
                sql,
                id,
                value,
                order_key,
            }) = change
            {
                let update = sqlx::query(sql)
                    .bind(text(id))
                    .bind(text(value))
                    .bind(order_key);
                update.execute(&mut *transaction).await?;
            }
            sqlx::query(LOG)
                .bind(job.event_id())
                .bind(name)
                .execute(&mut *transaction)
                .await?;
            // A crash can repeat this line, but not the writes above. Unlike `println!`, it does
            // not fail the job when the output is closed.
            let id = job.event_id().unwrap_or("an event with no id");
            writeln!(io::stdout(), "handled {id}").ok();
            Ok(job.commit(transaction).await?)
        }};
    }
    match pool {
        Pool::Sqlite(pool) => apply!(pool.begin_with("BEGIN IMMEDIATE").await?),
        Pool::Postgres(pool) => apply!(pool.begin().await?),
        _ => Err("this example knows only SQLite and PostgreSQL".into()),
    }
}

struct Change<'a> {
    sql: &'static str,
    id: &'a str,
    value: &'a str,
    order_key: i64,
}

fn change(event: &Event) -> Result<Option<Change<'_>>, BoxError> {
    Ok(match event.payload() {
        Payload::Message(message) => Some(Change {
            sql: SET_STATUS,
            id: &message.message_id,
            value: message.status.as_str(),
            order_key: message.order_key(),
        }),
        Payload::Contact(contact) => Some(Change {
            sql: SET_CONSENT,
            // An error leaves the job in the inbox, where someone will see it.
            id: (contact.contact_id.as_ref().or(contact.from.as_ref()))
                .ok_or("no contact named")?,
            value: if contact.opt_out {
                "opted_out"
            } else {
                "opted_in"
            },
            order_key: contact.order_key(),
        }),
        _ => None,
    })
}

/// PostgreSQL's text cannot hold a NUL, and JSON's can.
fn text(value: &str) -> String {
    value.replace('\0', "\u{fffd}")
}

/// A real application has migrations of its own, which the inbox leaves alone.
async fn create_tables(pool: &Pool) -> Result<(), BoxError> {
    match pool {
        Pool::Sqlite(pool) => {
            sqlx::raw_sql(TABLES).execute(pool).await?;
        }
        Pool::Postgres(pool) => {
            let mut transaction = pool
                .begin_with("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1)")
                .await?;
            // `IF NOT EXISTS` needs the right to create even when there is nothing to create.
            let missing = sqlx::query_scalar("SELECT to_regclass('event_log') IS NULL");
            if missing.fetch_one(&mut *transaction).await? {
                sqlx::raw_sql(TABLES).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        _ => {}
    }
    Ok(())
}
