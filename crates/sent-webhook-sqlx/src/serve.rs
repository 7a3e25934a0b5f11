use sent_webhook::{BoxError, Shutdown};
use tokio::task::JoinSet;

use crate::{inbox::Inbox, worker::Worker};

impl Inbox {
    /// Runs a server and workers until `shutdown`, and then stops them cleanly.
    ///
    /// The workers stop claiming, and the server must stop accepting, at
    /// [`Shutdown::requested`]. Requests and jobs then have the grace period to finish. Jobs that
    /// have not are cancelled and handed back, without using up an attempt. Last, the database is
    /// [closed](Self::close). All this ends within 4 s of the grace period, even with no database.
    ///
    /// ```no_run
    /// use sent_webhook::{BoxError, Shutdown};
    /// use sent_webhook_sqlx::{Inbox, Job};
    ///
    /// # async fn work(_: Job) -> Result<(), BoxError> { Ok(()) }
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// # let router = axum::Router::new();
    /// let inbox = Inbox::connect("sqlite:inbox.db").await?;
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    ///
    /// let shutdown = Shutdown::on_signal()?;
    /// let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
    /// inbox.serve(server, [inbox.worker(work)], &shutdown).await
    /// # }
    /// ```
    ///
    /// A server that ends by itself starts the shutdown. In a process that only works jobs, pass
    /// `async { std::io::Result::Ok(shutdown.requested().await) }` in its place.
    ///
    /// # Errors
    ///
    /// A worker has panicked, the server failed, or the database could
    /// not be closed. A panic in a handler only fails its job.
    pub async fn serve<E: Into<BoxError>>(
        &self,
        server: impl IntoFuture<Output = Result<(), E>>,
        workers: impl IntoIterator<Item = Worker>,
        shutdown: &Shutdown,
    ) -> Result<(), BoxError> {
        // As tasks, so that neither a server's accept loop nor a worker holds up the other.
        let mut tasks = JoinSet::new();
        for worker in workers {
            tasks.spawn(worker.run_with_grace(shutdown.requested(), shutdown.grace_over()));
        }
        let serve = async { shutdown.serve(server).await.map_err(Into::into) };
        let (served, worked) = tokio::join!(serve, supervise(tasks, shutdown));
        let closed = self.close().await;
        worked.and(served).and(closed.map_err(Into::into))
    }
}

/// Waits for the workers. If one panics, the server must not go on acknowledging what nobody works.
async fn supervise(mut workers: JoinSet<()>, shutdown: &Shutdown) -> Result<(), BoxError> {
    let mut result = Ok(());
    while let Some(ended) = workers.join_next().await {
        if let Err(error) = ended {
            tracing::error!("a worker panicked, so the server is stopping");
            shutdown.request();
            result = Err(format!("a worker stopped: {error}").into());
        }
    }
    result
}
