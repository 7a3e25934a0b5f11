//! Drains an inbox, and dies at any event whose body says `poison`.

use std::{env, process, time::Duration};

use sent_webhook::BoxError;
use sent_webhook_sqlx::{Inbox, Job};
use tokio::time::sleep;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let inbox = Inbox::connect(&env::var("DATABASE_URL")?).await?;
    let worker = inbox.worker(async |job: Job| {
        if job.event()?.json().contains("poison") {
            process::exit(9);
        }
        // Long enough to be caught in the crash.
        sleep(Duration::from_millis(50)).await;
        Ok::<_, BoxError>(())
    });
    worker
        .max_attempts(3)
        .lease(Duration::from_secs(1))
        .drain()
        .await?;
    Ok(())
}
