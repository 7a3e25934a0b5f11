//! The scenario of the soak and of the statement sweep: a script for each contact, a worker that
//! answers it, and a check of what that has left in the database.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Range,
    time::Duration,
};

use jiff::Timestamp;
use sent_webhook::{BoxError, event::Inbound, testing::Sample};
use sent_webhook_sqlx::{Handlers, Inbox, Job, Ledger, Pool, Worker};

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

fn number(contact: usize) -> String {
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
    let text = |text| Sample::new("message.received").unwrap().text(text);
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

/// Creates the table that the worker writes to.
pub async fn create_effects(database: &Database) {
    let id = database.either("INTEGER PRIMARY KEY", "bigint GENERATED ALWAYS AS IDENTITY");
    let create =
        format!("CREATE TABLE effects (id {id}, event_id TEXT NOT NULL, effect TEXT NOT NULL)");
    database.execute(&create).await;
}

/// Each text has an effect, through `job.commit`. A status has nothing to do, so the worker records it.
pub fn worker(inbox: &Inbox, ledger: Ledger) -> Worker {
    let handlers = Handlers::with_state((inbox.pool().clone(), ledger)).on_inbound(answer);
    let moment = Duration::from_millis(10);
    let worker = inbox
        .worker_with(handlers)
        .ordered_by_contact()
        .prefetch(200);
    worker.backoff(moment, 100 * moment).max_attempts(100)
}

async fn answer(text: Inbound, job: Job, (pool, ledger): (Pool, Ledger)) -> Result<(), BoxError> {
    const SQL: &str = "INSERT INTO effects (event_id, effect) VALUES ($1, $2)";
    let consent = ledger.for_job(&job).consent(&text.inbound_number).await?;
    let effect = if consent.is_opted_out() {
        "withheld"
    } else {
        "answered"
    };
    match pool {
        Pool::Sqlite(pool) => {
            let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
            sqlx::query(SQL)
                .bind(job.event_id())
                .bind(effect)
                .execute(&mut *transaction)
                .await?;
            Ok(job.commit(transaction).await?)
        }
        Pool::Postgres(pool) => {
            let mut transaction = pool.begin().await?;
            sqlx::query(SQL)
                .bind(job.event_id())
                .bind(effect)
                .execute(&mut *transaction)
                .await?;
            Ok(job.commit(transaction).await?)
        }
        _ => Err("an unknown database".into()),
    }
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
    let jobs = "SELECT event_id || ' ' || state_at FROM sent_webhook_inbox WHERE state = 'done' ORDER BY id";
    let mut jobs = steps(database, jobs, &contacts).await;
    for contact in contacts.clone() {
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
        self.misordered += usize::from(!jobs.is_sorted_by_key(finished_at));
    }
}

/// Counts the rows that are missing, and those that should not be there.
async fn wrong_ledger_rows(database: &Database, contacts: Range<usize>) -> usize {
    let mut model = BTreeSet::new();
    for contact in contacts.clone() {
        let number = number(contact);
        let second = second_outcome(contact).to_uppercase();
        model.insert(format!("{number} {contact}-0 READ"));
        model.insert(format!("{number} {contact}-1 {second}"));
        model.insert(format!("{number} {contact}-2 QUEUED"));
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
        "SELECT contact || ' ' || message_id || ' ' || status FROM sent_webhook_messages WHERE {theirs}
         UNION ALL SELECT contact || ' ' || consent FROM sent_webhook_consent WHERE {theirs}"
    );
    let rows: BTreeSet<_> = database.texts(&sql).await.into_iter().collect();
    rows.symmetric_difference(&model).count()
}
