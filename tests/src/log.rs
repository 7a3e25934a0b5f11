//! What the library logs during a test.

use std::fs;

use tempfile::NamedTempFile;
use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};

use crate::signal;

/// Gathers the log of this thread, and so of a test on a runtime with one thread.
pub struct Log {
    file: NamedTempFile,
    _guard: Box<dyn Send>,
}

impl Log {
    /// Starts gathering, until this is dropped.
    pub fn start() -> Self {
        // With one subscriber alone, `tracing` lets another test's thread turn a call site off.
        signal::listen();

        let file = NamedTempFile::new().unwrap();
        let to_file = fmt::layer()
            .with_ansi(false)
            .with_writer(file.reopen().unwrap())
            .with_filter(LevelFilter::INFO);
        let guard = tracing_subscriber::registry()
            .with(to_file)
            .with(signal::writes())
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
