use sent_webhook_emulator::Emulator;
use sent_webhook_sqlx::sqlx;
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
        let app = App::open(&database, Sent::new(sent.url(), "any")?, timeout).await?;

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        sent.deliver_to(&format!("{url}/webhooks/sent"))?;
        tokio::spawn(axum::serve(listener, app.router(Receiver::new(sent.secret()))).into_future());
        let (ended, jobs) = watch::channel(());
        let worker = app.worker().on_result(move |_| ended.send_replace(()));
        tokio::spawn(worker.run(std::future::pending::<()>()));
        Ok(Self {
            sent,
            app,
            url,
            jobs,
            _folder: folder,
        })
    }

    async fn remind(&self, to: &str, reference: &str) -> Result<u16, BoxError> {
        let request = reqwest::Client::new().post(format!("{}/reminders", self.url));
        let response = request
            .json(&json!({ "to": to, "reference": reference }))
            .send();
        Ok(response.await?.status().as_u16())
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
    let mut service = Service::start(Duration::from_secs(8)).await?;
    for last_digit in 1..=7 {
        let to = format!("+1555555010{last_digit}");
        let reference = last_digit.to_string();
        assert_eq!(service.remind(&to, &reference).await?, 202);
        assert_eq!(service.remind(&to, &reference).await?, 200);
    }
    assert_eq!(service.remind(CONTACT, "1").await?, 409);
    assert_eq!(service.remind(CONTACT, "\0").await?, 422);
    assert_eq!(service.sent.messages().len(), 7);

    let verdicts = service.rows(
        "SELECT verdict FROM reminder_outcomes ORDER BY reference",
        7,
    );
    assert_eq!(
        verdicts.await?.join(" "),
        "undelivered delivered timed_out undelivered delivered timed_out delivered"
    );
    Ok(())
}

#[tokio::test]
async fn a_burst_gets_one_answer_and_nothing_is_guessed() -> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(60)).await?;
    service.remind(CONTACT, "A-1").await?;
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

    service.remind(CONTACT, "B-2").await?;
    assert!(service.answer_to(&["no"]).await?.contains("B-2 and A-1"));
    assert!(
        service
            .answer_to(&["no b-2"])
            .await?
            .contains("B-2 is cancelled")
    );
    assert!(
        service
            .answer_to(&["help"])
            .await?
            .contains("STOP to opt out")
    );

    let replies = service.rows(
        "SELECT reference || ' ' || reply FROM reminder_replies ORDER BY 1",
        2,
    );
    assert_eq!(replies.await?, ["A-1 YES", "B-2 NO"]);
    assert_eq!(service.sent.messages().len(), 7);
    Ok(())
}

#[tokio::test]
async fn a_stop_prevents_the_next_message_and_loses_no_reply() -> Result<(), BoxError> {
    let mut service = Service::start(Duration::from_secs(60)).await?;
    service.remind(CONTACT, "A-1").await?;
    service.sent.reply(CONTACT, "STOP")?;
    service.sent.reply(CONTACT, "NO")?;
    service.sent.settled().await?;
    assert_eq!(service.remind(CONTACT, "B-2").await?, 409);
    let replies = service.rows("SELECT reply FROM reminder_replies", 1);
    assert_eq!(replies.await?, ["NO"]);
    assert_eq!(service.sent.messages().len(), 1);
    Ok(())
}
