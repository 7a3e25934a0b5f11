//! A file of secrets, the newest first. Sent shows a secret once, so none may be lost.

mod disk;

use std::{
    ops::Range,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use sent_webhook::{Secret, SecretErrorKind, Secrets};

use crate::output;

pub(crate) struct SecretFile(PathBuf);

pub(crate) struct OldSecret {
    text: String,
    is_confirmed: bool,
}

impl SecretFile {
    /// Proves that the file can take a secret, and leaves it as it was.
    pub(crate) fn prepare(path: &Path) -> Result<Self> {
        let prove = || {
            let file = Self(disk::behind_links(path)?);
            let _lock = disk::lock(&file.0)?;
            spans(&disk::read(&file.0)?)?;
            disk::check_writable(&file.0)?;
            anyhow::Ok(file)
        };
        prove().with_context(|| format!("cannot keep a secret in {}", path.display()))
    }

    pub(crate) fn path(&self) -> path::Display<'_> {
        self.0.display()
    }

    /// Where a secret goes that is retired, but may have been another webhook's.
    fn retired(&self) -> Self {
        let name = self.0.file_name().unwrap_or_default().display();
        Self(self.0.with_file_name(format!("retired.{name}")))
    }

    fn secrets(&self) -> Result<Vec<String>> {
        let text = disk::read(&self.0)?;
        let spans = spans(&text)?.into_iter();
        Ok(spans.map(|span| text[span].to_owned()).collect())
    }

    pub(crate) fn add(&self, secret: &str) -> Result<()> {
        let _lock = disk::lock(&self.0)?;
        let others = without(&disk::read(&self.0)?, secret)?;
        disk::write(&self.0, &format!("{secret}\n{others}"))
    }

    fn remove(&self, secret: &str) -> Result<()> {
        let _lock = disk::lock(&self.0)?;
        disk::write(&self.0, &without(&disk::read(&self.0)?, secret)?)
    }

    /// The secret that a rotation would replace, if the file has it. `shown` is the one that Sent says is in use.
    ///
    /// The file may hold another webhook's secret too, as it does during a migration.
    pub(crate) fn find_old(&self, shown: Option<&str>) -> Result<Option<OldSecret>> {
        let mut held = self.secrets()?;
        held.retain(|secret| shown.is_none_or(|shown| same(secret, shown)));
        held.dedup_by(|a, b| same(a, b));
        ensure!(
            held.len() < 2,
            "{} holds {} secrets, and Sent does not say which is the one to retire. Remove those that are not in \
             use, or rotate into a new file and put its secret in the old one's place",
            self.path(),
            held.len()
        );
        Ok(held.pop().map(|text| OldSecret {
            text,
            is_confirmed: shown.is_some(),
        }))
    }

    /// Takes the old secret out, and returns whether it did. It stays if the new one cannot take its place.
    pub(crate) fn retire(&self, old: &OldSecret, new: &str) -> Result<bool> {
        // Sent could answer a repeated call with the secret that it gave before.
        if same(&old.text, new) || new.parse::<Secret>().is_err() {
            return Ok(false);
        }
        if !old.is_confirmed {
            let kept = self.retired();
            kept.add(&old.text)
                .context("the old secret could not be retired")?;
            output::note(format_args!(
                "Sent does not confirm that the old secret was the one that it replaced, so {} has a copy.",
                kept.path()
            ));
        }
        self.remove(&old.text)
            .context("the old secret could not be retired")?;
        Ok(true)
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
}

/// Where the secrets are. That includes one from Sent that a verifier would refuse.
fn spans(text: &str) -> Result<Vec<Range<usize>>> {
    let span =
        |(span, secret): (Range<usize>, Result<Secret, sent_webhook::SecretError>)| match secret {
            Err(error) if error.kind() == SecretErrorKind::EncodedTwice => bail!(error),
            Err(_) if !text[span.clone()].starts_with("whsec_") => {
                bail!("it holds something other than secrets")
            }
            _ => Ok(span),
        };
    Secrets::entries(text).map(span).collect()
}

/// Leaves the other secrets and every comment, even one that quotes this secret.
fn without(text: &str, secret: &str) -> Result<String> {
    let mut rest = text.to_owned();
    for span in spans(text)?.into_iter().rev() {
        if same(&text[span.clone()], secret) {
            rest.replace_range(span, "");
        }
    }
    let lines = rest.split(['\r', '\n']).map(|line| {
        if line.contains('#') {
            line.trim_start_matches([',', ' '])
        } else {
            line.trim_matches([',', ' '])
        }
    });
    let lines = lines.filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// Whether two texts are one secret, whatever their prefix and padding.
fn same(a: &str, b: &str) -> bool {
    let key = |text: &str| {
        text.parse()
            .as_ref()
            .map_or_else(|_| text.to_owned(), Secret::reveal)
    };
    key(a) == key(b)
}
