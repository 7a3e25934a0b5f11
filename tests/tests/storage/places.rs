//! On PostgreSQL, a push beside a worker that claims ahead gives its rows their places.

use std::{
    collections::HashMap,
    future::pending,
    sync::{Arc, Mutex},
};

use futures_util::future::{join_all, try_join_all};
use sent_webhook::testing::Sample;
use sent_webhook_sqlx::{Inbox, Job};
use sent_webhook_tests::{database::Database, eventually};

use crate::{
    connect, counts, delivery_in, inbox_of,
    order::{A, B, choose, push, reply, time_of},
    prefetch::{ahead, drain, first_attempts},
    succeed,
};

sent_webhook_tests::on_postgres! {
    a_push_gives_the_places_that_a_worker_would,
    a_push_with_facts_gives_them_too,
    only_a_worker_that_claims_ahead_turns_it_on,
    a_push_that_cannot_have_the_lock_does_not_wait,
    a_claim_waits_for_a_slow_push_and_sees_what_came_meanwhile,
    a_push_leaves_it_to_a_claim_to_choose_anew,
    a_push_that_freezes_loses_the_lock_as_a_claim_does,
    order_holds_while_pushes_and_claims_share_the_lock,
}

sent_webhook_tests::behind_poolers!(a_push_gives_the_places_that_a_worker_would);

const BACKLOG: &str = "sent_webhook_order_backlog";
const LOCK: &str =
    "BEGIN; SELECT pg_advisory_xact_lock(1936027252, 'sent_webhook_inbox'::regclass::oid::int)";

async fn placing_inbox(database: &Database) -> Inbox {
    let inbox = inbox_of(0, database).await;
    ahead(inbox.worker(succeed)).drain().await.unwrap();
    inbox
}

async fn compare_with_a_worker(inbox: &Inbox, database: &Database) {
    let mut deliveries = Vec::new();
    for name in Sample::names() {
        deliveries.push(Sample::new(name).unwrap().delivery());
    }
    let step = Sample::agent("agent.step").with("instance_id", "one");
    deliveries.push(step.with("sequence", 3).delivery());
    deliveries.push(delivery_in("app/acme", &reply(A, 3)).await);
    deliveries.push(reply(A, 2).delivery());
    deliveries.push(reply("1 555 555 0101", -1).delivery());
    deliveries.push(reply(B, 0).without_time().delivery());
    try_join_all(deliveries.iter().map(|delivery| inbox.push(delivery)))
        .await
        .unwrap();
    // The rest have no contact or no time.
    let placed = database.count("sent_webhook_order").await;
    assert!(placed > 15, "{placed}");
    assert_eq!(placed + database.count(BACKLOG).await, deliveries.len());

    let tables = "SELECT place::text FROM sent_webhook_order AS place
        UNION ALL SELECT (contact, namespace, consumer, job)::text FROM sent_webhook_order_contacts ORDER BY 1";
    choose(inbox).await;
    let by_pushes = database.texts(tables).await;
    database
        .execute(
            "DELETE FROM sent_webhook_order; DELETE FROM sent_webhook_order_contacts;
             INSERT INTO sent_webhook_order_backlog SELECT id FROM sent_webhook_inbox",
        )
        .await;
    choose(inbox).await;
    assert_eq!(by_pushes, database.texts(tables).await);
}

async fn a_push_gives_the_places_that_a_worker_would(database: Database) {
    compare_with_a_worker(&placing_inbox(&database).await, &database).await;
}

async fn a_push_with_facts_gives_them_too(database: Database) {
    let inbox = placing_inbox(&database).await;
    inbox.ledger().await.unwrap();
    compare_with_a_worker(&inbox, &database).await;
    assert!(database.count("sent_webhook_ledger").await > 10);
}

async fn only_a_worker_that_claims_ahead_turns_it_on(database: Database) {
    let inbox = inbox_of(0, &database).await;
    choose(&inbox).await;
    inbox.worker(succeed).prefetch(200).drain().await.unwrap();
    push(&inbox, &[(A, 1)]).await;
    assert_eq!(database.count(BACKLOG).await, 1);
}

async fn a_push_that_cannot_have_the_lock_does_not_wait(database: Database) {
    let inbox = placing_inbox(&database).await;
    let locks = [
        LOCK,
        // That of the release `443decd`.
        "BEGIN; SELECT pg_advisory_xact_lock(8315173732267029092)",
    ];
    for (time, lock) in (1..).zip(locks) {
        let lock = database.pool.begin_with(lock).await.unwrap();
        push(&inbox, &[(A, time)]).await;
        lock.rollback().await.unwrap();
    }
    push(&inbox, &[(A, 3)]).await;
    assert_eq!(database.count(BACKLOG).await, 2);
    let attempts = drain(&inbox, ahead, |_| Ok(())).await;
    assert_eq!(attempts, first_attempts([1, 2, 3]));
}

async fn a_claim_waits_for_a_slow_push_and_sees_what_came_meanwhile(database: Database) {
    let inbox = placing_inbox(&database).await;
    push(&inbox, &[(A, 2)]).await;
    let lock = database.pool.begin_with(LOCK).await.unwrap();
    let meanwhile = async {
        let waiting =
            "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()
            AND query_start < now() - interval '100 ms'";
        eventually("the claim waits", async || {
            database.count(waiting).await > 0
        })
        .await;
        push(&inbox, &[(A, 1)]).await;
        lock.rollback().await.unwrap();
    };
    let (attempts, ()) = tokio::join!(drain(&inbox, ahead, |_| Ok(())), meanwhile);
    assert_eq!(attempts, first_attempts([1, 2]));
}

async fn a_push_leaves_it_to_a_claim_to_choose_anew(database: Database) {
    let inbox = placing_inbox(&database).await;
    push(&inbox, &[(A, 2), (A, 3), (B, 5)]).await;
    assert_eq!(database.count(BACKLOG).await, 0);
    push(&inbox, &[(A, 1)]).await;
    // It takes only the job that was chosen.
    let one_by_one = |worker| ahead(worker).prefetch(0).concurrency(1);
    let mut attempts = drain(&inbox, one_by_one, |time| match time {
        5 => Err("later".into()),
        _ => Ok(()),
    })
    .await;
    attempts.retain(|&(time, _)| time != 5);
    assert_eq!(attempts, first_attempts([1, 2, 3]));

    // The job that its contact waits for is finished by hand.
    database
        .execute("UPDATE sent_webhook_inbox SET state = 'done' WHERE state = 'pending'")
        .await;
    push(&inbox, &[(B, 6)]).await;
    assert_eq!(drain(&inbox, ahead, |_| Ok(())).await, first_attempts([6]));
}

async fn a_push_that_freezes_loses_the_lock_as_a_claim_does(database: Database) {
    let inbox = placing_inbox(&database).await;
    // This notes, at the push's commit, how long the server would have waited for its process.
    database
        .execute(
            "CREATE TABLE patience (setting text);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO patience VALUES (current_setting('idle_in_transaction_session_timeout'));
                 RETURN NULL;
             END $$;
             CREATE CONSTRAINT TRIGGER note AFTER INSERT ON sent_webhook_inbox INITIALLY DEFERRED
                 FOR EACH ROW EXECUTE FUNCTION note()",
        )
        .await;
    push(&inbox, &[(A, 1)]).await;
    assert_eq!(database.texts("SELECT setting FROM patience").await, ["2s"]);
}

/// Each contact writes through a process that gives places and one that does not, in turn.
async fn order_holds_while_pushes_and_claims_share_the_lock(database: Database) {
    let placing = placing_inbox(&database).await;
    let plain = connect(&database.url).await;
    let seen = Arc::new(Mutex::new(HashMap::<String, Vec<i64>>::new()));
    let workers = [(&placing, 8), (&plain, 0)].map(|(inbox, prefetch)| {
        let seen = Arc::clone(&seen);
        let worker = inbox.worker(move |job: Job| {
            let contact = job.event().unwrap().contact().unwrap().to_owned();
            let mut seen = seen.lock().unwrap();
            seen.entry(contact).or_default().push(time_of(&job));
            succeed(job)
        });
        tokio::spawn(ahead(worker).prefetch(prefetch).run(pending::<()>()))
    });
    let write = async |contact: i32| {
        let contact = format!("+155555501{contact}");
        for (time, inbox) in (0..40).zip([&plain, &placing].into_iter().cycle()) {
            push(inbox, &[(&contact, time)]).await;
        }
    };
    join_all((10..30).map(write)).await;
    eventually("all are done", async || counts(&plain).await[2] == 800).await;
    for worker in workers {
        worker.abort();
    }
    let in_order: Vec<_> = (0..40).collect();
    for times in seen.lock().unwrap().values() {
        assert_eq!(*times, in_order);
    }
}
