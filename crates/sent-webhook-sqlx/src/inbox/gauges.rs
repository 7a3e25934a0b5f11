use std::{convert::Infallible, time::Duration};

use super::Inbox;
use crate::{
    database::{Access, Operation},
    error::Error,
    metrics,
    tables::gauges,
};

const INTERVAL: Duration = Duration::from_secs(15);

impl Inbox {
    /// Sets the gauges of the queue and of the ledger, which cover every namespace.
    ///
    /// A running worker does this every 15 seconds. Call it before you render your metrics too, so
    /// that they still move when no worker runs. It needs the `metrics` feature.
    ///
    /// # Errors
    ///
    /// The database failed, or took over a second. The gauges then keep their values, and
    /// `sent_webhook_gauge_failures_total` rises.
    pub async fn update_gauges(&self) -> Result<(), Error> {
        // An exporter may have dropped the metrics that were idle.
        metrics::register();
        let read = Operation::QUICK.access(Access::Read);
        let gauges = self
            .database
            .run(read, |db| Box::pin(gauges::read(db)))
            .await;
        let gauges = gauges.inspect_err(|_| metrics::count_gauge_failure())?;
        metrics::set_gauges(&gauges);
        Ok(())
    }

    /// A worker runs this until it stops.
    pub(crate) async fn keep_gauges(&self) -> Infallible {
        let _running = metrics::RunningWorker::start();
        loop {
            if let Err(error) = self.update_gauges().await {
                tracing::debug!(%error, "the worker failed to update the inbox's gauges");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
