use std::fs;

use futures_util::future::join_all;
use sent_webhook_sqlx::{ErrorKind, Inbox, Pool, SqlStore};
use sent_webhook_tests::database::{Database, Engine};
use sqlx::migrate::Migrator;

use crate::{counts, inbox_of, sample};

sent_webhook_tests::on_both_databases! {
    first_starts_may_race,
    a_newer_format_is_refused,
    open_creates_nothing,
    the_applications_migrations_run_before_and_after,
}

async fn first_starts_may_race(database: Database) {
    for _ in 0..database.either(20, 3) {
        let database = Database::new(database.engine).await;
        let inboxes = join_all((0..6).map(|_| inbox_of(1, &database))).await;
        assert_eq!(counts(&inboxes[0]).await, [6, 0, 0, 0]);
        assert_eq!(database.count("sent_webhook_schema").await, 1);
    }
}

async fn a_newer_format_is_refused(database: Database) {
    inbox_of(0, &database).await;
    database
        .execute("INSERT INTO sent_webhook_schema VALUES (99)")
        .await;
    let error = Inbox::connect(&database.url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NewerFormat);
    assert!(error.to_string().contains("format version 99"));
    let error = SqlStore::connect(&database.url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NewerFormat);
}

async fn open_creates_nothing(database: Database) {
    for _ in 0..2 {
        assert_eq!(
            Inbox::open(&database.url).await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }
    if let Some(file) = database.url.strip_prefix("sqlite:") {
        assert!(!fs::exists(file).unwrap());
    }
    inbox_of(1, &database).await;
    assert_eq!(
        counts(&Inbox::open(&database.url).await.unwrap()).await,
        [1, 0, 0, 0]
    );
}

async fn the_applications_migrations_run_before_and_after(database: Database) {
    let pool: Pool = match database.engine {
        Engine::Sqlite => {
            let url = format!("{}?mode=rwc", database.url);
            sqlx::SqlitePool::connect(&url).await.unwrap().into()
        }
        Engine::Postgres => sqlx::PgPool::connect(&database.url).await.unwrap().into(),
    };
    let folder = tempfile::tempdir().unwrap();
    for version in 1..=2 {
        let file = folder.path().join(format!("{version}_table.sql"));
        fs::write(file, format!("CREATE TABLE app_{version} (id BIGINT)")).unwrap();
        Migrator::new(folder.path())
            .await
            .unwrap()
            .run(&database.pool)
            .await
            .unwrap();
        let inbox = Inbox::from_pool(pool.clone()).await.unwrap();
        inbox.push(&sample().delivery()).await.unwrap();
        SqlStore::from_pool(pool.clone()).await.unwrap();
    }
    assert_eq!(database.count("_sqlx_migrations").await, 2);
    assert_eq!(database.count("sent_webhook_events").await, 2);
}

#[tokio::test]
async fn sqlite_is_set_to_lose_nothing() {
    let database = Database::new(Engine::Sqlite).await;
    let inbox = Inbox::connect(&format!(" {}\r\n", database.url))
        .await
        .unwrap();
    let Pool::Sqlite(pool) = inbox.pool() else {
        panic!("not SQLite");
    };
    let settings = sqlx::query_as("SELECT * FROM pragma_journal_mode, pragma_synchronous");
    let settings: (String, i64) = settings.fetch_one(pool).await.unwrap();
    assert_eq!(settings, ("wal".to_owned(), 2));
}

#[tokio::test]
async fn a_bad_url_names_the_cause_and_not_the_password() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    for (url, says) in [
        ("inbox.db", "starts with `sqlite:`"),
        ("mysql://app:hunter2@127.0.0.1/app", "starts with `sqlite:`"),
        ("sqlite::memory:", "name a file"),
        (
            "sqlite:/no/such/folder/inbox.db",
            "/no/such/folder/inbox.db",
        ),
        ("postgres://app:hunter2@127.0.0.1:port/app", "invalid port"),
        (&format!("postgres://app:hunter2@{closed}/app"), "refused"),
        (
            &format!("'postgres://app:a/hunter2@{closed}/app'"),
            "refused",
        ),
        (&format!("postgres://app:a#hunter2@{closed}/app"), "refused"),
        (
            &format!("postgres://app:a@hunter2/b@{closed}/app"),
            "refused",
        ),
        (
            &format!("postgres://app:hunter2@{closed},{closed}/app"),
            "several hosts",
        ),
        (
            &format!("postgres://{closed}/app?sslmode=hunter2"),
            "sslmode",
        ),
        (
            "postgres://app:hunter2@/app?host=/no/such/folder",
            "No such file",
        ),
    ] {
        let error = Inbox::connect(url).await.unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains(says) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}
