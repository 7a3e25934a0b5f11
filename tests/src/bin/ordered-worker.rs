//! Works replies in order, and appends each job's start and end to the file `JOURNAL`.

use std::{env, fs::File, future::pending, io::Write, process, sync::Arc, time::Duration};

use sent_webhook::{BoxError, event::Inbound};
use sent_webhook_sqlx::{Handlers, Inbox, Job};
use tokio::time::sleep;

async fn work(reply: Inbound, job: Job, journal: Arc<File>) -> Result<(), BoxError> {
    let (contact, text) = (reply.inbound_number, reply.text.unwrap_or_default());
    let write = |what| {
        (&*journal).write_all(format!("{contact} {text} {what} {}\n", process::id()).as_bytes())
    };
    write("start")?;
    sleep(Duration::from_millis(5)).await;
    write("end")?;
    if job.attempts() == 1 && text.ends_with('7') {
        Err("once".into())
    } else {
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let inbox = Inbox::connect(&env::var("DATABASE_URL")?).await?;
    let journal = File::options().append(true).open(env::var("JOURNAL")?)?;
    let worker = inbox.worker_with(Handlers::with_state(Arc::new(journal)).on_inbound(work));
    let moment = Duration::from_millis(50);
    let worker = worker
        .lease(Duration::from_secs(4))
        .backoff(moment, moment)
        .poll_interval(moment);
    worker.ordered_by_contact().run(pending::<()>()).await;
    Ok(())
}
