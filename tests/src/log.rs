//! What the library logs during a test.

use std::fs;

use tempfile::NamedTempFile;
use tracing_subscriber::util::SubscriberInitExt;

/// Gathers the log of this thread, and so of a test on a runtime with one thread.
pub struct Log {
    file: NamedTempFile,
    _guard: Box<dyn Send>,
}

impl Log {
    /// Starts gathering, until this is dropped.
    pub fn start() -> Self {
        // With one subscriber alone, `tracing` lets another test's thread turn a call site off.
        static SILENT: std::sync::Once = std::sync::Once::new();
        SILENT.call_once(|| {
            tracing_subscriber::registry()
                .try_init()
                .unwrap_or_default();
        });

        let file = NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_ansi(false);
        let guard = subscriber
            .with_writer(file.reopen().unwrap())
            .finish()
            .set_default();
        Self {
            file,
            _guard: Box::new(guard),
        }
    }

    /// How many times it has had `text`.
    pub fn count(&self, text: &str) -> usize {
        fs::read_to_string(self.file.path())
            .unwrap()
            .matches(text)
            .count()
    }
}

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(f)
    }
}
