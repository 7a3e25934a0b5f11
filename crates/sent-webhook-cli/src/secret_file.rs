//! A file of secrets, the newest first. Sent shows a secret once, so none may be lost.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sent_webhook::{Secret, SecretErrorKind};
use tempfile::NamedTempFile;

use crate::output;

const MAX_BYTES: usize = 60 * 1024;

pub(crate) struct SecretFile(PathBuf);

impl SecretFile {
    /// Proves that the file can be replaced, by doing so with what it holds now.
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        let prove = || {
            let file = Self(behind_links(path)?);
            let _lock = file.lock()?;
            let (existed, text) = (fs::exists(&file.0)?, file.text()?);
            secrets_in(&text)?;
            // Never empty, so that the proof meets a full disk too.
            file.write(if text.is_empty() { "\n" } else { &text })?;
            if !existed {
                fs::remove_file(&file.0)?;
            }
            anyhow::Ok(file)
        };
        prove().with_context(|| format!("cannot keep a secret in {}", path.display()))
    }

    pub(crate) fn path(&self) -> path::Display<'_> {
        self.0.display()
    }

    /// Where a secret goes that is retired, but may have been another webhook's.
    pub(crate) fn retired(&self) -> Self {
        let name = self.0.file_name().unwrap_or_default().display();
        Self(self.0.with_file_name(format!("retired.{name}")))
    }

    pub(crate) fn secrets(&self) -> Result<Vec<String>> {
        Ok(secrets_in(&self.text()?)?
            .into_iter()
            .map(str::to_owned)
            .collect())
    }

    pub(crate) fn add(&self, secret: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.write(&format!("{secret}\n{}", without(&self.text()?, secret)?))
    }

    pub(crate) fn remove(&self, secret: &str) -> Result<()> {
        let _lock = self.lock()?;
        self.write(&without(&self.text()?, secret)?)
    }

    /// Saves a secret that Sent has just made. Failing that, prints it.
    pub(crate) fn save_or_reveal(&self, secret: &str, format: output::Format) -> Result<()> {
        self.add(secret).map_err(|error| {
            output::reveal(format, secret);
            let path = self.path();
            error.context(format!(
                "store the secret above now, as it could not be saved in {path}"
            ))
        })?;
        if let Err(error) = secret.parse::<Secret>() {
            output::warning(format_args!(
                "saved as Sent gave it, but a verifier will refuse it, and the file with it: {error}"
            ));
        }
        Ok(())
    }

    fn folder(&self) -> Result<&Path> {
        self.0.parent().context("it is not a regular file")
    }

    /// Keeps a second command out. It is on the folder, since the file gets replaced.
    fn lock(&self) -> Result<Option<File>> {
        let folder = cfg!(unix)
            .then_some(self.folder()?)
            .map(File::open)
            .transpose()?;
        folder.iter().try_for_each(File::lock)?;
        Ok(folder)
    }

    fn text(&self) -> Result<String> {
        let mut text = String::new();
        if fs::exists(&self.0)? {
            ensure!(self.0.is_file(), "it is not a regular file");
            File::open(&self.0)?
                .take(MAX_BYTES as u64 + 1)
                .read_to_string(&mut text)?;
            ensure!(
                text.len() <= MAX_BYTES,
                "it is too large to be a secret file"
            );
        }
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    /// Replaces the file in one step. The new one has mode 0600.
    fn write(&self, text: &str) -> Result<()> {
        let new = NamedTempFile::new_in(self.folder()?);
        let mut new = new.map_err(|error| io::Error::from(error.kind()))?;
        new.write_all(text.as_bytes())?;
        keep_owner(&self.0, new.as_file())
            .context("the new file cannot be given the same owner")?;
        new.as_file().sync_all()?;
        new.persist(&self.0).map_err(|error| error.error)?;
        #[cfg(unix)]
        File::open(self.folder()?)?.sync_all()?;
        Ok(())
    }
}

/// So that a link is not what gets replaced, even one whose target is still to be made.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let target = fs::read_link(path).map(|target| path.with_file_name("").join(target));
        path::absolute(target.as_deref().unwrap_or(path))
    })
}

/// The secrets as they are written, which takes in one that a verifier would refuse.
fn secrets_in(text: &str) -> Result<Vec<&str>> {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let mut secrets = Vec::new();
    for word in lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || c == ',')) {
        match word.parse::<Secret>() {
            Err(error) if error.kind() == SecretErrorKind::Empty => {}
            Err(_) if !word.starts_with("whsec_") => {
                anyhow::bail!("it holds something other than secrets")
            }
            _ => secrets.push(word),
        }
    }
    Ok(secrets)
}

/// Leaves the other secrets, and any comments, as they are.
fn without(text: &str, secret: &str) -> Result<String> {
    let spellings = secrets_in(text)?
        .into_iter()
        .filter(|word| same(word, secret));
    let text = spellings.fold(text.to_owned(), |text, word| text.replacen(word, "", 1));
    let lines = text.lines().map(|line| line.trim_matches([',', ' ']));
    Ok(lines
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect())
}

/// With mode 0600, a receiver that owned the old file could not read one that root owns.
#[cfg(unix)]
fn keep_owner(old: &Path, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};
    fs::metadata(old).map_or(Ok(()), |old| fchown(new, Some(old.uid()), None))
}

#[cfg(not(unix))]
fn keep_owner(_: &Path, _: &File) -> io::Result<()> {
    Ok(())
}

/// Whether two texts are one secret, whatever their prefix and padding.
pub(crate) fn same(a: &str, b: &str) -> bool {
    let key = |text: &str| {
        text.parse()
            .as_ref()
            .map_or_else(|_| text.to_owned(), Secret::reveal)
    };
    key(a) == key(b)
}
