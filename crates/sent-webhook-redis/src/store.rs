//! The names and values of the keys are a stored format.
//!
//! | Key | Value |
//! |---|---|
//! | `{prefix}:` and a key in hex | `held:` and a claim's token, or `done:` and the other key |
//! | `{prefix}:probe` | nothing: the start-up check writes and deletes it |
//! | `{prefix}:dropped:` and a token | nothing: it voids a claim that arrives after its own release |

use std::{fmt, sync::Arc, time::Duration};

use redis::{
    Client, Cmd, FromRedisValue,
    cluster::{ClusterClient, ClusterClientBuilder},
    cmd,
};
use sent_webhook::{
    BoxError,
    dedupe::{Claim, ClaimStatus, DedupeStore, Key, Settlement},
    internal::wish_for_tls,
};
use tokio::runtime::Handle;

use crate::{
    Error,
    connection::{CONNECT_TIMEOUT, Connection, RESPONSE_TIMEOUT},
    error::Refusal,
    server::{denies_every_prefix, is_in_cluster_mode, is_replica},
};

const REPLICA: &str =
    "the Redis server is a replica, which takes no writes: connect to its primary";

/// Longer than a command can be on its way.
const DROPPED_NOTE: Duration = Duration::from_secs(60);

/// A [`DedupeStore`] on Redis or Valkey. Clones share one connection. The [crate](crate) has an
/// example.
#[derive(Clone)]
pub struct RedisStore {
    connection: Arc<Connection>,
    runtime: Handle,
    prefix: Arc<str>,
}

impl RedisStore {
    /// Connects to `redis://host` or, with TLS, `rediss://host`. If that server is in cluster mode,
    /// the store uses the whole cluster.
    ///
    /// # Errors
    ///
    /// The URL is wrong, or the server cannot be reached, is a replica or refuses our scripts. An ACL
    /// that may allow a [`prefix`](Self::prefix) of yours gets only a warning: [`check`](Self::check)
    /// settles that.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let url = cleaned(url);
        refuse_dropped_tls(url)?;
        choose_cryptography(url);
        let server = Connection::to_server(Client::open(url).map_err(|_| invalid_url())?);
        server.run::<()>(&cmd("PING")).await?;
        if is_in_cluster_mode(&server).await {
            Self::connect_cluster([url]).await
        } else {
            Self::checked(server).await
        }
    }

    /// Connects to a cluster through any of these nodes.
    ///
    /// A claim's two keys must be on one node, so all keys share a hash tag, and one node holds them.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn connect_cluster(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let urls: Vec<_> = urls
            .into_iter()
            .map(|url| cleaned(url.as_ref()).to_owned())
            .collect();
        for url in &urls {
            refuse_dropped_tls(url)?;
            choose_cryptography(url);
        }
        let client = ClusterClientBuilder::new(urls)
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(RESPONSE_TIMEOUT);
        Self::from_cluster_client(&client.build().map_err(|_| invalid_url())?).await
    }

    /// Uses your own client for one server, such as one with its own certificates.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn from_client(client: Client) -> Result<Self, Error> {
        Self::checked(Connection::to_server(client)).await
    }

    /// Uses your own client for a cluster.
    ///
    /// # Errors
    ///
    /// As for [`connect`](Self::connect).
    pub async fn from_cluster_client(client: &ClusterClient) -> Result<Self, Error> {
        Self::checked(Connection::to_cluster(client).await?).await
    }

    async fn checked(connection: Connection) -> Result<Self, Error> {
        connection.run::<()>(&script("return 0", &[])).await?;
        let runtime =
            Handle::try_current().map_err(|_| Error::other("the store needs a Tokio runtime"))?;
        let store = Self {
            connection: Arc::new(connection),
            runtime,
            prefix: "sent-webhook".into(),
        };
        let Err(error) = store.check().await else {
            return Ok(store);
        };
        let server = &store.connection;
        match error.refusal() {
            // Refusing to start would lose events, where starting can only repeat some.
            Some(Refusal::ForNow) => {
                tracing::warn!(%error, "nothing is deduplicated until Redis takes writes again");
            }
            Some(Refusal::Keys) if is_replica(server).await => return Err(Error::other(REPLICA)),
            Some(Refusal::Keys) if !denies_every_prefix(server).await => {
                tracing::warn!(%error, "nothing is deduplicated unless the store is given a prefix that the ACL allows");
            }
            _ => return Err(error),
        }
        Ok(store)
    }

    /// Writes and deletes a key under this store's prefix, for a readiness probe or after
    /// [`prefix`](Self::prefix). Connecting does this for the default prefix.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), sent_webhook_redis::Error> {
    /// let store = sent_webhook_redis::RedisStore::connect("redis://127.0.0.1").await?.prefix("billing");
    /// store.check().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A claim would fail too: the server cannot be reached, is a replica or is full, or an ACL forbids it.
    pub async fn check(&self) -> Result<(), Error> {
        let probe = script(include_str!("probe.lua"), &[self.name("probe")]);
        self.connection.run(&probe).await.map_err(|error| match error.refusal() {
            Some(Refusal::ReadOnly) => error.meaning(REPLICA),
            Some(Refusal::Keys) => {
                error.meaning("the Redis user's ACL must allow the store's keys, by default with ~{sent-webhook}:*")
            }
            Some(Refusal::Command) => {
                error.meaning("the Redis user's ACL must allow EVAL, GET, MGET, EXISTS, SET and DEL")
            }
            Some(Refusal::ForNow) | None => error,
        })
    }

    /// The hash tag that starts every key's name (default: `sent-webhook`). Stores with different
    /// prefixes know nothing of each other's events.
    #[must_use]
    pub fn prefix(self, prefix: &str) -> Self {
        // Redis would read these as no tag at all.
        let prefix = if prefix.is_empty() {
            "-".into()
        } else {
            prefix.replace('}', ")").into()
        };
        Self { prefix, ..self }
    }

    fn name(&self, rest: impl fmt::Display) -> String {
        format!("{{{}}}:{rest}", self.prefix)
    }

    fn names(&self, claim: &Claim) -> [String; 3] {
        let keys = claim.keys();
        [
            self.name(keys.event()),
            self.name(keys.signed()),
            self.name(format_args!("dropped:{:x}", claim.token())),
        ]
    }

    fn settlement(&self, claim: &Claim, settlement: Settlement) -> Cmd {
        let names = self.names(claim);
        let keys = claim.keys();
        let (source, names, arguments) = match settlement {
            Settlement::Release => (include_str!("release.lua"), &names[..], vec![held(claim)]),
            Settlement::Complete => (
                include_str!("complete.lua"),
                &names[..2],
                vec![
                    format!("done:{}", keys.signed()),
                    format!("done:{}", keys.event()),
                    millis(claim.retention()),
                ],
            ),
        };
        let mut command = script(source, names);
        command.arg(arguments);
        command
    }

    /// In a task, so that a stalled connection is still replaced when the receiver stops waiting.
    async fn run<T: FromRedisValue + Send + 'static>(&self, command: Cmd) -> Result<T, BoxError> {
        let connection = Arc::clone(&self.connection);
        Ok(self
            .runtime
            .spawn(async move { connection.run(&command).await })
            .await??)
    }
}

impl DedupeStore for RedisStore {
    async fn claim(&self, claim: &Claim) -> Result<ClaimStatus, BoxError> {
        let mut command = script(include_str!("claim.lua"), &self.names(claim));
        command.arg(held(claim)).arg(millis(claim.lease()));
        Ok(match self.run::<u8>(command).await? {
            0 => ClaimStatus::Claimed,
            1 => ClaimStatus::InProgress,
            _ => ClaimStatus::Duplicate,
        })
    }

    async fn settle(&self, claim: &Claim, settlement: Settlement) -> Result<(), BoxError> {
        self.run(self.settlement(claim, settlement)).await
    }

    fn settle_detached(&self, claim: Claim, settlement: Settlement) {
        let connection = Arc::clone(&self.connection);
        let mut command = self.settlement(&claim, settlement);
        // The claim may still be on its way, on another connection.
        if settlement == Settlement::Release {
            command.arg(millis(DROPPED_NOTE));
        }
        self.runtime.spawn(async move {
            if let Err(error) = connection.run::<()>(&command).await {
                tracing::warn!(%error, ?settlement, "the dedupe store failed to settle a claim");
            }
        });
    }

    async fn forget(&self, key: Key) -> Result<bool, BoxError> {
        let mut get = cmd("GET");
        get.arg(self.name(key));
        let value: Option<String> = self.run(get).await?;
        let Some(other) = value
            .as_deref()
            .and_then(|value| value.strip_prefix("done:"))
        else {
            return Ok(false);
        };
        self.run::<()>(script(
            include_str!("forget.lua"),
            &[self.name(key), self.name(other)],
        ))
        .await?;
        Ok(true)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}

/// Sent whole each time. With `EVALSHA`, a restarted server would cost a second round trip.
fn script(source: &str, keys: &[String]) -> Cmd {
    let mut command = cmd("EVAL");
    command.arg(source).arg(keys.len()).arg(keys);
    command
}

fn held(claim: &Claim) -> String {
    format!("held:{:x}", claim.token())
}

/// Redis refuses an expiry of zero.
fn millis(duration: Duration) -> String {
    duration.as_millis().max(1).to_string()
}

/// An env file's quotes reach the process under some container tools.
fn cleaned(url: &str) -> &str {
    url.trim().trim_matches(['"', '\''])
}

/// The `redis` crate would ignore such a parameter, and send the password in the clear.
fn refuse_dropped_tls(url: &str) -> Result<(), Error> {
    let clear =
        redis::parse_redis_url(url).filter(|url| ["redis", "valkey"].contains(&url.scheme()));
    let mut parameters = clear.iter().flat_map(|url| url.query_pairs());
    match parameters.find_map(|(name, value)| wish_for_tls(&name, &value).map(str::to_owned)) {
        Some(name) => Err(Error::other(format!(
            "the parameter `{name}` does not turn TLS on: start the URL with rediss://"
        ))),
        None => Ok(()),
    }
}

fn invalid_url() -> Error {
    Error::other(
        "a Redis URL looks like redis://user:password@host:6379, with the password percent-encoded; \
         rediss:// needs the crate's `rustls` feature",
    )
}

/// rustls panics if the application has built in two providers and chosen neither.
#[allow(
    deprecated,
    reason = "sqlx uses ring too, and an application can install another first"
)]
fn choose_cryptography(url: &str) {
    if url.starts_with("rediss:") || url.starts_with("valkeys:") {
        #[cfg(feature = "rustls")]
        rustls::crypto::ring::default_provider()
            .install_default()
            .ok();
    }
}
