//! `inbox replay`, `erase`, `export` and `schema`.

use sent_webhook::{BoxError, testing::Sample};
use sent_webhook_sqlx::{Dialect, Inbox};
use sent_webhook_tests::{database::Database, on_both_databases};

use crate::run::{Shell, column};

on_both_databases!(replay_export_and_erase);

async fn replay_export_and_erase(database: Database) {
    let (inbox, shell) = (
        Inbox::connect(&database.url).await.unwrap(),
        Shell::new().with("DATABASE_URL", &database.url),
    );
    for (name, contact) in [
        ("contact.opt_out", "+15555550142"),
        ("message.failed", "+15555550142"),
        ("message.failed", "+15555550199"),
    ] {
        inbox
            .push(
                &Sample::new(name)
                    .unwrap()
                    .contact(contact)
                    .text("\x1b[2J")
                    .delivery(),
            )
            .await
            .unwrap();
    }
    inbox
        .worker(async |_| Ok::<_, BoxError>(()))
        .drain()
        .await
        .unwrap();

    let dry = shell
        .run("inbox replay --name message.failed --since 1h --dry-run --json")
        .await
        .exits(0)
        .json();
    assert_eq!(dry["ids"].to_string(), "[2,3]");
    shell.run("inbox replay").await.exits(3).says("--yes");
    shell
        .run("inbox replay --contact 555-0142 --yes")
        .await
        .exits(3)
        .says("country code");
    shell
        .run("inbox replay --contact +1-555-555-0199 --state done --yes")
        .await
        .exits(0)
        .says("1 job will run again");
    assert_eq!(
        column(&shell.run("inbox list --json").await.json(), "replay"),
        "true false false"
    );

    let export = shell.run("inbox export +15555550142").await.exits(0).json();
    assert_eq!(
        column(&export["jobs"], "name"),
        "contact.opt_out message.failed"
    );
    shell
        .run("inbox erase +15555550142")
        .await
        .exits(3)
        .says("--yes");
    shell
        .run("inbox erase +15555550142 --yes")
        .await
        .exits(0)
        .says("Erased 2 jobs")
        .says("opted out");
    assert_eq!(shell.run("inbox show 2 --json").await.json()["body"], "{}");
    assert_eq!(
        shell
            .run("inbox erase +15555550142 --yes --json")
            .await
            .exits(0)
            .json()["erased"],
        0
    );
}

#[tokio::test]
async fn schema_prints_the_librarys_sql_with_no_database() {
    let shell = Shell::new();
    let all = shell.run("inbox schema postgres").await.exits(0).stdout;
    assert!(
        Dialect::Postgres
            .migrations()
            .all(|(_, sql)| all.contains(sql))
    );
    assert_eq!(
        column(
            &shell.run("inbox schema SQLite --json").await.json(),
            "name"
        ),
        "format_2"
    );
    assert!(!shell.path("inbox.db").exists());
}
