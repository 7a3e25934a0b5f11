//! What operators do to SQLite's files, and to a process's output.

#![cfg(unix)]

use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

use futures_util::future::join_all;
use sent_webhook::Secret;
use sent_webhook_sqlx::{Inbox, Pushed};
use sent_webhook_tests::{
    database::{Database, Engine},
    program::program,
    replica::{all_worked_once, deliver, replica},
};

use crate::{counts, inbox_of, sample};

fn path(database: &Database) -> &str {
    database.url.strip_prefix("sqlite:").unwrap()
}

#[tokio::test]
async fn a_file_that_is_gone_fails_the_push_until_it_is_back() {
    let database = Database::new(Engine::Sqlite).await;
    let inbox = inbox_of(1, &database).await;
    for suffix in ["", "-wal", "-shm"] {
        let (file, delivery) = (format!("{}{suffix}", path(&database)), sample().delivery());
        let away = format!("{file}.away");
        fs::rename(&file, &away).unwrap();
        let error = inbox.push(&delivery).await.unwrap_err().to_string();
        assert!(
            error.contains(&file) && error.contains("was deleted or moved"),
            "{error}"
        );
        assert!(!fs::exists(&file).unwrap());

        // Were that push stored in the old file, its retry would not be safe as a duplicate.
        fs::write(&file, "").unwrap();
        let error = inbox.push(&delivery).await.unwrap_err().to_string();
        assert!(error.contains("was replaced"), "{error}");

        fs::rename(&away, &file).unwrap();
        inbox.push(&delivery).await.unwrap();
    }
    assert_eq!(counts(&inbox).await, [4, 0, 0, 0]);
}

#[tokio::test]
async fn the_applications_own_file_is_watched_too() {
    let database = Database::new(Engine::Sqlite).await;
    let pool = sqlx::SqlitePool::connect(&format!("{}?mode=rwc", database.url)).await;
    let inbox = Inbox::from_pool(pool.unwrap()).await.unwrap();
    fs::remove_file(path(&database)).unwrap();
    let error = inbox.push(&sample().delivery()).await.unwrap_err();
    // The pool may have made a new file by now, and it is then reported as replaced.
    assert!(error.to_string().contains("while it was open"), "{error}");

    let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1);
    let in_memory = Inbox::from_pool(pool.connect("sqlite::memory:").await.unwrap()).await;
    assert_eq!(
        in_memory.unwrap().push(&sample().delivery()).await.unwrap(),
        Pushed::Stored
    );
}

#[tokio::test]
async fn after_a_clean_stop_the_main_file_has_every_event() {
    let (database, secret) = (
        Database::new(Engine::Sqlite).await,
        Secret::generate().unwrap(),
    );
    for round in 1..=5 {
        let mut server = replica("example-inbox", &database, &secret);
        let address = server.address().await;
        let samples: Vec<_> = (0..20).map(|_| sample()).collect();
        join_all(
            samples
                .iter()
                .map(|sample| deliver(sample, &secret, || address)),
        )
        .await;
        server.terminate();
        assert!(server.status().await.success());

        let copy = Database::new(Engine::Sqlite).await;
        fs::copy(path(&database), path(&copy)).unwrap();
        assert_eq!(
            copy.count("sent_webhook_jobs WHERE state <> 'running'")
                .await,
            round * 20
        );
    }
}

#[tokio::test]
async fn closed_output_fails_no_request_and_no_job() {
    let (database, secret) = (
        Database::new(Engine::Sqlite).await,
        Secret::generate().unwrap(),
    );
    let mut command = program("example-inbox");
    command
        .env("DATABASE_URL", &database.url)
        .env("SENT_DM_WEBHOOK_SECRET", secret.reveal());
    let mut command = tokio::process::Command::from(command);
    let (reader, writer) = std::io::pipe().unwrap();
    command
        .stdout(writer.try_clone().unwrap())
        .stderr(Stdio::from(writer));
    let _server = command.kill_on_drop(true).spawn().unwrap();
    drop(command);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    let line = lines.find(|line| line.starts_with("listening")).unwrap();
    drop(lines);

    let (address, sample) = (line.split('/').nth(2).unwrap().parse().unwrap(), sample());
    deliver(&sample, &secret, || address).await;
    all_worked_once(&database, &[sample]).await;
}
