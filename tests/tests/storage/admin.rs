use std::{future::pending, time::Duration};

use futures_util::future::join_all;
use sent_webhook_sqlx::{JobState, ListFilter, Pushed};
use sent_webhook_tests::{database::Database, signal::after_writes};

use crate::{counts, delivery_in, fail, inbox_of, newest, sample, succeed};

sent_webhook_tests::on_both_databases! {
    rows_are_listed_in_pages,
    any_row_can_be_run_again,
    only_done_rows_are_pruned_unasked,
    pruning_and_retrying_go_past_one_batch,
    a_state_is_listed_however_far_back_its_rows_are,
    a_namespace_confines_counts_retries_and_pruning,
}

async fn rows_are_listed_in_pages(database: Database) {
    let inbox = inbox_of(5, &database).await;
    let (mut filter, mut pages) = (ListFilter::default().limit(2), Vec::new());
    while let page = inbox.list(&filter).await.unwrap()
        && let Some(last) = page.last()
    {
        filter = filter.before(last.id());
        pages.push(
            page.iter()
                .map(|entry| i64::from(entry.id()))
                .collect::<Vec<_>>(),
        );
    }
    assert_eq!(pages, [vec![5, 4], vec![3, 2], vec![1]]);

    let first = inbox.get("1".parse().unwrap()).await.unwrap().unwrap();
    assert_eq!(
        inbox.counts().await.unwrap().next_due_at,
        Some(first.received_at())
    );
    let age = jiff::Timestamp::now().duration_since(first.received_at());
    assert_eq!(age.as_hours(), 0);
    assert!(inbox.get("6".parse().unwrap()).await.unwrap().is_none());
    assert!(!format!("{first:?}").contains("parcel"));
}

async fn any_row_can_be_run_again(database: Database) {
    let inbox = inbox_of(1, &database).await;
    let id = newest(&inbox).await.id();
    for (worker, state) in [
        (inbox.worker(fail), JobState::Pending),
        (inbox.worker(fail).max_attempts(1), JobState::Dead),
        (inbox.worker(succeed), JobState::Done),
        (inbox.worker(succeed), JobState::Done),
    ] {
        assert_eq!(worker.drain().await.unwrap(), 1);
        let entry = newest(&inbox).await;
        assert_eq!((entry.state(), entry.attempts()), (state, 1));
        assert_eq!(entry.finished_at().is_none(), state == JobState::Pending);
        assert!(inbox.retry(id).await.unwrap());
    }
    assert!(!inbox.retry("2".parse().unwrap()).await.unwrap());
}

async fn only_done_rows_are_pruned_unasked(database: Database) {
    let (inbox, old) = (inbox_of(1, &database).await, sample().delivery());
    inbox.worker(fail).max_attempts(1).drain().await.unwrap();
    inbox.push(&old).await.unwrap();
    inbox.worker(succeed).drain().await.unwrap();
    let eight_days_ago = "UPDATE sent_webhook_jobs SET state_at = state_at - 8 * 86400000";
    database.execute(eight_days_ago).await;
    assert_eq!(inbox.push(&old).await.unwrap(), Pushed::Duplicate);
    assert_eq!(inbox.prune(Duration::MAX).await.unwrap(), 0);

    inbox.push(&sample().delivery()).await.unwrap();
    let running = tokio::spawn(inbox.worker(succeed).run(pending::<()>()));
    let pruned = async || {
        let gone = inbox.get("2".parse().unwrap()).await.unwrap().is_none();
        gone && counts(&inbox).await == [0, 0, 1, 1]
    };
    after_writes("the old row is pruned", pruned).await;
    running.abort();
    assert_eq!(
        inbox.prune_dead(Duration::from_secs(86_400)).await.unwrap(),
        1
    );
}

async fn pruning_and_retrying_go_past_one_batch(database: Database) {
    let inbox = inbox_of(0, &database).await;
    let deliveries: Vec<_> = (0..2100).map(|_| sample().delivery()).collect();
    join_all(deliveries.iter().map(|delivery| inbox.push(delivery))).await;
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 0);
    database
        .execute("UPDATE sent_webhook_jobs SET state = 'dead'")
        .await;
    assert_eq!(inbox.retry_dead().await.unwrap(), 2100);
    database
        .execute("UPDATE sent_webhook_jobs SET state = 'done'")
        .await;
    assert_eq!(inbox.prune(Duration::ZERO).await.unwrap(), 2100);
}

async fn a_state_is_listed_however_far_back_its_rows_are(database: Database) {
    let inbox = inbox_of(0, &database).await;
    for (rows, state) in [(5, "dead"), (1500, "done"), (1, "dead"), (1500, "pending")] {
        database.fill(rows, state).await;
    }
    for (state, before, expected) in [
        (JobState::Dead, 9999, [1506, 5, 4]),
        (JobState::Dead, 5, [4, 3, 2]),
        (JobState::Done, 9999, [1505, 1504, 1503]),
        (JobState::Pending, 9999, [3006, 3005, 3004]),
    ] {
        let filter = ListFilter::default()
            .state(state)
            .before(before.into())
            .limit(3);
        for filter in [filter.clone(), filter.namespace("")] {
            let page = inbox.list(&filter).await.unwrap();
            assert_eq!(
                page.iter()
                    .map(|entry| i64::from(entry.id()))
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }
}

async fn a_namespace_confines_counts_retries_and_pruning(database: Database) {
    let inbox = inbox_of(0, &database).await;
    // More than a batch of another namespace's rows come first.
    database.fill(300, "dead").await;
    for namespace in ["app", "app/a", "apps"] {
        inbox
            .push(&delivery_in(namespace, &sample()).await)
            .await
            .unwrap();
    }
    inbox.worker(fail).max_attempts(1).drain().await.unwrap();

    let app = inbox.in_namespace("app");
    assert_eq!(counts(&app).await, [0, 0, 0, 2]);
    assert!(!app.retry(1.into()).await.unwrap());
    for (namespace, rows) in [("app/a", 1), ("app", 2), ("apps", 0)] {
        let filter = ListFilter::default().namespace(namespace);
        assert_eq!(app.list(&filter).await.unwrap().len(), rows);
    }
    assert_eq!(app.retry_dead().await.unwrap(), 2);
    assert_eq!(app.worker(succeed).drain().await.unwrap(), 2);
    assert_eq!(
        inbox
            .in_namespace("app/a")
            .prune(Duration::ZERO)
            .await
            .unwrap(),
        1
    );
    assert_eq!(
        inbox
            .in_namespace("apps")
            .prune_dead(Duration::ZERO)
            .await
            .unwrap(),
        1
    );
    assert_eq!(counts(&inbox).await, [0, 0, 1, 300]);
}
