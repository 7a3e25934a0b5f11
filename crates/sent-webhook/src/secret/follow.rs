//! Keeps a verifier's secrets the same as a file's.
//!
//! It polls, because a file watcher misses the link that Kubernetes swaps, and network file systems.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use zeroize::Zeroizing;

use super::{Secret, SecretError, Secrets, list::read_text};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a file is suspected of being half-written. Without an end, a leaked secret that was
/// replaced by a shorter one would stay in use.
const SUSPICION: Duration = Duration::from_secs(5 * 60);

/// The file's text, or why it cannot be read.
type Contents = Result<Zeroizing<String>, String>;

/// Starts a thread, which ends once `secrets` has no other owner.
pub(crate) fn follow(path: PathBuf, secrets: &Arc<ArcSwap<Secrets>>) -> Result<(), SecretError> {
    let secrets = Arc::downgrade(secrets);
    let thread = thread::Builder::new().name("sent-webhook-secrets".to_owned());
    thread
        .spawn(move || poll(&path, &secrets))
        .map(drop)
        .map_err(SecretError::unreadable)
}

fn poll(path: &Path, secrets: &Weak<ArcSwap<Secrets>>) {
    let mut previous = None::<Contents>;
    let mut applied = None::<Contents>;
    let mut suspect = None;
    loop {
        thread::sleep(POLL_INTERVAL);
        let Some(secrets) = secrets.upgrade() else {
            return;
        };
        let text = File::open(path)
            .map_err(SecretError::unreadable)
            .and_then(read_text);
        let contents = Some(text.map_err(|error| error.to_string()));
        // Only contents that two polls have seen, so that a write in place has time to end.
        if contents == previous && contents != applied {
            suspect = contents
                .as_ref()
                .and_then(|contents| apply(contents, &secrets, path));
            applied.clone_from(&contents);
        }
        trust_if_due(&mut suspect, Instant::now(), &secrets, path);
        previous = contents;
    }
}

/// The secrets of a file that looks half-written, and the time when they will be trusted.
type Suspect = Option<(Secrets, Instant)>;

fn apply(contents: &Contents, in_use: &ArcSwap<Secrets>, path: &Path) -> Suspect {
    let parse = |text: &str| text.parse::<Secrets>().map_err(|error| error.to_string());
    let (text, secrets) = contents
        .clone()
        .and_then(|text| parse(&text).map(|secrets| (text, secrets)))
        .inspect_err(|error| tracing::warn!(?path, error, "keeping the last good secrets"))
        .ok()?;
    let last_good = in_use.load();
    if !looks_cut_short(&text, &last_good) {
        replace(secrets, in_use, path);
        return None;
    }
    tracing::warn!(
        ?path,
        "the secret file looks half-written, so the last good secrets are kept beside its own for \
         5 minutes: if it is whole, end it with a newline"
    );
    let is_new = |secret: &&Secret| {
        last_good
            .iter()
            .all(|old| old.fingerprint() != secret.fingerprint())
    };
    let both = last_good.iter().chain(secrets.iter().filter(is_new));
    replace(Secrets::new(both.cloned()).ok()?, in_use, path);
    Some((secrets, Instant::now() + SUSPICION))
}

fn trust_if_due(suspect: &mut Suspect, now: Instant, in_use: &ArcSwap<Secrets>, path: &Path) {
    if let Some((secrets, _)) = suspect.take_if(|(_, due)| *due <= now) {
        replace(secrets, in_use, path);
    }
}

fn replace(secrets: Secrets, in_use: &ArcSwap<Secrets>, path: &Path) {
    let current = in_use.load();
    if !secrets
        .iter()
        .map(Secret::fingerprint)
        .eq(current.iter().map(Secret::fingerprint))
    {
        tracing::info!(?path, ?secrets, "using the file's secrets");
        in_use.store(Arc::new(secrets));
    }
}

/// The start of a secret is itself a valid secret. What gives it away is that the file stops in it,
/// and that it is shorter than those in use.
fn looks_cut_short(text: &str, last_good: &Secrets) -> bool {
    let Some((place, Ok(last))) = Secrets::entries(text).last() else {
        return false;
    };
    let is_known = last_good
        .iter()
        .any(|old| old.fingerprint() == last.fingerprint());
    place.end == text.len()
        && !text.ends_with('=')
        && !is_known
        && last_good
            .iter()
            .any(|old| last.0.bytes.len() < old.0.bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shorter_secret_replaces_the_old_one_in_the_end() {
        let in_use = ArcSwap::from_pointee(Secrets::from(Secret::generate().unwrap()));
        let shorter = "whsec_MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u";
        let path = Path::new("secret");
        let mut suspect = apply(&Ok(shorter.to_owned().into()), &in_use, path);
        trust_if_due(&mut suspect, Instant::now(), &in_use, path);
        assert_eq!(in_use.load().iter().count(), 2);
        trust_if_due(&mut suspect, Instant::now() + SUSPICION, &in_use, path);
        assert!(in_use.load().iter().map(Secret::reveal).eq([shorter]));
    }
}
