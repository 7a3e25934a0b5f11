//! Sends through a local Sent, and shows each outcome, a fallback, a burst's one answer and a STOP.

use std::time::Duration;

use axum::Router;
use sent_webhook_axum::{BoxError, Receiver, event::Channel};
use sent_webhook_emulator::Emulator;
use sent_webhook_sqlx::{Handlers, Inbox, Outgoing, SendOutcome, SendReason, Sent, Verdict};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};

use crate::Score;

const CONTACT: &str = "+15555550142";
const TIMEOUT: Duration = Duration::from_secs(4);
const SETTLE: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);

/// Each message's reference, its recipient, and the verdict that it should get.
const SENDS: [(&str, &str, Verdict); 4] = [
    ("delivered", CONTACT, Verdict::Delivered),
    ("rerouted", "+15555550102", Verdict::Delivered),
    ("failed", "+15555550101", Verdict::Undelivered),
    ("timed out", "+15555550103", Verdict::TimedOut),
];

fn parcel(to: &str, reference: &str) -> Result<Outgoing, BoxError> {
    let message = Outgoing::template(to.parse()?, "parcel", [("place", "the front desk")]);
    Ok(message.reference(reference).timeout(TIMEOUT).settle(SETTLE))
}

pub async fn run(score: &mut Score) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let inbox = Inbox::connect(&format!("sqlite:{}/inbox.db", folder.path().display())).await?;
    let outbox = inbox.outbox().await?;
    let sent = Emulator::start()?;
    let router = Router::new().route_service("/", inbox.endpoint(Receiver::new(sent.secret())));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    sent.deliver_to(&format!("http://{}/", listener.local_addr()?))?;
    tokio::spawn(axum::serve(listener, router).into_future());

    let (report, mut outcomes) = mpsc::unbounded_channel();
    let handlers = Handlers::with_state((outbox.clone(), report))
        .on_outcome(async |outcome, _job, (_, report)| {
            if !outcome.is_reply() {
                report.send(outcome)?;
            }
            Ok(())
        })
        .on_burst(QUIET, async |texts, job, (outbox, _)| {
            let answer = Outgoing::reply(&texts[0], format!("We have your {} texts.", texts.len()));
            outbox.for_job(&job).send(answer).await?;
            Ok(())
        });
    let worker = inbox
        .worker_with(handlers)
        .send_with(Sent::new("demo").base_url(sent.url()))
        .poll_interval(Duration::from_millis(200));
    let worker = tokio::spawn(worker.run(std::future::pending::<()>()));
    let mut next_outcome = async || -> Result<SendOutcome, BoxError> {
        Ok(timeout(PATIENCE, outcomes.recv())
            .await?
            .ok_or("the worker has stopped")?)
    };

    println!("\nFour messages go through the outbox to a local Sent. Each gets one outcome.");
    for (reference, to, _) in SENDS {
        outbox.send(parcel(to, reference)?).await?;
    }
    for _ in SENDS {
        let outcome = next_outcome().await?;
        let reference = outcome.reference().unwrap_or_default();
        let is_right = SENDS
            .iter()
            .any(|&(name, _, verdict)| name == reference && verdict == outcome.verdict());
        score.show(is_right, reference, &describe(&outcome));
    }

    println!("\nA message fails on WhatsApp, and falls back to SMS.");
    let message = parcel("+15555550108", "fallback")?.via(Channel::WHATSAPP);
    outbox.send(message.or_else(Channel::SMS, TIMEOUT)).await?;
    let outcome = next_outcome().await?;
    let steps = sent.wait_for_messages("+15555550108", 2).await?;
    let is_right = outcome.verdict() == Verdict::Delivered && outcome.message_id() == steps[1].id;
    score.show(is_right, "fallback", &describe(&outcome));

    println!("\nThe contact writes \"hi\", \"about tomorrow\" and \"can I come at 3?\".");
    for text in ["hi", "about tomorrow", "can I come at 3?"] {
        sent.reply(CONTACT, text)?;
    }
    let answer = sent.wait_for_messages(CONTACT, 2).await?.remove(1).text;
    let answer = answer.unwrap_or_default();
    score.show(
        answer.contains("3 texts"),
        "burst",
        &format!("one answer: {answer}"),
    );

    println!("\nThe contact writes \"STOP\", and another message is queued for them.");
    sent.reply(CONTACT, "STOP")?;
    sent.settled().await?;
    outbox.send(parcel(CONTACT, "stopped")?).await?;
    let outcome = next_outcome().await?;
    let never_left =
        outcome.reason() == Some(&SendReason::OptedOut) && outcome.message_id().is_empty();
    score.show(never_left, "stopped", &describe(&outcome));

    worker.abort();
    Ok(inbox.close().await?)
}

fn describe(outcome: &SendOutcome) -> String {
    let mut parts = Vec::new();
    for route in outcome.state().into_iter().flat_map(|state| state.routes()) {
        let channel = route.channel.as_ref().map_or("", Channel::as_str);
        parts.push(format!("{} on {channel}", route.status));
    }
    parts.extend(outcome.reason().map(ToString::to_string));
    format!("{:<11} {}", outcome.verdict(), parts.join(", "))
}
