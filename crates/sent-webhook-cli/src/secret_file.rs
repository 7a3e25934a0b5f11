//! A file of secrets, one a line, the newest first. Sent shows a secret once, so none may be lost.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sent_webhook::{Secret, Secrets};
use tempfile::NamedTempFile;

use crate::output;

const MAX_BYTES: usize = 60 * 1024;

pub(crate) struct SecretFile(PathBuf);

impl SecretFile {
    /// Proves that the file can be replaced, by doing so with what it holds now.
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        let prove = || {
            // Through a link, so that the link is not what gets replaced.
            let file = Self(fs::canonicalize(path).or_else(|_| path::absolute(path))?);
            let existed = fs::exists(&file.0)?;
            file.write(&file.read()?)?;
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

    /// The secrets as text, which keeps even one that a verifier would refuse.
    pub(crate) fn read(&self) -> Result<Vec<String>> {
        if !fs::exists(&self.0)? {
            return Ok(Vec::new());
        }
        ensure!(self.0.is_file(), "it is not a regular file");
        let mut text = String::new();
        File::open(&self.0)?
            .take(MAX_BYTES as u64 + 1)
            .read_to_string(&mut text)?;
        ensure!(
            text.len() <= MAX_BYTES,
            "it is too large to be a secret file"
        );

        let mut secrets = Vec::new();
        for word in text.split(|c: char| c.is_whitespace() || c == ',') {
            match word.parse::<Secrets>() {
                Ok(parsed) => secrets.extend(parsed.iter().map(Secret::reveal)),
                Err(error) if error.kind() == sent_webhook::SecretErrorKind::Empty => {}
                Err(_) if word.starts_with("whsec_") => secrets.push(word.to_owned()),
                Err(error) => return Err(error).context("it holds something other than secrets"),
            }
        }
        Ok(secrets)
    }

    pub(crate) fn add(&self, secret: &str) -> Result<()> {
        let older = self
            .read()?
            .into_iter()
            .filter(|older| !same(older, secret));
        self.write(&Vec::from_iter(
            [secret.to_owned()].into_iter().chain(older),
        ))
    }

    pub(crate) fn remove(&self, secret: &str) -> Result<()> {
        let mut secrets = self.read()?;
        secrets.retain(|kept| !same(kept, secret));
        self.write(&secrets)
    }

    /// Replaces the file in one step. The new one has mode 0600.
    fn write(&self, secrets: &[String]) -> Result<()> {
        let folder = self.0.parent().context("it is not a regular file")?;
        let mut new =
            NamedTempFile::new_in(folder).map_err(|error| io::Error::from(error.kind()))?;
        // Never empty, so that the proof meets a full disk too.
        writeln!(new, "{}", secrets.join("\n"))?;
        keep_owner(&self.0, new.as_file())
            .context("the new file cannot be given the same owner")?;
        new.as_file().sync_all()?;
        new.persist(&self.0).map_err(|error| error.error)?;
        #[cfg(unix)]
        File::open(folder)?.sync_all()?;
        Ok(())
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
                "saved as Sent gave it, but a verifier will refuse it: {error}"
            ));
        }
        Ok(())
    }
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
