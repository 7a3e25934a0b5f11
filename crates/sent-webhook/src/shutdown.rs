use std::{io, time::Duration};

use tokio::{
    signal,
    sync::watch,
    time::{Instant, sleep_until},
};

/// Tells a server and its workers when to stop, and how long they have. Needs the `shutdown`
/// feature and a Tokio runtime.
///
/// ```no_run
/// use std::time::Duration;
/// use sent_webhook::Shutdown;
///
/// # #[tokio::main] async fn main() -> Result<(), sent_webhook::BoxError> {
/// # let router = axum::Router::new();
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
/// let shutdown = Shutdown::on_signal()?.grace(Duration::from_secs(20));
/// let server = axum::serve(listener, router).with_graceful_shutdown(shutdown.requested());
/// shutdown.serve(server).await?;
/// # Ok(()) }
/// ```
///
/// With an inbox, `Inbox::serve` in `sent-webhook-sqlx` also stops the workers and closes the
/// database. Clones share one shutdown.
#[derive(Clone, Debug)]
pub struct Shutdown {
    stage: watch::Sender<Stage>,
    grace: Duration,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Running,
    Requested(Instant),
    /// A second signal has cut the grace period short.
    Forced,
}

impl Shutdown {
    /// A shutdown that starts at Ctrl-C, or at the SIGTERM that stops a container. A second
    /// signal ends the grace period at once.
    ///
    /// # Errors
    ///
    /// The signal handlers cannot be installed.
    pub fn on_signal() -> io::Result<Self> {
        #[cfg(unix)]
        let mut interrupt = signal::unix::signal(signal::unix::SignalKind::interrupt())?;
        #[cfg(unix)]
        let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
        #[cfg(windows)]
        let mut interrupt = signal::windows::ctrl_c()?;
        #[cfg(windows)]
        let mut terminate = signal::windows::ctrl_close()?;

        let shutdown = Self::default();
        let handle = shutdown.clone();
        tokio::spawn(async move {
            for is_second in [false, true] {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                if is_second {
                    handle.stage.send_replace(Stage::Forced);
                } else {
                    handle.request();
                }
            }
        });
        Ok(shutdown)
    }

    /// How long requests and jobs have to finish (default: 5 s). Keep it 4 s under the time after
    /// which your platform kills the process: 10 s in Docker and 30 s in Kubernetes, by default.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        let grace = grace.min(crate::dedupe::CENTURY);
        Self { grace, ..self }
    }

    /// Starts the shutdown, unless it has started.
    pub fn request(&self) {
        self.stage.send_modify(|stage| {
            if let Stage::Running = stage {
                *stage = Stage::Requested(Instant::now());
            }
        });
    }

    /// Ends when the shutdown starts. Give it to the server, so that it stops accepting.
    pub fn requested(&self) -> impl Future<Output = ()> + Send + use<> {
        let shutdown = self.clone();
        async move {
            shutdown
                .reaches(|stage| !matches!(stage, Stage::Running))
                .await;
        }
    }

    /// Ends when the grace period does.
    pub fn grace_over(&self) -> impl Future<Output = ()> + Send + use<> {
        let shutdown = self.clone();
        async move {
            let stage = shutdown.reaches(|stage| !matches!(stage, Stage::Running));
            if let Stage::Requested(at) = stage.await {
                tokio::select! {
                    () = sleep_until(at + shutdown.grace) => {}
                    _ = shutdown.reaches(|stage| matches!(stage, Stage::Forced)) => {}
                }
            }
        }
    }

    async fn reaches(&self, wanted: impl FnMut(&Stage) -> bool) -> Stage {
        let mut stage = self.stage.subscribe();
        stage
            .wait_for(wanted)
            .await
            .map_or(Stage::Forced, |stage| *stage)
    }

    /// Runs `server` until it ends or the grace period does, so that a client which never
    /// finishes its request cannot keep the process alive. A server that ends by itself starts
    /// the shutdown.
    ///
    /// # Errors
    ///
    /// The server's own.
    pub async fn serve<E>(&self, server: impl IntoFuture<Output = Result<(), E>>) -> Result<(), E> {
        let served = tokio::select! {
            biased;
            served = server.into_future() => served,
            () = self.grace_over() => {
                tracing::warn!("the grace period ended with requests still open");
                Ok(())
            }
        };
        self.request();
        served
    }
}

/// A shutdown that starts only at [`request`](Self::request).
impl Default for Shutdown {
    fn default() -> Self {
        Self {
            stage: watch::Sender::new(Stage::Running),
            grace: Duration::from_secs(5),
        }
    }
}
