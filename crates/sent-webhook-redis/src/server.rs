//! What a server says about itself, and about our user.

use std::collections::HashMap;

use redis::{Value, cmd, from_redis_value_ref};

use crate::connection::Connection;

/// Any user may send `HELLO`, but servers before Redis 6.2 refuse it.
async fn hello_has(server: &Connection, field: &str, value: &str) -> Option<bool> {
    let hello: HashMap<String, Value> = server.run(&cmd("HELLO")).await.ok()?;
    Some(hello.get(field) == Some(&Value::BulkString(value.into())))
}

pub(crate) async fn is_in_cluster_mode(server: &Connection) -> bool {
    match hello_has(server, "mode", "cluster").await {
        Some(is_cluster) => is_cluster,
        None => server.run::<()>(cmd("CLUSTER").arg("INFO")).await.is_ok(),
    }
}

/// A cluster's client finds the primary by itself.
pub(crate) async fn is_replica(server: &Connection) -> bool {
    matches!(server, Connection::Server(_))
        && hello_has(server, "role", "replica").await == Some(true)
}

/// Whether the user's ACL lets it use no key that starts with a brace, as ours do under any prefix.
/// It is false if the user may not read its own ACL.
pub(crate) async fn denies_every_prefix(server: &Connection) -> bool {
    let Some(patterns) = key_patterns(server).await else {
        return false;
    };
    // A pattern follows `~`, or `%RW~`.
    let mut patterns = patterns
        .split(' ')
        .map(|pattern| pattern.split_once('~').map_or(pattern, |(_, rest)| rest));
    !patterns.any(|pattern| pattern.starts_with(['{', '*', '?', '[', '\\']))
}

async fn key_patterns(server: &Connection) -> Option<String> {
    let name: String = server.run(cmd("ACL").arg("WHOAMI")).await.ok()?;
    let user: HashMap<String, Value> =
        server.run(cmd("ACL").arg("GETUSER").arg(name)).await.ok()?;
    if matches!(user.get("selectors"), Some(Value::Array(selectors)) if !selectors.is_empty()) {
        return None;
    }
    // Redis 6 gives a list, and later servers one text.
    let patterns: Vec<String> = from_redis_value_ref(user.get("keys")?).ok()?;
    Some(patterns.join(" "))
}
