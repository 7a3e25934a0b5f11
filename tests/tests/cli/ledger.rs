use jiff::Timestamp;
use sent_webhook::{Secret, Signer, testing::Sample};
use sent_webhook_sqlx::Inbox;
use sent_webhook_tests::{client::Request, database::Database, replica::replica};

use crate::run::{Shell, column};

sent_webhook_tests::on_both_databases! {
    the_ledger_answers_for_an_inbox_that_had_none,
    a_stop_counts_at_once_behind_a_long_backlog,
    the_app_answers_in_order_unless_the_contact_has_stopped,
}

sent_webhook_tests::behind_poolers!(the_app_answers_in_order_unless_the_contact_has_stopped);

fn reply(text: &str) -> Sample {
    Sample::new("message.received")
        .unwrap()
        .contact("+15555550142")
        .text(text)
}

async fn the_ledger_answers_for_an_inbox_that_had_none(database: Database) {
    let (shell, inbox) = (
        Shell::new().with("DATABASE_URL", &database.url),
        Inbox::connect(&database.url).await.unwrap(),
    );
    let status = |name: &str, id, channel| {
        Sample::new(name)
            .unwrap()
            .message_id(id)
            .channel(channel)
            .at(Timestamp::UNIX_EPOCH)
    };
    for sample in [
        status("message.failed", "m-1", "whatsapp"),
        status("message.sent", "m-1", "sms"),
        status("message.failed", "m-2", "sms").with("reason", "\x1b[2J"),
        status("message.queued", "m-3", "sent").at(Timestamp::now()),
        reply("stop"),
    ] {
        inbox.push(&sample.delivery()).await.unwrap();
    }

    let first_use = shell.run("ledger message m-1 --json").await;
    let message = first_use.says("had no ledger, so one was created").json();
    assert_eq!(shell.run("ledger message m-1").await.stderr, "");
    assert_eq!(
        (&message["status"], &*column(&message["routes"], "status")),
        (&"SENT".into(), "SENT FAILED")
    );
    shell
        .run("ledger message m-2")
        .await
        .exits(0)
        .says("DELIVERY_013")
        .says(r"\u{1b}[2J");
    shell
        .run(&format!("ledger message {}", "x".repeat(10_000)))
        .await
        .exits(1)
        .says("has no status");

    for typed in [
        "+15555550142",
        "+1 (555) 555-0142",
        "tel:+1-555-555-0142",
        "\u{202a}＋１ 555\u{a0}555\u{2011}0142\u{202c}",
    ] {
        assert_eq!(
            shell
                .run(&format!("ledger consent {typed} --json"))
                .await
                .json()["consent"],
            "opted_out"
        );
    }
    shell
        .run("ledger consent +15555550142")
        .await
        .exits(0)
        .says("INBOUND_KEYWORD");
    shell
        .run("ledger consent +15555550142 --namespace other")
        .await
        .exits(0)
        .says("opted out elsewhere")
        .says(r#"the namespace "other" has had no events"#);
    for (typed, cause) in [
        ("5555550142", "no country code"),
        ("0015555550142", "no country code"),
        ("+1555CALLNOW", "digits"),
        ("+1", "7 to 15"),
    ] {
        shell
            .run(&format!("ledger consent {typed}"))
            .await
            .fails(3, cause);
    }

    let unfinished = async |flags| {
        column(
            &shell
                .run(&format!("ledger unfinished --json {flags}"))
                .await
                .json()["messages"],
            "id",
        )
    };
    assert_eq!(unfinished("").await, "m-1");
    assert_eq!(unfinished("--older-than 0s").await, "m-1 m-3");
    assert!(unfinished("--include-failed").await.contains("m-2"));
    assert_eq!(
        column(
            &shell.run("ledger summary --json").await.json()["groups"],
            "status"
        ),
        "FAILED QUEUED SENT"
    );
    shell
        .run("ledger summary --since 1h")
        .await
        .says("1 message in all");
    shell.run("ledger rebuild").await.says("Folded in 5 rows");

    let import = "ledger record opted-out --file - --source import";
    shell
        .run_with(import, "+15555550101\n555 0102\n")
        .await
        .fails(3, "line 2 of");
    shell
        .run("ledger consent +15555550101")
        .await
        .says("unknown");
    shell
        .run_with(
            import,
            "\u{feff}+15555550101\r\n\r\n\"+44 (0)20 7946 0000\"\r\n",
        )
        .await
        .says("Recorded 2");
    shell
        .run("ledger consent +442079460000")
        .await
        .says("opted_out")
        .says("import");
}

async fn a_stop_counts_at_once_behind_a_long_backlog(database: Database) {
    let inbox = Inbox::connect(&database.url).await.unwrap();
    inbox.ledger().await.unwrap();
    database.fill(100_000, "pending").await;
    let patient = inbox.push_timeout(std::time::Duration::from_secs(60));
    patient.push(&reply("STOP").delivery()).await.unwrap();

    let shell = Shell::new().with("DATABASE_URL", &database.url);
    assert_eq!(
        shell.run("ledger consent +15555550142 --json").await.json()["consent"],
        "opted_out"
    );
}

async fn the_app_answers_in_order_unless_the_contact_has_stopped(database: Database) {
    let (secret, inbox) = (
        Secret::generate().unwrap(),
        Inbox::connect(&database.url).await.unwrap(),
    );
    for (text, millis) in [("second", 4900), ("first", 4100)] {
        let sample = reply(text).at_exactly(Timestamp::from_millisecond(millis).unwrap());
        inbox.push(&sample.delivery()).await.unwrap();
    }
    let mut app = replica("example-app", &database, &secret);
    let address = app.address().await;
    app.printed("second").await;

    let signer = Signer::new(secret.clone());
    for sample in [
        reply("STOP"),
        reply("third"),
        Sample::new("link.clicked").unwrap(),
    ] {
        let request = Request::of(&sample, &signer);
        assert_eq!(request.send(address).await.unwrap().verdict(), "200 stored");
        assert_eq!(
            request.send(address).await.unwrap().verdict(),
            "200 duplicate"
        );
        app.printed(&format!("handled {}\n", sample.event_id()))
            .await;
    }
    let log = app.log();
    let sent = log
        .lines()
        .filter_map(|line| line.strip_prefix("sending to +15555550142: You wrote "));
    assert_eq!(sent.collect::<Vec<_>>(), [r#""first""#, r#""second""#]);

    let shell = Shell::new().with("SENT_DM_WEBHOOK_SECRET", secret.reveal());
    shell
        .run(&format!("check http://{address}/webhooks/sent"))
        .await
        .exits(0);
}
