use sent_webhook::{BoxError, Shutdown};

use crate::{Inbox, Worker};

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
    /// A worker could not create its tables, the server failed, or the database could not be closed.
    pub async fn serve<E: Into<BoxError>>(
        &self,
        server: impl IntoFuture<Output = Result<(), E>>,
        workers: impl IntoIterator<Item = Worker>,
        shutdown: &Shutdown,
    ) -> Result<(), BoxError> {
        let workers = Vec::from_iter(workers);
        for worker in &workers {
            worker.install().await?;
        }
        let run =
            |worker: Worker| worker.run_with_grace(shutdown.requested(), shutdown.grace_over());
        // As tasks, so that neither a server's accept loop nor a worker holds up the other.
        let mut tasks = tokio::task::JoinSet::from_iter(workers.into_iter().map(run));
        let served = shutdown.serve(server).await.map_err(Into::into);
        while tasks.join_next().await.is_some() {}
        let closed = self.close().await;
        served.and(closed.map_err(Into::into))
    }
}
