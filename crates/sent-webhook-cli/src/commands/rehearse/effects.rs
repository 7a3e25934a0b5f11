//! Counts each event's effects, from the lines that the user's command prints.

use std::{collections::HashMap, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, sleep, timeout},
};

use super::play::PlayedEvent;
use crate::output;

const POLL: Duration = Duration::from_millis(500);
/// Once every effect is there, a second one may still be on its way.
const SETTLE: Duration = Duration::from_secs(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the command until every effect is there, or none has been added for `patience`.
pub(super) async fn count(
    command: &str,
    events: &mut [PlayedEvent],
    patience: Duration,
) -> Result<()> {
    let _progress = output::progress("waiting for the effects", None);
    let mut total = 0;
    let mut changed_at = Instant::now();
    loop {
        let counted = timeout(COMMAND_TIMEOUT, run(command, events)).await;
        let counted = counted.context("the --effects command did not end within a minute")?;
        let now = events.iter().map(|event| event.effects).sum();
        if now > total {
            total = now;
            changed_at = Instant::now();
        }
        let is_behind =
            |event: &PlayedEvent| event.needs_effect && event.was_accepted && event.effects == 0;
        // It may fail for a moment, as when the workers have its database locked.
        let is_whole = counted.is_ok() && !events.iter().any(is_behind);
        if changed_at.elapsed() >= if is_whole { SETTLE } else { patience } {
            return counted;
        }
        sleep(POLL).await;
    }
}

async fn run(command: &str, events: &mut [PlayedEvent]) -> Result<()> {
    let (shell, flag) = if cfg!(windows) {
        ("cmd", "/C")
    } else {
        ("/bin/sh", "-c")
    };
    let mut child = Command::new(shell)
        .args([flag, command])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start a shell for --effects")?;
    let mut lines =
        BufReader::new(child.stdout.take().context("the shell has no output")?).split(b'\n');

    let mut counts = HashMap::<usize, usize>::new();
    let read = async {
        while let Some(line) = lines.next_segment().await? {
            let line = String::from_utf8_lossy(&line);
            if line.contains("rehearsal_") {
                for (index, _) in events
                    .iter()
                    .enumerate()
                    .filter(|(_, event)| line.contains(&event.id))
                {
                    *counts.entry(index).or_default() += 1;
                }
            }
        }
        Ok(())
    };
    let ((), ended) = tokio::try_join!(read, child.wait_with_output())?;
    // `grep` exits 1, in silence, when it finds nothing.
    let found_nothing = ended.status.code() == Some(1) && ended.stderr.is_empty();
    if !ended.status.success() && !found_nothing {
        let said = output::excerpt(&String::from_utf8_lossy(&ended.stderr));
        bail!("the --effects command failed with {}: {said}", ended.status);
    }
    for (index, event) in events.iter_mut().enumerate() {
        event.effects = counts.get(&index).copied().unwrap_or_default();
    }
    Ok(())
}
