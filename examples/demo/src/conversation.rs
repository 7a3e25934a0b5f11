//! Sends through a local Sent, and shows each outcome, a burst's one answer and a STOP.

use std::{sync::Arc, time::Duration};

use axum::Router;
use sent_webhook_axum::{BoxError, Receiver};
use sent_webhook_emulator::Emulator;
use sent_webhook_sqlx::{Handlers, Inbox, Ledger, SendOutcome, Tracking, Verdict};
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

pub async fn run(score: &mut Score) -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let inbox = Inbox::connect(&format!("sqlite:{}/inbox.db", folder.path().display())).await?;
    let ledger = inbox.ledger().await?;
    let sent = Arc::new(Emulator::start()?);
    let router = Router::new().route_service("/", inbox.endpoint(Receiver::new(sent.secret())));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    sent.deliver_to(&format!("http://{}/", listener.local_addr()?))?;
    tokio::spawn(axum::serve(listener, router).into_future());

    let (report, mut outcomes) = mpsc::unbounded_channel();
    let handlers = Handlers::with_state((Arc::clone(&sent), ledger.clone(), report))
        .on_outcome(async |outcome, _job, (_, _, report)| Ok(report.send(outcome)?))
        .on_burst(QUIET, async |texts, _job, (sent, ledger, _)| {
            let answer = format!("We have your {} texts.", texts.len());
            send(&sent, &ledger, &texts[0].inbound_number, &answer).await?;
            Ok(())
        });
    let worker = inbox
        .worker_with(handlers)
        .poll_interval(Duration::from_millis(200));
    let worker = tokio::spawn(worker.run(std::future::pending::<()>()));

    println!("\nFour messages go through a local Sent. Each gets one outcome.");
    for (reference, to, _) in SENDS {
        let id = send(&sent, &ledger, to, "Your parcel is here.").await?;
        let tracking = Tracking::new(&id.unwrap_or_default(), to.parse()?).reference(reference);
        ledger
            .track(tracking.timeout(TIMEOUT).settle(SETTLE))
            .await?;
    }
    for _ in SENDS {
        let outcome = timeout(PATIENCE, outcomes.recv()).await?;
        show(score, &outcome.ok_or("the worker has stopped")?);
    }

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

    println!("\nThe contact writes \"STOP\".");
    sent.reply(CONTACT, "STOP")?;
    sent.settled().await?;
    let id = send(&sent, &ledger, CONTACT, "One more thing.").await?;
    score.show(
        id.is_none(),
        "opted out",
        "the ledger prevents the next send",
    );

    worker.abort();
    Ok(inbox.close().await?)
}

/// Returns the message's id, unless the contact has opted out.
async fn send(
    sent: &Emulator,
    ledger: &Ledger,
    to: &str,
    text: &str,
) -> Result<Option<String>, BoxError> {
    if ledger.consent(to).await?.is_opted_out() {
        return Ok(None);
    }
    Ok(Some(sent.send(to, text)?))
}

fn show(score: &mut Score, outcome: &SendOutcome) {
    let reference = outcome.reference().unwrap_or_default();
    let verdict = outcome.verdict();
    let is_right = SENDS
        .iter()
        .any(|&(name, _, expected)| name == reference && expected == verdict);
    let mut routes = Vec::new();
    for route in outcome.state().into_iter().flat_map(|state| state.routes()) {
        let channel = route
            .channel
            .as_ref()
            .map_or("", |channel| channel.as_str());
        routes.push(format!("{} on {channel}", route.status));
    }
    score.show(
        is_right,
        reference,
        &format!("{verdict:<11} {}", routes.join(", ")),
    );
}
