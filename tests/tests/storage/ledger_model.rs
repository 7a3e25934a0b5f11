//! Generated message lives and conversations, against plain models of the rules.

use fastrand::Rng;
use futures_util::future::join_all;
use jiff::Timestamp;
use sent_webhook::{
    ledger::{ConsentEvent, ConsentState, Keywords, MessageState},
    testing::Sample,
};
use sent_webhook_tests::database::Database;
use serde_json::Value;

use crate::inbox_of;

sent_webhook_tests::on_both_databases!(
    every_order_of_a_life_agrees,
    every_order_of_a_conversation_agrees
);

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(1_700_000_000_000 + millis).unwrap()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// The same items, shuffled, some of them twice.
fn reorder<T: Clone>(rng: &mut Rng, items: &[T]) -> Vec<T> {
    let mut again = items.to_vec();
    again.extend(items.iter().filter(|_| rng.bool()).cloned());
    rng.shuffle(&mut again);
    again
}

/// A status, a channel and a time.
type Report = (&'static str, Option<&'static str>, i64);

const IN_FLIGHT: [&str; 4] = ["SENT", "ROUTED", "SCHEDULED", "QUEUED"];

fn model_status(life: &[Report]) -> &'static str {
    let latest = |statuses: &[&'static str], among: &[Report]| {
        let among: Vec<_> = among
            .iter()
            .filter(|report| statuses.contains(&report.0))
            .collect();
        let last = among.iter().map(|report| report.2).max()?;
        statuses.iter().copied().find(|status| {
            among
                .iter()
                .any(|report| (report.0, report.2) == (status, last))
        })
    };
    for ending in [
        &["READ"][..],
        &["DELIVERED"],
        &["FILTERED", "BLOCKED", "CANCELLED"],
    ] {
        if let Some(status) = latest(ending, life) {
            return status;
        }
    }
    let last = life.iter().map(|report| report.2).max().unwrap();
    let mut now: Vec<_> = life
        .iter()
        .copied()
        .filter(|report| report.2 == last)
        .collect();
    let failed_on: Vec<_> = now
        .iter()
        .filter(|report| report.0 == "FAILED")
        .map(|report| report.1)
        .collect();
    let is_route = |channel: &Option<&str>| !matches!(channel, None | Some("sent" | "auto"));
    if !failed_on.is_empty() {
        now.retain(|report| {
            failed_on.iter().all(is_route) && is_route(&report.1) && !failed_on.contains(&report.1)
        });
    }
    latest(&IN_FLIGHT, &now).unwrap_or("FAILED")
}

async fn every_order_of_a_life_agrees(database: Database) {
    let (inbox, mut rng) = (inbox_of(0, &database).await, Rng::with_seed(9));
    let ledger = inbox.ledger().await.unwrap();
    for life in 0..400 {
        let reports: Vec<_> = (0..rng.usize(1..7))
            .map(|_| {
                let status = match rng.u8(..10) {
                    0 => pick(
                        &mut rng,
                        &["READ", "DELIVERED", "FILTERED", "BLOCKED", "CANCELLED"],
                    ),
                    1..4 => "FAILED",
                    _ => pick(&mut rng, &IN_FLIGHT),
                };
                let channels = [
                    Some("sms"),
                    Some("sms"),
                    Some("whatsapp"),
                    Some("rcs"),
                    Some("sent"),
                    Some("auto"),
                    None,
                ];
                (
                    status,
                    pick(&mut rng, &channels),
                    pick(&mut rng, &[0, 1000, 1000, 1000, 1400]),
                )
            })
            .collect();
        let id = format!("life-{life}");
        let samples: Vec<_> = reports
            .iter()
            .map(|&(status, channel, millis)| {
                let sample = Sample::new("message.sent")
                    .unwrap()
                    .status(status)
                    .message_id(&id);
                sample
                    .with("channel", channel)
                    .with("reason_code", rng.u8(..2).to_string())
                    .at_exactly(time(millis))
            })
            .collect();
        let merged = |samples: &[Sample]| {
            let states = samples
                .iter()
                .map(|sample| MessageState::from_event(&sample.event()).unwrap());
            states.reduce(|known, next| {
                // By way of JSON, as in a table of the user's own.
                let mut known: MessageState =
                    serde_json::from_value(serde_json::json!(known)).unwrap();
                known.merge(next);
                known
            })
        };
        let state = merged(&samples).unwrap();
        assert_eq!(
            state.status().as_str(),
            model_status(&reports),
            "{reports:?}"
        );
        for _ in 0..4 {
            assert_eq!(
                merged(&reorder(&mut rng, &samples)).unwrap(),
                state,
                "{reports:?}"
            );
        }
        let deliveries: Vec<_> = reorder(&mut rng, &samples)
            .iter()
            .map(Sample::delivery)
            .collect();
        join_all(deliveries.iter().map(|delivery| inbox.push(delivery))).await;
        assert_eq!(
            ledger.message(&id).await.unwrap(),
            Some(state),
            "{reports:?}"
        );
    }
}

#[derive(Clone, Copy, Debug)]
struct Turn {
    /// A contact event's name, or an inbound text.
    says: &'static str,
    account: Option<&'static str>,
    has_number: bool,
    millis: Option<i64>,
}

impl Turn {
    fn is_contact_event(&self) -> bool {
        self.says.starts_with("contact.")
    }

    fn sample(&self, number: &str) -> Sample {
        let sample = if self.is_contact_event() {
            Sample::new(self.says)
                .unwrap()
                .with("contact_id", format!("contact{number}"))
        } else {
            Sample::new("message.received").unwrap().text(self.says)
        };
        let sample = sample.contact(number).with("account_id", self.account);
        let sample = if self.has_number {
            sample
        } else {
            sample.with("from", Value::Null)
        };
        self.millis.map_or_else(
            || sample.clone().without_time(),
            |millis| sample.clone().at_exactly(time(millis)),
        )
    }
}

/// Every stated time is long before the receipt.
fn model_consent(turns: &[Turn], asked: Option<&str>) -> &'static str {
    let is_out = |turn: &Turn| matches!(turn.says, "contact.opt_out" | " Stop\n");
    let is_in = |turn: &Turn| matches!(turn.says, "contact.opt_in" | "start");
    let second = |turn: &Turn| {
        turn.millis
            .map_or(if is_out(turn) { i64::MAX } else { i64::MIN }, |millis| {
                millis / 1000
            })
    };
    let is_linked = turns
        .iter()
        .any(|turn| turn.is_contact_event() && turn.has_number);
    let lifts = |opt_in: &Turn, opt_out: &Turn, account: Option<&str>| {
        let same_kind =
            opt_in.account == opt_out.account && opt_in.has_number == opt_out.has_number;
        is_in(opt_in)
            && second(opt_in) > second(opt_out)
            && (same_kind || (opt_in.has_number && opt_in.account == account))
    };
    let is_opted_out = |account: Option<&str>| {
        let mut opt_outs = turns
            .iter()
            .filter(|turn| is_out(turn) && (turn.has_number || is_linked));
        opt_outs.any(|out| {
            (out.account.is_none() || out.account == account)
                && !turns.iter().any(|turn| lifts(turn, out, account))
        })
    };
    let accounts = asked.map_or(vec![None, Some("a"), Some("b")], |account| {
        vec![Some(account)]
    });
    if accounts.iter().any(|&account| is_opted_out(account)) {
        "opted_out"
    } else if turns
        .iter()
        .any(|turn| is_in(turn) && turn.has_number && accounts.contains(&turn.account))
    {
        "opted_in"
    } else {
        "unknown"
    }
}

async fn every_order_of_a_conversation_agrees(database: Database) {
    let (inbox, mut rng) = (inbox_of(0, &database).await, Rng::with_seed(10));
    let (ledger, received_at) = (inbox.ledger().await.unwrap(), Timestamp::now());
    for conversation in 0..400 {
        let turns: Vec<_> = (0..rng.usize(1..6))
            .map(|_| {
                let all = [
                    "contact.opt_out",
                    "contact.opt_in",
                    "contact.opt_in",
                    "contact.help",
                    " Stop\n",
                    "start",
                    "stop it",
                ];
                let says = pick(&mut rng, &all);
                Turn {
                    says,
                    account: pick(
                        &mut rng,
                        &[Some("a"), Some("a"), Some("a"), Some("b"), None],
                    ),
                    has_number: !says.starts_with("contact.") || rng.u8(..4) > 0,
                    millis: (rng.u8(..10) > 0)
                        .then(|| pick(&mut rng, &[100, 900, 1000, 2000, 3000])),
                }
            })
            .collect();
        let number = format!("+1555000{conversation:04}");
        let samples: Vec<_> = turns.iter().map(|turn| turn.sample(&number)).collect();
        let merged = |samples: &[Sample]| {
            let mut state = ConsentState::default();
            for event in samples.iter().filter_map(|sample| {
                ConsentEvent::from_event(&sample.event(), &Keywords::default())
            }) {
                state.merge(event, received_at);
            }
            state
        };
        let state = merged(&samples);
        for _ in 0..4 {
            assert_eq!(merged(&reorder(&mut rng, &samples)), state, "{turns:?}");
        }
        let deliveries: Vec<_> = reorder(&mut rng, &samples)
            .iter()
            .map(Sample::delivery)
            .collect();
        join_all(deliveries.iter().map(|delivery| inbox.push(delivery))).await;

        for account in [None, Some("a"), Some("b")] {
            let ledger = account.map_or(ledger.clone(), |account| ledger.for_account(account));
            let answers = [
                state.consent_in(None, &[number.parse().unwrap()], account),
                ledger.consent(&number).await.unwrap(),
            ];
            let expected = model_consent(&turns, account);
            assert_eq!(
                answers.map(|answer| answer.status.as_str()),
                [expected; 2],
                "{account:?} {turns:?}"
            );
        }
    }
}
