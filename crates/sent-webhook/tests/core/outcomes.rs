//! The rule for a verdict, against a model that knows only how each story ends.

use std::time::Duration;

use jiff::Timestamp;
use sent_webhook::{
    internal::{Forecast, Heard, Terms, forecast},
    ledger::{MessageState, Verdict},
    testing::Sample,
};

const TIMEOUT: i64 = 900;
const SETTLE: i64 = 60;

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn terms(tracked_at: i64) -> Terms {
    Terms {
        tracked_at: time(tracked_at),
        timeout: Duration::from_secs(TIMEOUT as u64),
        settle: Duration::from_secs(SETTLE as u64),
        put_off_until: None,
        deadline: None,
    }
}

/// `step` is a status, a channel and Sent's second.
fn state(step: &str) -> MessageState {
    let [status, channel, second] = step.split(':').collect::<Vec<_>>()[..] else {
        panic!("{step}");
    };
    let sample = Sample::new(&format!("message.{status}")).unwrap();
    let sample = sample.channel(channel).at(time(second.parse().unwrap()));
    MessageState::from_event(&sample.event()).unwrap()
}

fn heard(step: &str, received_at: i64) -> Heard {
    Heard::new(state(step), time(received_at), None)
}

fn permutations<T: Clone>(items: Vec<T>) -> Vec<Vec<T>> {
    if items.len() <= 1 {
        return vec![items];
    }
    let mut all = Vec::new();
    for index in 0..items.len() {
        let mut rest = items.clone();
        let last = rest.remove(index);
        for mut order in permutations(rest) {
            order.push(last.clone());
            all.push(order);
        }
    }
    all
}

/// A message's events, then after each `|` those of a resend.
const STORIES: [(&str, Verdict); 14] = [
    ("", Verdict::TimedOut),
    ("queued:sent:0 routed:sms:0 sent:sms:0", Verdict::TimedOut),
    (
        "queued:sent:0 sent:rcs:0 delivered:rcs:0 read:rcs:0",
        Verdict::Delivered,
    ),
    (
        "sent:sms:0 delivered:sms:1 failed:sms:2",
        Verdict::Delivered,
    ),
    (
        "queued:sent:0 routed:sms:0 sent:sms:0 failed:sms:0",
        Verdict::Undelivered,
    ),
    ("queued:sent:0 filtered:auto:0", Verdict::Undelivered),
    (
        "queued:sent:0 scheduled:sent:0 cancelled:sent:0",
        Verdict::Undelivered,
    ),
    (
        "routed:rcs:0 failed:rcs:0 queued:sent:0 routed:sms:0 delivered:sms:0",
        Verdict::Delivered,
    ),
    (
        "routed:rcs:0 failed:rcs:0 queued:sent:0 routed:sms:0 sent:sms:0",
        Verdict::TimedOut,
    ),
    (
        "routed:rcs:0 failed:rcs:0 routed:sms:0 failed:sms:1",
        Verdict::Undelivered,
    ),
    (
        "sent:sms:0 failed:sms:1 | queued:sent:2 delivered:sms:3",
        Verdict::Delivered,
    ),
    (
        "failed:sms:1 | failed:sms:2 | queued:sent:3 sent:sms:3",
        Verdict::TimedOut,
    ),
    (
        "blocked:auto:0 | sent:sms:2 failed:sms:3",
        Verdict::Undelivered,
    ),
    ("sent:sms:0 | filtered:auto:2", Verdict::TimedOut),
];

#[test]
fn every_order_of_events_and_of_tracking_gives_the_same_verdict() {
    for (story, verdict) in STORIES {
        let mut events = Vec::new();
        for (message, steps) in story.split('|').enumerate() {
            events.extend(steps.split_whitespace().map(|step| (message, state(step))));
        }
        for order in permutations(events) {
            let mut chain: Vec<Option<Heard>> = vec![None; story.split('|').count()];
            let mut failed_at = None;
            for (place, (message, state)) in (0..).zip(order.clone()) {
                if state.status().is_delivery_failure() {
                    failed_at = Some(place);
                }
                let heard = Heard::new(state, time(place), None);
                match &mut chain[message] {
                    Some(known) => known.merge(heard),
                    None => chain[message] = Some(heard),
                }
            }
            let resends: Vec<_> = chain[1..].iter().flatten().collect();
            for tracked_at in -1..=order.len() as i64 {
                let forecast = forecast(&terms(tracked_at), chain[0].as_ref(), &resends);
                assert_eq!(forecast.verdict, verdict, "{story}");
                match (verdict, failed_at) {
                    (Verdict::TimedOut, _) => {
                        assert_eq!(forecast.due_at, time(tracked_at + TIMEOUT));
                    }
                    (Verdict::Undelivered, Some(at)) => {
                        assert_eq!(forecast.due_at, time(at + SETTLE));
                    }
                    _ => assert!(
                        forecast.due_at < time(order.len() as i64) && !forecast.rests_on_silence
                    ),
                }
            }
        }
    }
}

#[test]
fn holds_outages_and_deadlines_move_the_time_as_documented() {
    let due = |terms: Terms, event: &Heard| {
        let Forecast { due_at, .. } = forecast(&terms, Some(event), &[]);
        due_at.duration_since(time(0)).as_secs()
    };
    let held = |until| Heard::new(state("scheduled:sent:0"), time(0), Some(time(until)));
    let put_off = Terms {
        put_off_until: Some(time(2000)),
        ..terms(0)
    };
    let deadline = Some(time(100));
    let month = 31 * 24 * 3600;
    assert_eq!(due(terms(0), &held(5000)), 5000 + TIMEOUT);
    assert_eq!(due(terms(0), &held(-5000)), TIMEOUT);
    assert_eq!(due(terms(0), &held(100 * month)), month + TIMEOUT);
    assert_eq!(
        due(
            Terms {
                deadline,
                ..terms(0)
            },
            &held(5000)
        ),
        100
    );
    assert_eq!(due(terms(0), &heard("failed:sms:0", TIMEOUT - 1)), TIMEOUT);
    assert_eq!(due(put_off, &heard("failed:sms:0", 1)), 2000);
    assert_eq!(due(put_off, &heard("blocked:auto:0", 1)), 1);
    assert_eq!(
        due(
            Terms {
                deadline,
                ..put_off
            },
            &heard("sent:sms:0", 1)
        ),
        100
    );

    let endless = Terms {
        timeout: Duration::MAX,
        settle: Duration::MAX,
        ..terms(0)
    };
    assert_eq!(
        forecast(&endless, Some(&heard("failed:sms:0", 1)), &[]).due_at,
        Timestamp::MAX
    );
}

#[test]
fn a_samples_reason_fits_its_status_and_debug_shows_no_number() {
    let reason = |sample: Sample| {
        let state = MessageState::from_event(&sample.event()).unwrap();
        assert!(!format!("{state:?}").contains(state.recipient().unwrap()));
        state.current().reason_code.clone()
    };
    let failed = || Sample::new("message.failed").unwrap();
    assert_eq!(reason(failed().status("DELIVERED")), None);
    assert_eq!(reason(failed().status("blocked")).unwrap(), "BUSINESS_003");
    assert_eq!(
        reason(failed().with("reason_code", "MINE").status("blocked")).unwrap(),
        "MINE"
    );

    let number = "+15555550142".parse().unwrap();
    let change = sent_webhook::ledger::ConsentEvent::opt_out(number, "form");
    assert!(!format!("{change:?}").contains("5550142"));
    assert_eq!(
        failed().namespace("app/acme").delivery().namespace(),
        "app/acme"
    );
}
