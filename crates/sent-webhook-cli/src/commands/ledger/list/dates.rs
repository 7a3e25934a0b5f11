//! Reads a date as spreadsheets save it. With no offset, it is in UTC.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    fmt::{rfc2822, strtime},
    tz::{Offset, TimeZone},
};

/// An earlier year is a placeholder, or has lost its century.
const FIRST_YEAR: i16 = 1990;

/// Each `/` stands for any separator.
const DATES: [&str; 7] = [
    "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y",
];
const TIMES: [&str; 7] = [
    "",
    " %H:%M",
    " %H:%M:%S%.f",
    " %H:%M:%S%.f %z",
    " %H:%M:%S%.f %:z",
    " %I:%M %p",
    " %I:%M:%S %p",
];

fn in_format(format: &str, text: &str) -> Option<Timestamp> {
    let parsed = strtime::parse(format, text).ok()?;
    if let Ok(time) = parsed.to_timestamp() {
        return Some(time);
    }
    Offset::UTC.to_timestamp(parsed.to_datetime().ok()?).ok()
}

/// Every time that the text could mean.
fn readings(text: &str) -> BTreeSet<Timestamp> {
    // The name of a zone would otherwise be dropped. It counts only with its offset.
    if text.ends_with(']') {
        return text.parse().into_iter().collect();
    }
    let local = text.trim_end_matches("UTC").trim_end();
    let standard = text
        .parse()
        .or_else(|_| Offset::UTC.to_timestamp(local.parse::<DateTime>()?));
    if let Ok(time) = standard.or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(text)) {
        return [time].into();
    }
    let is_separator = |c: char| " /-.,".contains(c);
    let mut parts = local.split(is_separator).filter(|part| !part.is_empty());
    let date = parts.by_ref().take(3).collect::<Vec<_>>().join("/");
    // What follows the date is taken whole, so that an offset is never read as part of the time.
    let time = parts
        .next()
        .and_then(|part| local.get(local.rfind(part)?..));
    let plain = time.map_or(date.clone(), |time| format!("{date} {time}"));
    let formats = DATES
        .iter()
        .flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
    formats
        .filter_map(|format| in_format(&format, &plain))
        .collect()
}

pub(crate) fn is_believable(time: Timestamp) -> bool {
    TimeZone::UTC.to_datetime(time).year() >= FIRST_YEAR
}

pub(super) fn could_be_one(text: &str) -> bool {
    readings(text.trim()).into_iter().any(is_believable)
}

pub(super) fn read(text: &str, format: Option<&str>) -> Result<Timestamp> {
    let text = text.trim().trim_start_matches('\'');
    let mut all = match format {
        Some(format) => in_format(format, text).into_iter().collect(),
        None => readings(text),
    };
    let has_reading = !all.is_empty();
    all.retain(|&time| is_believable(time));
    let time = match (all.first(), all.len()) {
        (Some(&time), 1) => time,
        (Some(_), _) => bail!(
            "its date is ambiguous, with the day or the month first: give --date-format, such as %d/%m/%Y or %m/%d/%Y"
        ),
        _ if has_reading => bail!(
            "its year is ambiguous, or before {FIRST_YEAR}: for two digits, give --date-format, such as %d/%m/%y"
        ),
        _ if format.is_some() => bail!("its date does not fit --date-format"),
        _ => bail!(
            "its date cannot be read: write it as 2026-05-04, or give --date-format, such as %d.%m.%Y"
        ),
    };
    // Today's date can be tomorrow's where the list was made.
    let now = Timestamp::now();
    ensure!(
        time <= now + SignedDuration::from_hours(24),
        "its date is in the future"
    );
    Ok(time.min(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clear_date_is_read() {
        for (text, expected) in [
            ("2026-03-04", "2026-03-04T00:00Z"),
            ("2026-03-04 17:22:00+02:00", "2026-03-04T15:22Z"),
            ("2026-03-04 15:22:00 UTC", "2026-03-04T15:22Z"),
            ("2026-03-04 10:22:00 -0500", "2026-03-04T15:22Z"),
            ("2026/03/04 17:22:00 +02:00", "2026-03-04T15:22Z"),
            ("2026-03-04 15:22:00 +0000 UTC", "2026-03-04T15:22Z"),
            ("2026/03/04 15:22", "2026-03-04T15:22Z"),
            ("2026/3/4 3:22 PM", "2026-03-04T15:22Z"),
            ("4 March 2026", "2026-03-04T00:00Z"),
            ("04-Mar-2026 15:22:00", "2026-03-04T15:22Z"),
            ("March 4, 2026, 3:22 pm", "2026-03-04T15:22Z"),
            ("Wed, 4 Mar 2026 15:22:00 GMT", "2026-03-04T15:22Z"),
            ("23/11/2026", "2026-11-23T00:00Z"),
            ("23.11.2026 20:20", "2026-11-23T20:20Z"),
            ("11/23/2026", "2026-11-23T00:00Z"),
            ("4/4/2026", "2026-04-04T00:00Z"),
        ] {
            assert_eq!(read(text, None).ok(), expected.parse().ok(), "{text}");
        }
        assert_eq!(
            read("3/4/26", Some("%d/%m/%y")).ok(),
            "2026-04-03T00:00Z".parse().ok()
        );
    }

    #[test]
    fn any_other_names_the_flag() {
        for text in [
            "3/4/26",
            "23/11/26",
            "4-Mar-26",
            "3/4/2026",
            "03.04.2026",
            "0001-01-01",
            "46085",
            "2026-03-04T15:22:00[America/New_York]",
            "23/11/2026 10:00 EST",
        ] {
            assert!(
                read(text, None)
                    .unwrap_err()
                    .to_string()
                    .contains("--date-format"),
                "{text}"
            );
        }
        assert!(read("3/4/26", Some("%d/%m/%Y")).is_err());
    }
}
