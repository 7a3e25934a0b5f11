//! Reads and writes a secret file.
//!
//! A file that exists is written in place. Renaming a new one over it would change its owner and
//! group, and would leave a hard link or a container's mount with the old secrets.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// With one more secret, a file of this size is still one that the library reads.
const MAX_BYTES: usize = 60 * 1024;
const ROOM_FOR_A_SECRET: [u8; 256] = [b'\n'; 256];

/// So that a link is not what gets replaced, even one whose target is still to be made.
pub(super) fn behind_links(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let target = fs::read_link(path).map(|target| path.with_file_name("").join(target));
        path::absolute(target.as_deref().unwrap_or(path))
    })
}

fn folder(path: &Path) -> Result<&Path> {
    path.parent().context("it is not a regular file")
}

/// Keeps a second command out. It is on the folder, since the file may not exist yet.
pub(super) fn lock(path: &Path) -> Result<Option<File>> {
    let folder = cfg!(unix).then_some(folder(path)?);
    let folder = folder.map(File::open).transpose()?;
    folder.iter().try_for_each(File::lock)?;
    Ok(folder)
}

/// A file that does not exist is empty.
pub(super) fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    if fs::exists(path)? {
        ensure!(path.is_file(), "it is not a regular file");
        let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
        file.read_to_string(&mut text)?;
        ensure!(
            text.len() <= MAX_BYTES,
            "it is too large to be a secret file"
        );
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Writes as much as a secret needs and takes it away again, so that a full disk shows too.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    if !fs::exists(path)? {
        return copy_beside(path, &ROOM_FOR_A_SECRET).map(drop);
    }
    let mut file = open(path)?;
    access::check_can_be_private(&file)?;
    let length = file.seek(io::SeekFrom::End(0))?;
    let written = file
        .write_all(&ROOM_FOR_A_SECRET)
        .and_then(|()| file.sync_all());
    file.set_len(length)?;
    Ok(written?)
}

pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    let copy = copy_beside(path, text.as_bytes());
    if !fs::exists(path)? {
        copy?.persist(path).map_err(|error| error.error)?;
        #[cfg(unix)]
        File::open(folder(path)?)?.sync_all()?;
        return Ok(());
    }
    // The copy outlives a crash in the middle of this. A file that is mounted alone can have none.
    let mut file = open(path)?;
    access::make_private(path, &file)?;
    // One write covers all the old text, so that a reader never gets the remains of a secret.
    let mut padded = text.as_bytes().to_vec();
    padded.resize(text.len().max(file.metadata()?.len().try_into()?), b'\n');
    file.write_all(&padded)?;
    file.set_len(text.len() as u64)?;
    Ok(file.sync_all()?)
}

/// A temporary file with mode 0600.
fn copy_beside(path: &Path, bytes: &[u8]) -> Result<NamedTempFile> {
    let copy = NamedTempFile::with_prefix_in(".sent-webhook-", folder(path)?);
    let mut copy = copy.map_err(|error| io::Error::from(error.kind()))?;
    copy.write_all(bytes)?;
    copy.as_file().sync_all()?;
    Ok(copy)
}

fn open(path: &Path) -> io::Result<File> {
    access::as_owner(path, || File::options().write(true).open(path))
}

#[cfg(unix)]
mod access {
    use std::{fs::Permissions, os::unix::fs::PermissionsExt};

    use super::*;
    use crate::output;

    const OWNER_WRITES: u32 = 0o200;
    const OTHERS: u32 = 0o007;

    /// Lets the owner of a file with mode 0400 write to it, and leaves the mode as it was.
    pub(super) fn as_owner(path: &Path, open: impl Fn() -> io::Result<File>) -> io::Result<File> {
        open().or_else(|refused| {
            let before = fs::metadata(path)?.permissions();
            let writable = Permissions::from_mode(before.mode() | OWNER_WRITES);
            fs::set_permissions(path, writable).map_err(|_| refused)?;
            let file = open();
            fs::set_permissions(path, before).and(file)
        })
    }

    pub(super) fn check_can_be_private(file: &File) -> Result<()> {
        let permissions = file.metadata()?.permissions();
        if permissions.mode() & OTHERS != 0 {
            let allowed = file.set_permissions(permissions);
            allowed.context("every user can read it, and only its owner can change that")?;
        }
        Ok(())
    }

    pub(super) fn make_private(path: &Path, file: &File) -> Result<()> {
        let mode = file.metadata()?.permissions().mode();
        if mode & OTHERS != 0 {
            file.set_permissions(Permissions::from_mode(mode & !OTHERS))?;
            output::warning(format_args!(
                "{} was open to every user, and is now only for its owner and its group: check \
                 that the receiver can still read it",
                path.display()
            ));
        }
        Ok(())
    }
}

#[cfg(not(unix))]
mod access {
    use super::*;

    pub(super) fn as_owner(_: &Path, open: impl Fn() -> io::Result<File>) -> io::Result<File> {
        open()
    }

    pub(super) fn check_can_be_private(_: &File) -> Result<()> {
        Ok(())
    }

    pub(super) fn make_private(_: &Path, _: &File) -> Result<()> {
        Ok(())
    }
}
