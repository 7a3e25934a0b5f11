use sent_webhook::testing::Sample;
use sent_webhook_sqlx::{Inbox, Job};
use sent_webhook_tests::database::Database;

use crate::run::{Shell, column};

sent_webhook_tests::on_both_databases!(an_inbox_is_inspected_and_repaired);

async fn an_inbox_is_inspected_and_repaired(database: Database) {
    let shell = Shell::new().with("DATABASE_URL", &database.url);
    shell
        .run("inbox stats")
        .await
        .fails(3, "cannot open the inbox");

    let inbox = Inbox::connect(&database.url).await.unwrap();
    for _ in 0..4 {
        let sample = Sample::new("message.received")
            .unwrap()
            .with("text", "\x1b[2J\n\u{9b}");
        inbox.push(&sample.delivery()).await.unwrap();
    }
    let worker = inbox.worker(async |job: Job| match i64::from(job.id()) {
        1 => Ok(()),
        _ => Err("bad \x1b[2J\ntext"),
    });
    worker.max_attempts(1).drain().await.unwrap();

    let states = async || column(&shell.run("inbox list --json").await.json(), "state");
    shell.run("inbox stats").await.exits(0).says("dead      3");
    shell
        .run("inbox list --state DEAD --limit 2")
        .await
        .says(r"bad \u{1b}[2J\ntext")
        .says("--before 3");
    assert_eq!(
        column(
            &shell.run("inbox list --before 3 --json").await.json(),
            "id"
        ),
        "2 1"
    );
    shell
        .run("inbox show 2")
        .await
        .exits(0)
        .says("inbound_number");
    assert_eq!(
        shell.run("inbox show 2 --json").await.json()["event"]["payload"]["text"],
        "\x1b[2J\n\u{9b}"
    );

    let elsewhere = async |command| {
        shell
            .run(&format!("inbox {command} --namespace other"))
            .await
    };
    elsewhere("stats").await.says("dead      0");
    elsewhere("retry --dead").await.says("0 jobs");
    elsewhere("retry 2").await.fails(3, "no job 2");
    elsewhere("prune --older-than 0s")
        .await
        .says("Deleted 0 jobs");
    let refused = shell
        .run("inbox stats --database-url postgres://app:a/hunter2@127.0.0.1/app")
        .await;
    refused.exits(3).says("[redacted]@").says("in DATABASE_URL");

    shell.run("inbox retry 2 9").await.fails(3, "no job 9");
    shell.run("inbox prune").await.says("Deleted 0 jobs");
    shell
        .run("inbox prune --dead --older-than 0s")
        .await
        .exits(3)
        .says("not confirmed");
    assert_eq!(states().await, "dead dead dead done");
    shell.run("inbox retry 2").await.says("1 job due");
    shell
        .run("inbox prune --older-than 0s")
        .await
        .says("Deleted 1 job.");
    shell.run("inbox retry --dead").await.says("2 jobs");
    assert_eq!(states().await, "pending pending pending");

    inbox
        .worker(async |_| Err("again"))
        .max_attempts(1)
        .drain()
        .await
        .unwrap();
    shell
        .run_with("inbox prune --dead --older-than 0s", "Y\r\n")
        .await
        .says("Deleted 3 jobs");
}
