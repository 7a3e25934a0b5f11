use sent_webhook_sqlx::{Inbox, Outgoing};
use sent_webhook_tests::database::Database;

use crate::run::{Shell, column};

sent_webhook_tests::on_both_databases!(tenants_can_share_a_reference);

async fn tenants_can_share_a_reference(database: Database) {
    let shell = Shell::new().with("DATABASE_URL", &database.url);
    let inbox = Inbox::connect(&database.url).await.unwrap();
    let outbox = inbox.outbox().await.unwrap();
    for (tenant, reference) in [("north", "a"), ("north", "b"), ("south", "a")] {
        inbox.add_tenant(tenant).await.unwrap();
        let message = Outgoing::text("+15555550142".parse().unwrap(), "hi").reference(reference);
        outbox.for_tenant(tenant).send(message).await.unwrap();
    }

    shell.run("outbox withdraw a").await.fails(3, "--namespace");
    shell
        .run("outbox withdraw a --namespace north")
        .await
        .exits(0);
    for (filter, expected) in [
        ("--reference a", &["north", "south"][..]),
        ("--reference a --namespace south", &["south"]),
        ("--reference a --state withdrawn", &["north"]),
        ("--reference b --to +15555550142", &["north"]),
    ] {
        let listed = shell.run(&format!("outbox list {filter} --json")).await;
        let namespaces = column(&listed.json(), "namespace");
        let mut namespaces: Vec<_> = namespaces.split(' ').collect();
        namespaces.sort_unstable();
        assert_eq!(namespaces, expected, "{filter}");
    }
    for command in ["outbox list", "inbox stats"] {
        let ran = shell.run(&format!("{command} --namespace nrth")).await;
        ran.says(r#"the namespace "nrth" has had no events"#);
    }
}
