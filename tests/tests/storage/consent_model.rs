//! Random writers, prunes, rebuilds, keywords, tenants and accounts, against a plain model of consent.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use sent_webhook::{
    ledger::{ConsentEvent, ConsentStatus},
    testing::Sample,
};
use sent_webhook_sqlx::{Inbox, Ledger, LoggedEvent};
use sent_webhook_tests::database::Database;

use crate::{
    connect,
    consent::{push_in, read_only, refusal, second},
    ledger::{contact, open, says, status},
    succeed,
    tables::assert_consent_rows_agree,
};

sent_webhook_tests::on_both_databases!(consent_follows_the_model);

const NAMESPACES: [&str; 4] = ["", "app", "app/north", "south"];
const ACCOUNTS: [&str; 2] = ["a", "b"];
const KEYWORD: &str = "BAJA";
const PEOPLE: usize = 6;

/// Each person is a mobile in Mexico, which has two spellings.
fn number(person: usize, rng: &mut Rng) -> String {
    let one = if rng.u8(..4) == 0 { "1" } else { "" };
    format!("+52{one}555555010{person}")
}

#[derive(Clone, Debug)]
struct Change {
    person: usize,
    namespace: &'static str,
    account: Option<&'static str>,
    second: i64,
    status: ConsentStatus,
    is_recorded: bool,
    /// The event's id, if its text is the added keyword.
    keyword_event: Option<String>,
}

#[derive(Debug, Default)]
struct Model {
    changes: Vec<Change>,
    /// The namespace and account of every event.
    events: BTreeSet<(&'static str, &'static str)>,
    keyword: Option<ConsentStatus>,
}

fn is_within(inner: &str, outer: &str) -> bool {
    inner == outer || inner.starts_with(&format!("{outer}/"))
}

impl Model {
    /// Under an account that has had no event there, an opt-out anywhere counts.
    fn is_opted_out(&self, person: usize, asked: Option<&str>, account: Option<&str>) -> bool {
        let is_known = account.is_none_or(|account| {
            let is_covered = |namespace| asked.is_none_or(|asked| is_within(namespace, asked));
            self.events
                .iter()
                .any(|event| is_covered(event.0) && event.1 == account)
        });
        self.is_opted_out_under(person, asked, account)
            || (!is_known && self.is_opted_out_under(person, None, None))
    }

    fn is_opted_out_under(
        &self,
        person: usize,
        asked: Option<&str>,
        account: Option<&str>,
    ) -> bool {
        let is_covered = |namespace| asked.is_none_or(|asked| is_within(namespace, asked));
        NAMESPACES.into_iter().any(|namespace| {
            is_covered(namespace) && self.is_opted_out_in(person, namespace, account)
        })
    }

    fn is_opted_out_in(&self, person: usize, namespace: &str, asked: Option<&str>) -> bool {
        let reaches = |change: &&Change| {
            let from_above = change.namespace.is_empty() || is_within(namespace, change.namespace);
            change.person == person
                && change.status != ConsentStatus::Unknown
                && (change.namespace == namespace || (change.is_recorded && from_above))
        };
        let changes: Vec<_> = self.changes.iter().filter(reaches).collect();
        let is_lifted = |opt_out: &Change, account: Option<&str>| {
            changes.iter().any(|opt_in| {
                opt_in.status == ConsentStatus::OptedIn
                    && opt_in.second > opt_out.second
                    && [namespace, opt_out.namespace].contains(&opt_in.namespace)
                    && [account, opt_out.account].contains(&opt_in.account)
            })
        };
        let here = self.events.iter().filter(|event| event.0 == namespace);
        let with_events: Vec<_> = here.map(|event| event.1).collect();
        let named = changes.iter().filter_map(|change| change.account);
        let accounts: Vec<_> = named.chain(with_events.iter().copied()).collect();

        let mut opt_outs = changes
            .iter()
            .filter(|change| change.status == ConsentStatus::OptedOut);
        opt_outs.any(|opt_out| match (opt_out.account, asked) {
            (Some(own), _) => {
                asked.is_none_or(|asked| asked == own) && !is_lifted(opt_out, Some(own))
            }
            (None, Some(_)) => !is_lifted(opt_out, asked),
            (None, None) => {
                let for_each_account = accounts
                    .iter()
                    .all(|account| is_lifted(opt_out, Some(account)));
                !is_lifted(opt_out, None) && (with_events.is_empty() || !for_each_account)
            }
        })
    }
}

struct World {
    database: Database,
    inbox: Inbox,
    ledger: Ledger,
    /// Has not opened the ledger.
    replica: Inbox,
    reader: Ledger,
    model: Model,
    rng: Rng,
}

impl World {
    async fn new(database: Database, seed: u64) -> Self {
        let replica = connect(&database.url).await;
        let (inbox, ledger) = open(&database).await;
        for namespace in NAMESPACES {
            inbox.in_namespace("").add_tenant(namespace).await.unwrap();
        }
        Self {
            reader: read_only(&database).await,
            database,
            inbox,
            ledger,
            replica,
            model: Model::default(),
            rng: Rng::with_seed(seed),
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    async fn run(mut self, steps: i64) {
        for step in 0..steps {
            let change = Change {
                person: self.rng.usize(..PEOPLE),
                namespace: self.pick(&NAMESPACES),
                // The second account comes late, so that START lifts some imports first.
                account: Some(if step > steps / 2 {
                    self.pick(&ACCOUNTS)
                } else {
                    "a"
                }),
                // Mostly rising, with ties and late arrivals.
                second: 20 * (step - self.rng.i64(0..4)),
                status: self.pick(&[
                    ConsentStatus::OptedOut,
                    ConsentStatus::OptedIn,
                    ConsentStatus::OptedIn,
                ]),
                is_recorded: false,
                keyword_event: None,
            };
            let person = change.person;
            match self.rng.u8(..20) {
                0 => self.prune().await,
                1 => self.rebuild().await,
                2 | 3 => self.set_keyword().await,
                4..9 => self.record(change).await,
                _ => self.receive(change).await,
            }
            self.check(person).await;
        }
        for person in 0..PEOPLE {
            self.check(person).await;
        }
        self.ledger.catch_up().await.unwrap();
        let rows = assert_consent_rows_agree(&self.database, &self.ledger).await;
        for change in &self.model.changes {
            let row = (
                change.namespace.to_owned(),
                format!("+52555555010{}", change.person),
            );
            assert!(
                change.status != ConsentStatus::OptedOut || rows.contains(&row),
                "{change:?}"
            );
        }
    }

    async fn receive(&mut self, mut change: Change) {
        let number = number(change.person, &mut self.rng);
        let is_opt_out = change.status == ConsentStatus::OptedOut;
        let sample = match self.rng.u8(..8) {
            0 => {
                change.status = ConsentStatus::Unknown;
                status("sent", &number, "sms", change.second).contact(&number)
            }
            1 => {
                let sample = says(&number, KEYWORD, change.second);
                change.status = self.model.keyword.unwrap_or(ConsentStatus::Unknown);
                change.keyword_event = Some(sample.event_id().to_owned());
                sample
            }
            2 | 3 if is_opt_out => refusal(&number, change.second + 60),
            4 if is_opt_out => contact("contact.opt_out", &number, change.second),
            4 => contact("contact.opt_in", &number, change.second),
            _ if is_opt_out => says(&number, "STOP", change.second),
            _ => says(&number, "START", change.second),
        };
        let account = change.account.unwrap();
        self.store(change.namespace, sample.account_id(account))
            .await;
        self.model.events.insert((change.namespace, account));
        self.model.changes.push(change);
    }

    async fn store(&mut self, namespace: &str, sample: Sample) {
        match self.rng.usize(..3) {
            0 => push_in(&self.inbox, namespace, sample).await,
            1 => push_in(&self.replica, namespace, sample).await,
            _ => {
                let logged = LoggedEvent::new(sample.event_id(), second(0), sample.event());
                let tool = self.replica.in_namespace(namespace);
                assert_eq!(tool.recover(vec![logged]).await.unwrap(), 1);
            }
        }
    }

    async fn record(&mut self, mut change: Change) {
        change.is_recorded = true;
        change.account = change.account.filter(|_| self.rng.u8(..4) == 0);
        let number = number(change.person, &mut self.rng).parse().unwrap();
        let mut event = match change.status {
            ConsentStatus::OptedOut => ConsentEvent::opt_out(number, "import"),
            _ => ConsentEvent::opt_in(number, "web form"),
        };
        event = event
            .at(second(change.second))
            .in_namespace(change.namespace);
        if let Some(account) = change.account {
            event = event.for_account(account);
        }
        self.ledger.record([event]).await.unwrap();
        self.model.changes.push(change);
    }

    async fn prune(&mut self) {
        let worker = self.replica.worker(succeed).retention(Duration::ZERO);
        worker.drain().await.unwrap();
    }

    async fn rebuild(&mut self) {
        self.ledger.rebuild().await.unwrap();
    }

    async fn set_keyword(&mut self) {
        let meaning = self.pick(&[
            ConsentStatus::OptedOut,
            ConsentStatus::OptedIn,
            ConsentStatus::Unknown,
        ]);
        self.ledger.set_keyword(KEYWORD, meaning).await.unwrap();
        self.model.keyword = Some(meaning);
        let unpruned = self
            .database
            .texts("SELECT event_id FROM sent_webhook_events")
            .await;
        for change in &mut self.model.changes {
            let is_read_again = change
                .keyword_event
                .as_ref()
                .is_some_and(|id| unpruned.contains(id));
            // Reading a text again adds no opt-in.
            if is_read_again
                && change.status != ConsentStatus::OptedOut
                && meaning != ConsentStatus::OptedIn
            {
                change.status = meaning;
            }
        }
    }

    async fn check(&mut self, person: usize) {
        for asked in NAMESPACES.map(Some).into_iter().chain([None]) {
            let account = self.pick(&[None, None, Some("a"), Some("b")]);
            let mut ledger = if self.rng.bool() {
                &self.ledger
            } else {
                &self.reader
            }
            .clone();
            if let Some(namespace) = asked {
                ledger = ledger.in_namespace(namespace);
            }
            if let Some(account) = account {
                ledger = ledger.for_account(account);
            }
            let consent = ledger.consent(number(person, &mut self.rng)).await.unwrap();
            let changes = || {
                self.model
                    .changes
                    .iter()
                    .filter(|change| change.person == person)
            };
            assert_eq!(
                consent.is_opted_out(),
                self.model.is_opted_out(person, asked, account),
                "{asked:?} {account:?}: {consent:?}\n{:?}\n{:#?}",
                self.model.events,
                changes().collect::<Vec<_>>()
            );
        }
    }
}

/// Set `TEST_SEEDS` to try more than CI does.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("TEST_SEEDS").map_or(3, |seeds| seeds.parse().unwrap())
}

async fn consent_follows_the_model(database: Database) {
    for seed in seeds() {
        let database = Database::new(database.engine).await;
        World::new(database, seed).await.run(120).await;
    }
}
