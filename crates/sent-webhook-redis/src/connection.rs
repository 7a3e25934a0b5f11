//! One multiplexed connection, which is replaced when it fails.

use std::{io, sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisError, RedisResult,
    aio::MultiplexedConnection, cluster::ClusterClient, cluster_async::ClusterConnection,
};
use tokio::{sync::Mutex, time::timeout};

use crate::{Error, error::Refusal};

/// Under the receiver's default store timeout, which leaves time to try a new connection.
pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The limit on a command with all its tries, so that an outage does not pile up tasks.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) enum Connection {
    Server(Box<Server>),
    /// The cluster client follows failovers and moved slots by itself.
    Cluster(ClusterConnection),
}

/// The `redis` crate's own manager keeps a connection that has stalled, or whose server a failover
/// has made a replica. This replaces it after any error that a new one could mend.
pub(crate) struct Server {
    client: Client,
    current: Arc<Mutex<Option<Arc<MultiplexedConnection>>>>,
}

impl Connection {
    pub(crate) fn to_server(client: Client) -> Self {
        Self::Server(Box::new(Server {
            client,
            current: Arc::default(),
        }))
    }

    pub(crate) async fn to_cluster(client: &ClusterClient) -> Result<Self, Error> {
        client
            .get_async_connection()
            .await
            .map(Self::Cluster)
            .map_err(Error::redis)
    }

    /// The command may run twice, so it must be one for which that does no harm.
    pub(crate) async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        let run = async {
            match self {
                Self::Cluster(connection) => command.query_async(&mut connection.clone()).await,
                Self::Server(server) => match server.try_once(command).await {
                    Err(error) if needs_new_connection(&error) => server.try_once(command).await,
                    done => done,
                },
            }
        };
        let ended = timeout(COMMAND_TIMEOUT, run).await;
        ended
            .map_err(|_| Error::other("Redis gave no answer in time"))?
            .map_err(Error::redis)
    }
}

impl Server {
    async fn try_once<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let connection = self.connection().await?;
        let answer = command
            .query_async(&mut MultiplexedConnection::clone(&connection))
            .await;
        if answer.as_ref().is_err_and(needs_new_connection) {
            // Unless another command has replaced it already.
            self.current
                .lock()
                .await
                .take_if(|current| Arc::ptr_eq(current, &connection));
        }
        answer
    }

    async fn connection(&self) -> RedisResult<Arc<MultiplexedConnection>> {
        let mut current = Arc::clone(&self.current).lock_owned().await;
        if let Some(connection) = &*current {
            return Ok(Arc::clone(connection));
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        // In a task: after an outage, each command at the head of the queue is about to time out.
        let client = self.client.clone();
        let connect = tokio::spawn(async move {
            let connection = client
                .get_multiplexed_async_connection_with_config(&config)
                .await?;
            Ok(Arc::clone(current.insert(Arc::new(connection))))
        });
        connect.await.map_err(io::Error::from)?
    }
}

/// After a failover, the same address may lead to the new primary.
fn needs_new_connection(error: &RedisError) -> bool {
    matches!(Refusal::of(error), None | Some(Refusal::ReadOnly))
}
