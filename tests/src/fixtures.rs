//! Databases as each format wrote them, with the answers that they gave.

use std::fs;

use serde_json::Value;

use crate::database::{Database, Engine};

/// Their folder.
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

/// The start of a statement that stores events as format 1 did.
pub const OLD_INSERT: &str = "INSERT INTO sent_webhook_inbox
    (state, state_at, received_at, event_key, signed_key, namespace, consumer, signed_id, body)";

/// Fills an empty database from a fixture such as `format-1/with-ledger`, and returns its answers.
pub async fn load(database: &Database, name: &str) -> Value {
    match database.engine {
        Engine::Sqlite => drop(fs::copy(format!("{FIXTURES}/{name}.db"), database.file()).unwrap()),
        Engine::Postgres => {
            database
                .execute(&fs::read_to_string(format!("{FIXTURES}/{name}.sql")).unwrap())
                .await;
        }
    }
    let engine = database.either("sqlite", "postgres");
    fs::read_to_string(format!("{FIXTURES}/{name}.{engine}.json"))
        .unwrap()
        .parse()
        .unwrap()
}
