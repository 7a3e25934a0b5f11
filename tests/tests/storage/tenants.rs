//! A handle for the wrong tenant, or for all, never gives a wrong answer in silence.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use sent_webhook::{
    Delivery, Receiver, Secret, Signer, Tenant, TenantRequest,
    ledger::{ConsentEvent, ConsentStatus},
    testing::Sample,
};
use sent_webhook_sqlx::{ErrorKind, Inbox, Job, LoggedEvent, Tracking};
use sent_webhook_tests::{database::Database, eventually};

use crate::{
    HOUR, connect, delivery_in,
    ledger::{PHONE, consent, open, says},
    sample,
};

sent_webhook_tests::on_both_databases! {
    every_process_finds_a_tenant_under_its_receiver,
    an_unknown_name_hides_no_stop_and_takes_no_record,
    the_handle_for_all_neither_tracks_nor_shows_references,
    of_two_receivers_one_has_to_be_named,
    someone_who_has_only_consent_belongs_to_their_tenants_too,
    an_import_from_before_any_name_was_known_counts_for_its_tenant,
    a_worker_with_no_namespace_leaves_another_services_jobs,
}

fn secret() -> Secret {
    "c2FtcGxlcyBvbmx5".parse().unwrap()
}

pub(crate) fn receiver(namespace: &str) -> Receiver {
    let find = async |request: TenantRequest| {
        Ok::<_, Infallible>(Some(Tenant::new(request.last_segment(), secret())))
    };
    Receiver::for_tenants(find).namespace(namespace).build()
}

pub(crate) async fn delivery_for(namespace: &str, tenant: &str, sample: &Sample) -> Delivery {
    let headers = Signer::new(secret())
        .sign(sample.event_id(), &sample.body())
        .unwrap();
    let admitted = receiver(namespace)
        .admit(tenant, &headers, sample.body())
        .await;
    admitted.unwrap().delivery().clone()
}

fn tracking(id: &str) -> Tracking {
    Tracking::new(id, PHONE.parse().unwrap()).reference("42")
}

async fn every_process_finds_a_tenant_under_its_receiver(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let other = connect(&database.url).await;
    for (tenant, text) in [("north", "STOP"), ("south", "hello")] {
        other
            .push(&delivery_for("reminders", tenant, &says(PHONE, text, 1)).await)
            .await
            .unwrap();
    }
    other
        .push(&delivery_in("support", &sample()).await)
        .await
        .unwrap();

    let north = ledger.for_tenant("north");
    let by_whole_name = ledger.in_namespace("reminders/north");
    for asked in [
        &north,
        &north.for_tenant("north"),
        &by_whole_name.for_tenant("north"),
    ] {
        assert_eq!(
            asked
                .consent(PHONE)
                .await
                .unwrap()
                .evidence
                .unwrap()
                .namespace,
            "reminders/north"
        );
    }
    assert_eq!(consent(&north.for_tenant("south"), PHONE).await, "unknown");

    let seen = Arc::new(Mutex::new(Vec::new()));
    for (inbox, jobs) in [(inbox.for_tenant("south"), 1), (inbox, 2)] {
        let seen = Arc::clone(&seen);
        let worker = inbox.worker(move |job: Job| {
            seen.lock().unwrap().push(job.tenant().map(str::to_owned));
            crate::succeed(job)
        });
        assert_eq!(worker.concurrency(1).drain().await.unwrap(), jobs);
    }
    assert_eq!(
        *seen.lock().unwrap(),
        [Some("south".to_owned()), Some("north".to_owned()), None]
    );
}

async fn an_unknown_name_hides_no_stop_and_takes_no_record(database: Database) {
    let (inbox, ledger) = open(&database).await;
    inbox
        .push(&delivery_for("", "north", &says(PHONE, "STOP", 1)).await)
        .await
        .unwrap();
    let mistyped = ledger.for_tenant("North");
    let hidden = mistyped.consent(PHONE).await.unwrap();
    assert_eq!(
        (hidden.status, hidden.evidence),
        (ConsentStatus::OptedOut, None)
    );
    assert_eq!(
        consent(&ledger.for_account("mistyped"), PHONE).await,
        "opted_out"
    );
    assert_eq!(consent(&mistyped, "+15555550199").await, "unknown");
    let unset = ledger.for_tenant("");
    assert_eq!(consent(&unset, PHONE).await, "opted_out");

    let number = PHONE.parse().unwrap();
    let opt_out = ConsentEvent::opt_out(PHONE.parse().unwrap(), "form");
    for refused in [
        mistyped.record([opt_out.clone()]).await,
        ledger
            .record([opt_out.clone(), opt_out.clone().in_namespace("North")])
            .await,
        mistyped.for_each_opt_out(|_, _| {}).await,
        mistyped.track(tracking("m")).await,
        mistyped.set_keyword("arrêt", ConsentStatus::OptedOut).await,
        unset.for_each_opt_out(|_, _| {}).await,
        inbox.in_namespace("").erase(&number).await.map(drop),
        inbox.for_tenant("North").erase(&number).await.map(drop),
        inbox.for_tenant("North").export(&number).await.map(drop),
    ] {
        assert!(refused.unwrap_err().to_string().contains("add_tenant"));
    }
    assert_eq!(database.count("sent_webhook_consent_events").await, 1);

    // A new tenant can track, and that makes its name no better known.
    let west = ledger.for_tenant("west");
    west.track(tracking("m")).await.unwrap();
    inbox
        .for_tenant("west")
        .erase(&"+15555550199".parse().unwrap())
        .await
        .unwrap();
    assert_eq!(consent(&west, PHONE).await, "opted_out");
    inbox.add_tenant("west").await.unwrap();
    assert_eq!(consent(&west, PHONE).await, "unknown");
    west.record([opt_out]).await.unwrap();
}

async fn the_handle_for_all_neither_tracks_nor_shows_references(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let _endpoint = inbox.endpoint(receiver("reminders"));
    for all in [&ledger, &ledger.in_namespace("reminders")] {
        assert_eq!(
            all.track(tracking("m")).await.unwrap_err().kind(),
            ErrorKind::InvalidTracking
        );
    }
    let other = Inbox::open(&database.url)
        .await
        .unwrap()
        .ledger()
        .await
        .unwrap();
    eventually("other processes know too", async || {
        other.tracked_to(PHONE, 1).await.is_err()
    })
    .await;
    assert!(
        other
            .in_namespace("south")
            .track(tracking("m"))
            .await
            .is_err()
    );
    other
        .for_tenant("south")
        .track(tracking("m"))
        .await
        .unwrap();

    for refused in [
        ledger.tracked_to(PHONE, 9).await,
        ledger.tracked_by_reference("42").await,
    ] {
        assert!(refused.unwrap_err().to_string().contains("for_tenant"));
    }
    assert_eq!(
        ledger
            .for_tenant("north")
            .tracked_to(PHONE, 9)
            .await
            .unwrap(),
        []
    );
    let all = ledger
        .for_all_tenants()
        .tracked_by_reference("42")
        .await
        .unwrap();
    assert_eq!(all[0].namespace, "reminders/south");
    let logged = LoggedEvent::new("row", jiff::Timestamp::now(), sample().event());
    assert_eq!(
        inbox.recover(vec![logged]).await.unwrap_err().kind(),
        ErrorKind::AmbiguousNamespace
    );
}

async fn of_two_receivers_one_has_to_be_named(database: Database) {
    let (inbox, ledger) = open(&database).await;
    for (namespace, text) in [("billing", "STOP"), ("support", "hello")] {
        inbox
            .push(&delivery_for(namespace, "north", &says(PHONE, text, 1)).await)
            .await
            .unwrap();
    }
    let either = ledger.for_tenant("north");
    assert_eq!(consent(&either, PHONE).await, "opted_out");
    assert!(
        either
            .track(tracking("m"))
            .await
            .unwrap_err()
            .to_string()
            .contains("in_namespace")
    );
    assert!(inbox.add_tenant("west").await.is_err());
    let support = ledger.in_namespace("support").for_tenant("north");
    assert_eq!(consent(&support, PHONE).await, "unknown");
    support.track(tracking("m")).await.unwrap();
}

async fn an_import_from_before_any_name_was_known_counts_for_its_tenant(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let import =
        || [ConsentEvent::opt_out(PHONE.parse().unwrap(), "import").at(Timestamp::now() - HOUR)];
    ledger.for_tenant("North").record(import()).await.unwrap();
    inbox.add_tenant("south").await.unwrap();
    ledger.for_tenant("south").record(import()).await.unwrap();

    let push = async |tenant, text| {
        let text = says(PHONE, text, 0).at(Timestamp::now());
        let delivery = delivery_for("reminders", tenant, &text).await;
        inbox.push(&delivery).await.unwrap();
    };
    for (tenant, answer) in [
        ("north", "opted_out"),
        ("south", "opted_out"),
        ("west", "unknown"),
    ] {
        push(tenant, "hello").await;
        assert_eq!(
            consent(&ledger.for_tenant(tenant), PHONE).await,
            answer,
            "{tenant}"
        );
    }
    let mut exported = 0;
    let north = ledger.for_tenant("north");
    north.save_opt_outs(|_, _, _| exported += 1).await.unwrap();
    assert_eq!(exported, 1);

    push("north", "START").await;
    assert_eq!(
        consent(&ledger.for_tenant("north"), PHONE).await,
        "opted_in"
    );
}

async fn a_worker_with_no_namespace_leaves_another_services_jobs(database: Database) {
    let drain = async |inbox: &Inbox| inbox.worker(crate::succeed).drain().await;
    let push = async |inbox: &Inbox, namespace| {
        let delivery = delivery_for(namespace, "north", &sample()).await;
        inbox.push(&delivery).await.unwrap();
    };
    let (billing, support) = (connect(&database.url).await, connect(&database.url).await);
    let _endpoint = billing.endpoint(receiver("billing"));
    push(&billing, "billing").await;
    billing
        .push(&sample().namespace("sample").delivery())
        .await
        .unwrap();
    assert_eq!(drain(&billing).await.unwrap(), 2);

    push(&billing, "billing").await;
    push(&support, "support").await;
    assert_eq!(drain(&billing).await.unwrap(), 1);
    assert_eq!(
        support
            .in_namespace("support")
            .counts()
            .await
            .unwrap()
            .pending,
        1
    );

    let _endpoint = billing.endpoint(receiver(""));
    push(&billing, "").await;
    push(&billing, "billing").await;
    assert_eq!(drain(&billing).await.unwrap(), 2);
    assert_eq!(drain(&billing.for_all_tenants()).await.unwrap(), 1);

    // A process that only works jobs takes all, and so does one that receives for all.
    push(&support, "support").await;
    assert_eq!(drain(&connect(&database.url).await).await.unwrap(), 1);
    push(&billing, "support").await;
    assert_eq!(drain(&billing).await.unwrap(), 1);
}

async fn someone_who_has_only_consent_belongs_to_their_tenants_too(database: Database) {
    let (inbox, ledger) = open(&database).await;
    let number = PHONE.parse().unwrap();
    for tenant in ["north", "south"] {
        let opt_out = ConsentEvent::opt_out(PHONE.parse().unwrap(), "import");
        ledger.for_tenant(tenant).record([opt_out]).await.unwrap();
    }
    // No name is known yet, and then both are.
    for _ in 0..2 {
        let error = inbox.for_tenant("North").erase(&number).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownNamespace);
        let error = inbox.export(&number).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AmbiguousNamespace);
        for tenant in ["north", "south"] {
            inbox
                .push(&delivery_for("", tenant, &sample()).await)
                .await
                .unwrap();
        }
    }

    let opt_in = ConsentEvent::opt_in(number, "form");
    let error = ledger.for_tenant("").record([opt_in]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownNamespace);
    let logged = LoggedEvent::new("row-1", Timestamp::now(), sample().event());
    let error = inbox.for_tenant("North").recover(vec![logged]).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::UnknownNamespace);
    let twice = ledger.in_namespace("north").for_tenant("north");
    assert_eq!(
        twice.idempotency_key("42"),
        ledger.for_tenant("north").idempotency_key("42")
    );
}
