//! Shows the progress of the inbox's long tasks.

use std::sync::{Arc, Mutex, PoisonError};

use indicatif::{ProgressBar, WeakProgressBar};
use sent_webhook_sqlx::Inbox;

/// Passes an inbox's progress on to the bar of the task that is under way.
#[derive(Clone, Default)]
pub(crate) struct Tasks(Arc<Mutex<WeakProgressBar>>);

impl Tasks {
    pub(crate) fn watch(&self, inbox: Inbox) -> Inbox {
        let current = Arc::clone(&self.0);
        inbox.on_progress(move |rows| {
            let bar = current
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .upgrade();
            if let Some(bar) = bar {
                bar.inc(rows);
            }
        })
    }

    /// The task lasts until its bar is dropped.
    pub(crate) fn start(&self, doing: &'static str, total: Option<usize>) -> ProgressBar {
        let bar = super::progress(doing, total);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = bar.downgrade();
        bar
    }
}
