//! What the suites share: a client that controls every byte, empty databases, and the workspace's own programs.

pub mod answers;
pub mod client;
pub mod conversations;
pub mod database;
pub mod fixtures;
pub mod log;
pub mod program;
pub mod race;
pub mod redis;
pub mod relay;
pub mod replica;
pub mod sends;
pub mod signal;

use std::time::Duration;

/// Polls until `done`, for what gives this process no [`signal`]: another process, a server, or a timeout that passes.
pub async fn eventually(what: &str, mut done: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !done().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    unless_hung(what, polling).await;
}

/// Waits, with a deadline that only a hang reaches.
///
/// # Panics
///
/// After a minute, naming `what`.
pub async fn unless_hung<T>(what: &str, waiting: impl Future<Output = T>) -> T {
    let waited = tokio::time::timeout(Duration::from_secs(60), waiting).await;
    waited.unwrap_or_else(|_| panic!("gave up waiting until {what}"))
}

/// Compiles the Rust in the manual, and runs it unless it is marked `no_run`.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {
            $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
        };
    }

    pages! {
        readme: "README.md",
        deduplication: "docs/deduplication.md",
        emulator: "docs/emulator.md",
        events: "docs/events.md",
        inbox: "docs/inbox.md",
        ledger: "docs/ledger.md",
        migration: "docs/migration.md",
        monitoring: "docs/monitoring.md",
        rotation: "docs/rotation.md",
        sending: "docs/sending.md",
        tenants: "docs/tenants.md",
        testing: "docs/testing.md",
        tutorial: "docs/tutorial.md",
        voice: "docs/voice.md",
        redis: "crates/sent-webhook-redis/README.md",
        emulator_crate: "crates/sent-webhook-emulator/README.md",
        core: "crates/sent-webhook/README.md",
        tower: "crates/sent-webhook-tower/README.md",
        axum: "crates/sent-webhook-axum/README.md",
        actix: "crates/sent-webhook-actix/README.md",
        sqlx: "crates/sent-webhook-sqlx/README.md",
    }
}
