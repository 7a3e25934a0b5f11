//! Values that several commands take.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{Span, SpanRelativeTo, Timestamp, civil::Date, tz::TimeZone};
use sent_webhook::{
    WebhookVersion,
    internal::{Country, read_listed},
    ledger::PhoneNumber,
};
use url::Url;

use crate::net;

const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;

pub(crate) fn version(text: &str) -> Result<WebhookVersion> {
    match text.trim().trim_start_matches(['v', 'V']) {
        "1" => Ok(WebhookVersion::V1),
        "2" => Ok(WebhookVersion::V2),
        _ => bail!("the webhook versions are 1 and 2"),
    }
}

pub(crate) fn version_number(version: WebhookVersion) -> u8 {
    if version == WebhookVersion::V1 { 1 } else { 2 }
}

/// Without the whitespace that comes with a copied value.
pub(crate) fn word(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(text.trim().to_owned())
}

pub(crate) fn url(text: &str) -> Result<Url> {
    let text = text.trim();
    let scheme = text
        .split_once("://")
        .map(|(scheme, _)| scheme.to_lowercase());
    ensure!(
        matches!(scheme.as_deref(), Some("http" | "https")),
        "a URL starts with http:// or https://"
    );
    let url = Url::parse(text)?;
    ensure!(
        url.password().is_none(),
        "other users can read arguments, so leave the password out"
    );
    Ok(url)
}

/// For what would travel with phone numbers, texts or a key in it.
pub(crate) fn require_tls(url: &Url) -> Result<()> {
    ensure!(
        url.scheme() == "https" || net::is_loopback(url),
        "over http://, anyone on the way can read phone numbers and messages: use https://"
    );
    Ok(())
}

/// The same for a receiver that we deliver to, which may be on a private network.
pub(crate) fn require_tls_if_public(url: &Url) -> Result<()> {
    if net::is_private(url) {
        return Ok(());
    }
    require_tls(url)
}

pub(crate) fn phone(text: &str) -> Result<PhoneNumber> {
    phone_in(text, None)
}

/// A number that could exist. After an apostrophe, one is taken as it is written, as our own CSV has it.
pub(crate) fn phone_in(text: &str, country: Option<Country>) -> Result<PhoneNumber> {
    if let Some(exact) = text.trim().strip_prefix('\'')
        && let Ok(number) = exact.parse::<PhoneNumber>()
        && number.as_str() == exact
    {
        return Ok(number);
    }
    Ok(read_listed(text, country)?)
}

pub(crate) fn duration(text: &str) -> Result<Duration> {
    let parse = || {
        let span: Span = text.trim().parse()?;
        Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours())?)
    };
    parse().map_err(|_| anyhow!("give a length of time with its unit, such as 30s, 15m, 2h or 7d"))
}

pub(crate) fn since(text: &str) -> Result<Timestamp> {
    let since = time(text.trim())?;
    ensure!(since <= Timestamp::now(), "that is in the future");
    Ok(since)
}

fn time(text: &str) -> Result<Timestamp> {
    if let Ok(ago) = duration(text.trim_end_matches("ago")) {
        return Ok(Timestamp::now().saturating_sub(ago)?);
    }
    if let Ok(date) = Date::strptime("%Y-%m-%d", text)
        && date.year() >= 1000
    {
        return Ok(TimeZone::UTC.to_timestamp(date.into())?);
    }
    text.parse().map_err(|_| {
        anyhow!("give a time ago (2h), a date in UTC (2026-05-04), or a time with its offset (2026-05-04T08:30Z)")
    })
}

/// A body's exact bytes. `-` is standard input.
pub(crate) fn read_body(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| {
        source
            .take(MAX_BODY_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
    };
    let read = if path == "-" {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= MAX_BODY_BYTES,
        "{} is over {} MiB",
        path.display(),
        MAX_BODY_BYTES >> 20
    );
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_taken_as_people_type_them() {
        for text in ["2d", "48h", " 2 days ", "1d 24h", "P2D"] {
            assert_eq!(duration(text).unwrap().as_secs(), 172_800);
        }
        for text in ["7", "-1h", "1 month", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
        for text in [
            "2026-05-04",
            "2026-05-04T00:00Z",
            "2026-05-04 02:00:00+02:00",
        ] {
            assert_eq!(since(text).unwrap().as_second(), 1_777_852_800);
        }
        assert!(since("2h ago").unwrap() < Timestamp::now() - Duration::from_secs(7199));
        // With no offset, it could be local time or UTC.
        assert!(since("2026-05-04T08:30").is_err());
        assert!(since("9000-01-01").is_err());
        assert!(since("26-03-04").is_err());
    }
}
