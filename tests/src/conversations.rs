//! The scenario of the soak and of the statement sweep: a script for each contact, a worker that
//! answers it, and a check of what that has left in the database.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{
    BoxError,
    event::{Inbound, Message},
    ledger::PhoneNumber,
    testing::Sample,
};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Ledger, Pool, SendOutcome, Tracking, Worker};

use crate::database::Database;

/// How many events each contact has.
pub const STEPS: usize = 10;
/// The step at which some contacts write STOP.
pub const STOP_STEP: usize = 4;
const TEXT_STEPS: [usize; 4] = [1, STOP_STEP, 6, 9];

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    Stays,
    Stops,
    StopsAndStarts,
}

fn wish(contact: usize) -> Wish {
    [Wish::Stays, Wish::Stops, Wish::StopsAndStarts][contact % 3]
}

pub(crate) fn number(contact: usize) -> String {
    format!("+1555{contact:07}")
}

fn second_outcome(contact: usize) -> &'static str {
    if contact.is_multiple_of(2) {
        "delivered"
    } else {
        "failed"
    }
}

/// The id to deliver an event with.
pub fn event_id(contact: usize, step: usize) -> String {
    format!("{contact}-{step}")
}

/// One event of a contact's script.
pub fn sample(contact: usize, step: usize) -> Sample {
    let status = |name: &str, message: usize| {
        let sample = Sample::new(&format!("message.{name}")).unwrap();
        sample.message_id(&format!("{contact}-{message}"))
    };
    let text = |text| {
        let sample = Sample::new("message.received").unwrap().text(text);
        sample.message_id(&format!("text {}", event_id(contact, step)))
    };
    let sample = match (step, wish(contact)) {
        (0, _) => status("sent", 0),
        (2, _) => status("delivered", 0),
        (3, _) => status("sent", 1),
        (STOP_STEP, Wish::Stops | Wish::StopsAndStarts) => text("STOP"),
        (5, _) => status(second_outcome(contact), 1),
        (7, _) => status("read", 0),
        (8, _) => status("queued", 2),
        (9, Wish::StopsAndStarts) => text("START"),
        _ => text("hello"),
    };
    let time = Timestamp::from_second(1_700_000_000 + step as i64).unwrap();
    sample.contact(&number(contact)).at(time)
}

/// Creates the tables that the worker writes to.
pub async fn create_effects(database: &Database) {
    let id = database.either("INTEGER PRIMARY KEY", "bigint GENERATED ALWAYS AS IDENTITY");
    let create = format!(
        "CREATE TABLE effects (id {id}, event_id TEXT NOT NULL, effect TEXT NOT NULL);
         CREATE TABLE outcomes (reference TEXT NOT NULL, verdict TEXT NOT NULL)"
    );
    database.execute(&create).await;
}

type State = (Pool, Ledger);

/// How the worker takes a contact's texts.
#[derive(Clone, Copy, Debug)]
pub enum Texts {
    /// In bursts with this quiet period. The worker then leases each turn whole.
    InBursts(Duration),
    /// One by one. The worker holds few jobs, so that many are leased as successors.
    Single,
}

/// Each text and each outcome has an effect, through `job.commit`. The first status has the
/// contact's messages tracked. The others have nothing to do, so the worker records them.
pub fn worker(inbox: &Inbox, ledger: Ledger, texts: Texts) -> Worker {
    let handlers = Handlers::with_state((inbox.pool().clone(), ledger))
        .on("message.sent", track)
        .on_outcome(record_outcome);
    let worker = match texts {
        Texts::InBursts(quiet) => inbox
            .worker_with(handlers.on_burst(quiet, answer))
            .prefetch(200),
        Texts::Single => {
            let answer_one = |text, job, state| answer(vec![text], job, state);
            let handlers = handlers.on("message.received", answer_one);
            inbox
                .worker_with(handlers)
                .ordered_by_contact()
                .prefetch(32)
        }
    };
    let moment = Duration::from_millis(10);
    worker.backoff(moment, 100 * moment).max_attempts(100)
}

/// Some of the messages' events have come by now, and some have not.
async fn track(status: Message, _: Job, (_, ledger): State) -> Result<(), BoxError> {
    let Some(contact) = status.message_id.strip_suffix("-0") else {
        return Ok(());
    };
    let to: PhoneNumber = number(contact.parse()?).parse()?;
    let day = Duration::from_hours(24);
    let mut trackings = Vec::new();
    for (message, timeout) in [day, day, Duration::ZERO].into_iter().enumerate() {
        let id = format!("{contact}-{message}");
        let tracking = Tracking::new(&id, to.clone())
            .reference(&id)
            .timeout(timeout);
        trackings.push(tracking.settle(Duration::ZERO).grace(Duration::ZERO));
    }
    Ok(ledger.track_all(trackings).await?)
}

fn verdicts(contact: usize) -> [&'static str; 3] {
    let second = if second_outcome(contact) == "failed" {
        "undelivered"
    } else {
        "delivered"
    };
    ["delivered", second, "timed_out"]
}

/// Writes an outcome to the table `outcomes`, in the commit that completes its job.
///
/// # Errors
///
/// The database failed, or the job was lost.
pub async fn record_outcome(
    outcome: SendOutcome,
    job: Job,
    (pool, _): State,
) -> Result<(), BoxError> {
    let row = [
        outcome.reference().unwrap_or("none"),
        outcome.verdict().as_str(),
    ];
    commit(job, &pool, "INSERT INTO outcomes VALUES ($1, $2)", &[row]).await
}

async fn answer(texts: Vec<Inbound>, job: Job, (pool, ledger): State) -> Result<(), BoxError> {
    let consent = ledger
        .for_job(&job)
        .consent(&texts[0].inbound_number)
        .await?;
    let effect = if consent.is_opted_out() {
        "withheld"
    } else {
        "answered"
    };
    let ids = texts
        .iter()
        .filter_map(|text| text.message_id.as_ref()?.strip_prefix("text "));
    let rows: Vec<_> = ids.map(|id| [id, effect]).collect();
    commit(
        job,
        &pool,
        "INSERT INTO effects (event_id, effect) VALUES ($1, $2)",
        &rows,
    )
    .await
}

async fn commit(
    job: Job,
    pool: &Pool,
    sql: &'static str,
    rows: &[[&str; 2]],
) -> Result<(), BoxError> {
    match pool {
        Pool::Sqlite(pool) => {
            let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
            for [key, value] in rows {
                sqlx::query(sql)
                    .bind(key)
                    .bind(value)
                    .execute(&mut *transaction)
                    .await?;
            }
            Ok(job.commit(transaction).await?)
        }
        Pool::Postgres(pool) => {
            let mut transaction = pool.begin().await?;
            for [key, value] in rows {
                sqlx::query(sql)
                    .bind(key)
                    .bind(value)
                    .execute(&mut *transaction)
                    .await?;
            }
            Ok(job.commit(transaction).await?)
        }
        _ => Err("an unknown database".into()),
    }
}

/// Whether any job, outcome or row of the ledger's tables is still to come.
pub async fn has_work_left(database: &Database) -> bool {
    let work = "(SELECT 1 AS one) AS once WHERE EXISTS (SELECT 1 FROM sent_webhook_message_updates)
        OR EXISTS (SELECT 1 FROM sent_webhook_consent_events WHERE standing = 'new')
        OR EXISTS (SELECT 1 FROM sent_webhook_messages WHERE ledger_due_at IS NOT NULL)
        OR EXISTS (SELECT 1 FROM sent_webhook_jobs WHERE state IN ('pending', 'running'))";
    database.count(work).await > 0
}

/// How many times each thing went wrong.
#[derive(Debug, Default, PartialEq)]
pub struct Findings {
    lost: usize,
    doubled: usize,
    misordered: usize,
    answered_after_stop: usize,
    withheld_without_stop: usize,
    wrong_ledger_rows: usize,
    missing_outcomes: usize,
    second_outcomes: usize,
    wrong_outcomes: usize,
}

struct Step {
    contact: usize,
    step: usize,
    detail: String,
}

/// The rows of these contacts, from a query that gives an event's id, a space and a detail.
async fn steps(
    database: &Database,
    sql: &str,
    contacts: &Range<usize>,
) -> HashMap<usize, Vec<Step>> {
    let mut by_contact = HashMap::<_, Vec<_>>::new();
    for row in database.texts(sql).await {
        let (id, detail) = row.split_once(' ').unwrap();
        let (contact, step) = id.split_once('-').unwrap();
        let step = Step {
            contact: contact.parse().unwrap(),
            step: step.parse().unwrap(),
            detail: detail.to_owned(),
        };
        if contacts.contains(&step.contact) {
            by_contact.entry(step.contact).or_default().push(step);
        }
    }
    by_contact
}

/// Checks the scripts of these contacts, all of whose events were acknowledged one after another.
pub async fn check(database: &Database, contacts: Range<usize>) -> Findings {
    let mut findings = Findings::default();
    let effects = "SELECT event_id || ' ' || effect FROM effects ORDER BY id";
    let mut effects = steps(database, effects, &contacts).await;
    let jobs = "SELECT event_id || ' ' || state_at FROM sent_webhook_jobs JOIN sent_webhook_events USING (id)
        WHERE state = 'done' AND event_id IS NOT NULL ORDER BY id";
    let mut jobs = steps(database, jobs, &contacts).await;
    let outcomes = "SELECT reference || ' ' || verdict FROM outcomes";
    let mut outcomes = steps(database, outcomes, &contacts).await;
    for contact in contacts.clone() {
        findings.check_outcomes(contact, &outcomes.remove(&contact).unwrap_or_default());
        findings.check_effects(contact, &effects.remove(&contact).unwrap_or_default());
        findings.check_jobs(&jobs.remove(&contact).unwrap_or_default());
    }
    findings.wrong_ledger_rows = wrong_ledger_rows(database, contacts).await;
    findings
}

impl Findings {
    fn check_steps(&mut self, steps: &[Step], expected: usize) {
        let distinct: BTreeSet<_> = steps.iter().map(|step| step.step).collect();
        self.lost += expected - distinct.len();
        self.doubled += steps.len() - distinct.len();
        self.misordered += usize::from(!steps.is_sorted_by_key(|step| step.step));
    }

    fn check_effects(&mut self, contact: usize, effects: &[Step]) {
        self.check_steps(effects, TEXT_STEPS.len());
        for effect in effects {
            // A job sees a STOP or a START that was stored after its own text, too.
            match (wish(contact), effect.detail.as_str()) {
                (Wish::Stops, "answered") if effect.step >= STOP_STEP => {
                    self.answered_after_stop += 1;
                }
                (Wish::Stays, "withheld") => self.withheld_without_stop += 1,
                (Wish::StopsAndStarts, "withheld") if effect.step == STEPS - 1 => {
                    self.withheld_without_stop += 1;
                }
                _ => {}
            }
        }
    }

    /// This covers the jobs that have no effect, by when each was recorded as done.
    fn check_jobs(&mut self, jobs: &[Step]) {
        self.check_steps(jobs, STEPS);
        let finished_at = |job: &Step| job.detail.parse::<i64>().unwrap();
        // A text that ends with an earlier one is in its burst, and may pass the statuses between them.
        let mut previous_text = None;
        let mut times = Vec::new();
        for job in jobs {
            let at = finished_at(job);
            if !TEXT_STEPS.contains(&job.step) || previous_text.replace(at) != Some(at) {
                times.push(at);
            }
        }
        self.misordered += usize::from(!times.is_sorted());
    }

    fn check_outcomes(&mut self, contact: usize, outcomes: &[Step]) {
        for (message, verdict) in verdicts(contact).into_iter().enumerate() {
            let own: Vec<_> = outcomes
                .iter()
                .filter(|outcome| outcome.step == message)
                .collect();
            self.missing_outcomes += usize::from(own.is_empty());
            self.second_outcomes += own.len().saturating_sub(1);
            self.wrong_outcomes += own
                .iter()
                .filter(|outcome| outcome.detail != verdict)
                .count();
        }
    }
}

/// Counts the rows that are missing, and those that should not be there.
async fn wrong_ledger_rows(database: &Database, contacts: Range<usize>) -> usize {
    let mut model = BTreeSet::new();
    for contact in contacts.clone() {
        let number = number(contact);
        let second = second_outcome(contact).to_uppercase();
        for (message, status) in ["READ", &second, "QUEUED"].into_iter().enumerate() {
            let verdict = verdicts(contact)[message];
            model.insert(format!("{number} {contact}-{message} {status} {verdict}"));
        }
        match wish(contact) {
            Wish::Stays => {}
            Wish::Stops => model.extend([format!("{number} opted_out")]),
            Wish::StopsAndStarts => model.extend([format!("{number} opted_in")]),
        }
    }
    let theirs = format!(
        "contact >= '{}' AND contact < '{}'",
        number(contacts.start),
        number(contacts.end)
    );
    let sql = format!(
        "SELECT contact || ' ' || message_id || ' ' || status || ' ' || coalesce(verdict, '-')
         FROM sent_webhook_messages WHERE {theirs}
         UNION ALL SELECT contact || ' ' || consent FROM sent_webhook_consent WHERE {theirs}"
    );
    let rows: BTreeSet<_> = database.texts(&sql).await.into_iter().collect();
    rows.symmetric_difference(&model).count()
}
