//! Notices when the database's files are deleted or replaced. SQLite goes on committing to the
//! old ones, which are lost with the process.

use std::{
    fs::{self, Metadata},
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::{
    error::{Error, ErrorKind, Result},
    mutex::lock,
};

#[derive(Default)]
pub(super) struct Files(Vec<(PathBuf, Identity)>);

type Identity = (u64, u64);

#[cfg(unix)]
fn identity(file: Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

/// Elsewhere, a file that is open cannot be replaced.
#[cfg(not(unix))]
fn identity(_: Metadata) -> Identity {
    (0, 0)
}

/// Creates the file if it is missing, for its owner alone. SQLite gives its log the same permissions.
pub(super) fn create_private(path: &Path) {
    // Closing any descriptor of a file drops the process's locks on it, so no connection may open it meanwhile.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CREATING);
    let in_uri = path.to_str().and_then(|path| path.strip_prefix("file:"));
    let path = in_uri.map_or(path, Path::new);
    if path.exists() {
        return;
    }
    let mut options = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // SQLite will meet the same failure, and report it.
    options.append(true).create(true).open(path).ok();
}

impl Files {
    /// Remembers those of `paths` that exist.
    pub(super) fn watch(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let found = paths.into_iter().filter_map(|path| {
            let path = path.as_ref();
            Some((path.to_owned(), identity(fs::metadata(path).ok()?)))
        });
        Self(found.collect())
    }

    pub(super) fn check(&self) -> Result<()> {
        for (path, known) in &self.0 {
            let problem = match fs::metadata(path).map(identity) {
                Ok(found) if found == *known => continue,
                Ok(_) => "was replaced".to_owned(),
                Err(error) => format!("was deleted or moved ({error})"),
            };
            // Reopening could apply the old write-ahead log to a new file, and corrupt it.
            let message = format!(
                "the SQLite file {path:?} {problem} while it was open, so nothing can be stored: \
                 put it back, or restart this process"
            );
            return Err(Error::new(ErrorKind::Database, message));
        }
        Ok(())
    }
}
