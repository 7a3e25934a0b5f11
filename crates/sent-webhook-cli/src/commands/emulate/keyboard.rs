//! Takes each line of standard input as a contact writing.

use std::{
    io::{self, BufRead, Read},
    sync::Weak,
};

use anyhow::{Context, Result, ensure};
use sent_webhook::ledger::PhoneNumber;
use sent_webhook_emulator::Emulator;

use crate::output;

/// Who writes until a message has been sent, or a number has been typed.
const FIRST_CONTACT: &str = "+15555550142";
/// Well over the longest text, which the emulator refuses.
const MAX_LINE_BYTES: u64 = 64 * 1024;

/// Ends with standard input.
pub(super) fn listen(emulator: &Weak<Emulator>) {
    while let Ok(Some(line)) = read_line() {
        let Some(emulator) = emulator.upgrade() else {
            return;
        };
        if let Err(error) = write(&emulator, line.trim_start_matches('\u{feff}').trim()) {
            output::error(format_args!("{error:#}"));
        }
    }
}

fn read_line() -> io::Result<Option<String>> {
    wait_for_a_typed_line();
    let mut input = io::stdin().lock();
    let mut line = Vec::new();
    let length = (&mut input)
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut line)?;
    if length as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok((length > 0).then(|| String::from_utf8_lossy(&line).into_owned()))
}

/// A process that reads its terminal from the background is stopped, as `emulate &` would be. It
/// can be put there at any time, so it reads a terminal only once a line is waiting.
fn wait_for_a_typed_line() {
    #[cfg(unix)]
    while let Ok(foreground) = rustix::termios::tcgetpgrp(io::stdin()) {
        let is_in_foreground = foreground == rustix::process::getpgrp();
        if is_in_foreground && rustix::io::ioctl_fionread(io::stdin()) != Ok(0) {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

fn write(emulator: &Emulator, line: &str) -> Result<()> {
    if line.is_empty() {
        return Ok(());
    }
    let (from, text) = split(line)?;
    let from = from.or_else(|| emulator.last_contact());
    emulator.reply(
        from.as_ref().map_or(FIRST_CONTACT, PhoneNumber::as_str),
        text,
    )?;
    Ok(())
}

/// Takes off the number that a line starts with. One with spaces in it has to end with a colon.
fn split(line: &str) -> Result<(Option<PhoneNumber>, &str)> {
    if !line.starts_with('+') {
        return Ok((None, line));
    }
    let read = |(number, text): (&str, _)| Some((number.parse().ok()?, text));
    let at_space = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let (number, text) = read(at_space)
        .or_else(|| read(line.split_once(':')?))
        .context(
            "a line that starts with + names who writes, as in `+15555550142 STOP` or \
             `+1 555 555 0142: STOP`",
        )?;
    let text: &str = text.trim_start_matches(':').trim();
    ensure!(!text.is_empty(), "type the text after the number");
    Ok((Some(number), text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_told_from_the_text() {
        for (line, expected) in [
            ("at 3: ok?", "- at 3: ok?"),
            ("+15555550142 STOP", "+15555550142 STOP"),
            ("+15555550142 3: ok?", "+15555550142 3: ok?"),
            ("+15555550142:STOP", "+15555550142 STOP"),
            ("+15555550142: STOP", "+15555550142 STOP"),
            ("+1 (555) 555-0142: at 3:30", "+15555550142 at 3:30"),
        ] {
            let (number, text) = split(line).unwrap();
            assert_eq!(format!("{} {text}", output::or_dash(number)), expected);
        }
        for line in ["+1 555 555 0142 STOP", "+15555550142", "+"] {
            assert!(split(line).is_err(), "{line}");
        }
    }
}
