//! Real processes, killed for real.

use std::{cell::Cell, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use jiff::Timestamp;
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_sqlx::{JobState, ListFilter};
use sent_webhook_tests::{
    client::Request,
    database::Database,
    eventually,
    program::{Process, program},
    replica::{all_worked_once, deliver, replica},
    signal::until,
};
use tokio::sync::watch;

use crate::{counts, inbox_of, sample};

sent_webhook_tests::on_both_databases! {
    sigkill_loses_no_acknowledged_event_and_repeats_no_effect,
    three_replicas_that_each_get_every_event_have_one_effect,
    a_job_that_kills_its_process_ends_dead_alone,
    copies_over_two_processes_wait_for_one_run,
    every_arrival_order_ends_in_the_same_state,
}

sent_webhook_tests::behind_poolers!(three_replicas_that_each_get_every_event_have_one_effect);

async fn sigkill_loses_no_acknowledged_event_and_repeats_no_effect(database: Database) {
    let secret = Secret::generate().unwrap();
    let mut server = replica("example-inbox", &database, &secret);
    let address = Cell::new(server.address().await);
    let samples: Vec<_> = (0..900).map(|_| sample()).collect();
    let acknowledged = watch::Sender::new(0);

    let senders = stream::iter(&samples).for_each_concurrent(16, async |sample| {
        deliver(sample, &secret, || address.get()).await;
        acknowledged.send_modify(|count| *count += 1);
    });
    let killer = async {
        for round in 1..=8 {
            until("more are acknowledged", &acknowledged, |&count| {
                count >= round * 100
            })
            .await;
            drop(server);
            server = replica("example-inbox", &database, &secret);
            address.set(server.address().await);
        }
        server
    };
    let ((), _server) = tokio::join!(senders, killer);
    all_worked_once(&database, &samples).await;
}

async fn three_replicas_that_each_get_every_event_have_one_effect(database: Database) {
    let secret = Secret::generate().unwrap();
    let mut servers = [(); 3].map(|()| replica("example-inbox", &database, &secret));
    let addresses = join_all(servers.iter_mut().map(Process::address)).await;
    let (samples, signer) = (
        (0..200).map(|_| sample()).collect::<Vec<_>>(),
        Signer::new(secret),
    );
    let sent = stream::iter(&samples).for_each_concurrent(8, async |sample| {
        let request = Request::of(sample, &signer);
        // On a busy machine a push can time out, and Sent then tries again.
        let deliver = async |&address| {
            eventually("it is acknowledged", async || {
                let status = request.send(address).await.unwrap().status;
                assert!(matches!(status, 200 | 503));
                status == 200
            })
            .await;
        };
        join_all(addresses.iter().map(deliver)).await;
    });
    // A tool prunes and counts on the same database meanwhile.
    let tool = async {
        for _ in 0..20 {
            let inbox = sent_webhook_sqlx::Inbox::open(&database.url).await.unwrap();
            assert_eq!(inbox.prune_dead(Duration::ZERO).await.unwrap(), 0);
            assert_eq!(inbox.counts().await.unwrap().dead, 0);
        }
    };
    tokio::join!(sent, tool);
    all_worked_once(&database, &samples).await;

    let log = servers.each_ref().map(Process::log).concat();
    assert!(log.contains(&format!("handled {}\n", samples[0].event_id())));
    assert!(
        !log.contains("locked") && !log.contains("deadlock"),
        "{log}"
    );
    #[cfg(unix)]
    for mut server in servers {
        server.terminate();
        assert!(server.status().await.success());
    }
}

async fn a_job_that_kills_its_process_ends_dead_alone(database: Database) {
    let inbox = inbox_of(2, &database).await;
    inbox
        .push(&sample().with("body", "poison").delivery())
        .await
        .unwrap();
    inbox_of(9, &database).await;

    let mut crashes = 0;
    eventually("every job has finished", async || {
        let mut worker =
            Process::start(program("poisoned-worker").env("DATABASE_URL", &database.url));
        crashes += usize::from(!worker.status().await.success());
        counts(&inbox).await[..2] == [0, 0]
    })
    .await;
    assert_eq!((crashes, counts(&inbox).await), (3, [0, 0, 11, 1]));
    let dead = inbox
        .list(&ListFilter::default().state(JobState::Dead))
        .await
        .unwrap();
    assert!(dead[0].event().unwrap().json().contains("poison"));
    assert!(dead[0].last_error().unwrap().contains("the worker died"));
}

async fn copies_over_two_processes_wait_for_one_run(database: Database) {
    let secret = Secret::generate().unwrap();
    let mut servers = [(); 2].map(|()| replica("slow-replica", &database, &secret));
    let addresses = join_all(servers.iter_mut().map(Process::address)).await;
    let request = Request::of(&sample(), &Signer::new(secret));
    let successes = || {
        servers
            .each_ref()
            .map(Process::log)
            .concat()
            .matches("succeeded")
            .count()
    };

    let verdicts = join_all((0..32).map(async |copy| {
        let answer = request.send(addresses[copy % 2]).await.unwrap();
        assert_eq!(successes(), 1);
        answer.verdict()
    }));
    let verdicts = verdicts.await;
    assert_eq!(
        verdicts
            .iter()
            .filter(|&verdict| verdict == "200 duplicate")
            .count(),
        31
    );
}

fn orders<T: Copy>(items: &[T]) -> Vec<Vec<T>> {
    items.iter().fold(vec![vec![]], |orders, &item| {
        let inserted = |order: Vec<T>| {
            (0..=order.len()).map(move |at| [&order[..at], &[item], &order[at..]].concat())
        };
        orders.into_iter().flat_map(inserted).collect()
    })
}

async fn every_arrival_order_ends_in_the_same_state(database: Database) {
    let secret = Secret::generate().unwrap();
    let mut server = replica("example-inbox", &database, &secret);
    let address = server.address().await;
    let mut samples = Vec::new();
    for (story, field, events) in [
        (
            "rerouted",
            "message_id",
            &[
                ("message.failed", 0),
                ("message.sent", 1),
                ("message.delivered", 1),
                ("message.read", 1),
            ][..],
        ),
        (
            "restarted",
            "contact_id",
            &[
                ("contact.opt_in", 0),
                ("contact.opt_out", 1),
                ("contact.opt_in", 2),
            ],
        ),
        (
            "tied",
            "contact_id",
            &[("contact.opt_out", 0), ("contact.opt_in", 0)],
        ),
    ] {
        for (n, order) in orders(events).into_iter().enumerate() {
            for (name, second) in order {
                let time = Timestamp::from_second(1_790_000_000 + second).unwrap();
                let sample = Sample::new(name)
                    .unwrap()
                    .at(time)
                    .with(field, format!("{story}\0{n}"));
                deliver(&sample, &secret, || address).await;
                samples.push(sample);
            }
        }
    }
    all_worked_once(&database, &samples).await;
    assert_eq!(
        database.texts("SELECT status FROM message_status").await,
        ["READ"; 24]
    );
    let consent = |story| format!("SELECT consent FROM opt_outs WHERE contact LIKE '{story}%'");
    assert_eq!(database.texts(&consent("restarted")).await, ["opted_in"; 6]);
    assert_eq!(database.texts(&consent("tied")).await, ["opted_out"; 2]);
}
