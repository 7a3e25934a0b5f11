//! Puts off Ctrl-C while Sent's one showing of a secret is on its way to the file.

use std::{
    io, process,
    sync::{Arc, Weak},
};

use tokio::signal;

use crate::output;

/// The shell's own status for a command that was interrupted.
const INTERRUPTED: i32 = 130;

/// While this lives, a first signal only prints a note. Afterwards, it ends the command as usual.
pub(crate) struct Hold {
    _alive: Arc<()>,
}

impl Hold {
    pub(crate) fn new() -> io::Result<Self> {
        #[cfg(unix)]
        let mut interrupt = signal::unix::signal(signal::unix::SignalKind::interrupt())?;
        #[cfg(unix)]
        let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
        #[cfg(windows)]
        let mut interrupt = signal::windows::ctrl_c()?;
        #[cfg(windows)]
        let mut terminate = signal::windows::ctrl_break()?;

        let alive = Arc::new(());
        let held = Arc::downgrade(&alive);
        tokio::spawn(async move {
            let mut next = async || {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                Weak::strong_count(&held) > 0
            };
            if next().await {
                output::note(
                    "Waiting for Sent's answer, which holds the secret. Interrupt again to give it up.",
                );
                if next().await {
                    output::error(
                        "the call may have taken effect, and its secret is lost: rotate to get another",
                    );
                }
            }
            process::exit(INTERRUPTED);
        });
        Ok(Self { _alive: alive })
    }
}
