use reqwest::Method;
use sent_webhook::testing::Sample;
use sent_webhook_emulator::{Emulator, Fault};
use sent_webhook_sqlx::{ReplayFilter, jiff::Timestamp, sqlx};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use super::*;

const CONTACT: &str = "+15555550142";

struct Service {
    sent: Emulator,
    app: App,
    url: String,
    /// Changes each time that a job ends.
    jobs: watch::Receiver<()>,
    _folder: TempDir,
}

impl Service {
    async fn start(timeout: Duration) -> Result<Self, BoxError> {
        let sent = Emulator::start()?;
        let folder = tempfile::tempdir()?;
        let database = format!("sqlite:{}/reminders.db", folder.path().display());
        let app = App::open(&database, timeout).await?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        sent.deliver_to(&format!("{url}/webhooks/sent"))?;
        tokio::spawn(
            axum::serve(listener, app.router(Receiver::new(sent.secret()), "token")).into_future(),
        );
        let (ended, jobs) = watch::channel(());
        let worker = app
            .worker(Sent::new("any").base_url(sent.url()), QUIET / 2)
            .on_result(move |_| ended.send_replace(()));
        tokio::spawn(worker.run(std::future::pending::<()>()));
        Ok(Self {
            sent,
            app,
            url,
            jobs,
            _folder: folder,
        })
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        token: &str,
        body: Value,
    ) -> Result<u16, BoxError> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        let request = client.request(method, format!("{}{path}", self.url));
        Ok(request
            .bearer_auth(token)
            .json(&body)
            .send()
            .await?
            .status()
            .as_u16())
    }

    async fn post(&self, reminder: Value) -> Result<u16, BoxError> {
        self.call(Method::POST, "/reminders", "token", reminder)
            .await
    }

    async fn remind(&self, to: &str, reference: &str) -> Result<u16, BoxError> {
        self.post(json!({ "to": to, "reference": reference })).await
    }

    /// Waits until the contact has the reminder.
    async fn deliver(&self, reference: &str) -> Result<(), BoxError> {
        self.remind(CONTACT, reference).await?;
        self.app
            .outbox
            .wait(reference, Duration::from_secs(60))
            .await?;
        Ok(())
    }

    /// Waits until a query gives `count` rows.
    async fn rows(&mut self, sql: &'static str, count: usize) -> Result<Vec<String>, BoxError> {
        let pool = self.app.inbox.pool().as_sqlite().ok_or("not SQLite")?;
        loop {
            let rows = sqlx::query_scalar(sql).fetch_all(pool).await?;
            if rows.len() >= count {
                return Ok(rows);
            }
            tokio::time::timeout(Duration::from_secs(60), self.jobs.changed()).await??;
        }
    }

    /// Writes some texts, and returns the answer.
    async fn answer_to(&self, texts: &[&str]) -> Result<String, BoxError> {
        let earlier = self.sent.wait_for_messages(CONTACT, 0).await?.len();
        for text in texts {
            self.sent.reply(CONTACT, text)?;
        }
        let mut messages = self.sent.wait_for_messages(CONTACT, earlier + 1).await?;
        Ok(messages.remove(earlier).text.unwrap_or_default())
    }
}

#[tokio::test]
async fn each_reminder_is_sent_once_and_has_one_outcome() -> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(5)).await?;
    for last_digit in 1..=7 {
        let to = format!("+1555555010{last_digit}");
        let reference = last_digit.to_string();
        assert_eq!(service.remind(&to, &reference).await?, 202);
        assert_eq!(service.remind(&to, &reference).await?, 200);
    }
    assert_eq!(service.remind(CONTACT, "1").await?, 409);
    assert_eq!(service.remind(CONTACT, "\0").await?, 422);

    let verdicts = service.rows(
        "SELECT verdict FROM reminder_outcomes ORDER BY reference",
        7,
    );
    assert_eq!(
        verdicts.await?.join(" "),
        "undelivered delivered timed_out undelivered delivered delivered delivered"
    );
    assert_eq!(service.sent.messages().len(), 7);
    Ok(())
}

#[tokio::test]
async fn a_burst_gets_one_answer_and_nothing_is_guessed() -> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(60)).await?;
    service.deliver("A-1").await?;
    assert!(
        service
            .answer_to(&["no problem"])
            .await?
            .starts_with("Please reply YES")
    );
    assert!(
        service
            .answer_to(&["hi", "about tomorrow", "Yes!"])
            .await?
            .contains("A-1 is confirmed")
    );

    service.deliver("B-2").await?;
    assert!(service.answer_to(&["no"]).await?.contains("B-2 and A-1"));
    assert!(
        service
            .answer_to(&["no b-2"])
            .await?
            .contains("B-2 is cancelled")
    );
    service.sent.reply(CONTACT, "help")?;
    service
        .rows(
            "SELECT state FROM sent_webhook_jobs WHERE thread IS NOT NULL AND state = 'done'",
            7,
        )
        .await?;
    service
        .app
        .inbox
        .replay(&ReplayFilter::default().name("message.received"))
        .await?;
    service
        .rows(
            "SELECT state FROM sent_webhook_jobs WHERE queue = 1 AND state = 'done'",
            7,
        )
        .await?;
    assert_eq!(
        service
            .rows("SELECT reference FROM sent_webhook_sends WHERE is_reply", 4)
            .await?
            .len(),
        4
    );

    let replies = service.rows(
        "SELECT reference || ' ' || reply FROM reminder_replies ORDER BY 1",
        2,
    );
    assert_eq!(replies.await?, ["A-1 YES", "B-2 NO"]);
    assert_eq!(service.sent.messages().len(), 6);
    Ok(())
}

#[tokio::test]
async fn a_stop_prevents_the_next_message_and_loses_no_reply() -> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(60)).await?;
    service.deliver("A-1").await?;
    service.sent.reply(CONTACT, "STOP")?;
    service.sent.reply(CONTACT, "NO")?;
    service.sent.settled().await?;
    assert_eq!(service.remind(CONTACT, "B-2").await?, 409);
    let replies = service.rows("SELECT reply FROM reminder_replies", 1);
    assert_eq!(replies.await?, ["NO"]);
    assert_eq!(service.remind(CONTACT, "A-1").await?, 200);
    let answers = service.rows(
        "SELECT reason FROM sent_webhook_sends WHERE is_reply AND state = 'done'",
        1,
    );
    assert_eq!(answers.await?, ["opted_out"]);
    assert_eq!(service.sent.messages().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_reminder_needs_the_token_and_can_wait_fall_back_or_be_withdrawn() -> Result<(), BoxError>
{
    let mut service = Service::start(Duration::from_secs(60)).await?;
    let later = json!({ "to": CONTACT, "reference": "later", "at": "2999-01-01T00:00:00Z" });
    assert_eq!(
        service
            .call(Method::POST, "/reminders", "guess", later.clone())
            .await?,
        401
    );
    assert_eq!(service.post(later).await?, 202);
    for (reference, token, status) in [
        ("later", "guess", 401),
        ("later", "token", 204),
        ("other", "token", 404),
    ] {
        let path = format!("/reminders/{reference}");
        assert_eq!(
            service
                .call(Method::DELETE, &path, token, json!(null))
                .await?,
            status
        );
    }

    let falls_back = json!({ "to": "+15555550108", "reference": "F-1", "fallback_after": 1 });
    assert_eq!(service.post(falls_back).await?, 202);
    assert_eq!(
        service
            .rows("SELECT verdict FROM reminder_outcomes", 1)
            .await?,
        ["delivered"]
    );
    let channels: Vec<_> = service
        .sent
        .messages()
        .into_iter()
        .map(|message| message.channel)
        .collect();
    assert_eq!(channels, ["whatsapp", "sms"]);
    Ok(())
}

#[tokio::test]
async fn a_reply_counts_by_when_it_was_written_whatever_becomes_of_its_answer()
-> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(60)).await?;
    service.deliver("A-1").await?;
    let earlier = Timestamp::now() - Duration::from_secs(3600);
    let late = Sample::new("message.received")?
        .contact(CONTACT)
        .text("NO")
        .at(earlier);
    service.app.inbox.push(&late.delivery()).await?;
    let answer = service.sent.wait_for_messages(CONTACT, 2).await?.remove(1);
    assert!(answer.text.unwrap_or_default().contains("no open reminder"));

    service
        .sent
        .fail_next_send(Fault::refusal(400, "VALIDATION_001"));
    service.sent.reply(CONTACT, "YES")?;
    assert_eq!(
        service
            .rows("SELECT reply FROM reminder_replies", 1)
            .await?,
        ["YES"]
    );
    Ok(())
}
