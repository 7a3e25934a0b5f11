use std::sync::OnceLock;

use tokio::task::AbortHandle;

/// A background task that starts at most once, and stops when this is dropped.
#[derive(Debug, Default)]
pub(crate) struct Task(OnceLock<AbortHandle>);

impl Task {
    pub(crate) fn start(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.get_or_init(|| tokio::spawn(work).abort_handle());
    }

    pub(crate) fn stop(&self) {
        if let Some(task) = self.0.get() {
            task.abort();
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop();
    }
}
