//! Reads a list of numbers as people type or export it.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    ops::RangeInclusive,
    path::Path,
    str::FromStr,
};

use anyhow::{Result, anyhow, bail, ensure};
use csv::StringRecord;
use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};
use sent_webhook::{
    internal::{Country, read_listed},
    ledger::PhoneNumber,
};

use crate::args;

const MAX_BYTES: usize = 256 * 1024 * 1024;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows choose the delimiter.
const SAMPLE_ROWS: usize = 100;
/// A title can have a date in it, but not as many digits as most numbers do.
const MAX_TITLE_DIGITS: usize = 8;

#[derive(clap::Args)]
pub(super) struct Layout {
    /// The numbers' column, by its heading or its place from 1 [default: the first]
    #[arg(long, value_name = "COLUMN", requires = "file")]
    column: Option<Column>,
    /// The column with each change's date or time. With no offset, it is in UTC
    #[arg(long, value_name = "COLUMN", requires = "file")]
    date_column: Option<Column>,
    /// The country of the numbers that have no country code, such as US or GB
    #[arg(long, value_name = "CODE")]
    pub(super) country: Option<Country>,
}

#[derive(Clone)]
enum Column {
    Index(usize),
    Heading(String),
}

impl FromStr for Column {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().parse::<usize>() {
            Ok(0) => bail!("columns are counted from 1"),
            Ok(place) => Ok(Self::Index(place - 1)),
            Err(_) => Ok(Self::Heading(args::word(text)?.to_lowercase())),
        }
    }
}

impl Column {
    fn index_in(&self, header: &StringRecord) -> Option<usize> {
        match self {
            Self::Index(index) => Some(*index),
            Self::Heading(name) => header
                .iter()
                .position(|cell| cell.trim().to_lowercase() == *name),
        }
    }
}

pub(super) struct Entry {
    pub(super) number: PhoneNumber,
    pub(super) at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct List {
    pub(super) entries: Vec<Entry>,
    /// The lines of the titles and the header.
    pub(super) passed_over: Lines,
    /// The lines that cannot be read, by cause.
    problems: BTreeMap<String, Lines>,
}

impl Layout {
    /// Gives every entry, or an error that names every line that cannot be read. `default_time`
    /// stands in for an empty date.
    pub(super) fn read(&self, path: &Path, default_time: Option<Timestamp>) -> Result<List> {
        let bytes = args::read_file(path, MAX_BYTES)?;
        // A byte order mark can choose UTF-16. What does not decode matters only if it is in a number.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let parser = |delimiter| Parser {
            layout: self,
            default_time,
            delimiter,
        };
        let worth = |parser: &Parser| match parser.parse(&text, SAMPLE_ROWS) {
            Ok(sample) => (true, sample.entries.len()),
            Err(_) => (false, 0),
        };
        // Of equals it takes the last, which is then the comma.
        let best = DELIMITERS.map(parser).into_iter().rev().max_by_key(worth);
        let list = best.unwrap_or(parser(b',')).parse(&text, usize::MAX)?;

        let path = path.display();
        let problem = |(cause, lines)| format!("{lines} of {path}: {cause}");
        let problems: Vec<_> = list.problems.iter().map(problem).collect();
        ensure!(
            problems.is_empty(),
            "nothing was recorded. {}",
            problems.join("; ")
        );
        ensure!(
            !list.entries.is_empty(),
            "the file has no numbers. If they are not in its first column, give --column"
        );
        Ok(list)
    }
}

struct Parser<'a> {
    layout: &'a Layout,
    default_time: Option<Timestamp>,
    delimiter: u8,
}

struct Row {
    line: u64,
    cells: StringRecord,
}

/// Where the values are, counted from 0.
struct Places {
    number: usize,
    date: Option<usize>,
    has_header: bool,
}

impl Parser<'_> {
    fn parse(&self, text: &str, max_rows: usize) -> Result<List> {
        let mut rows = self.rows(text).take(max_rows).peekable();
        let mut list = List::default();

        // Titles have one cell each. The first row of words that has more is the header.
        let mut header = StringRecord::new();
        while let Some(row) = rows.next_if(|row| self.is_heading(row, &header)) {
            list.passed_over.add(row.line);
            header = row.cells;
        }
        let places = self.places(&header)?;

        for row in rows {
            match self.entry(&row.cells, &places) {
                Ok(entry) => list.entries.push(entry),
                Err(cause) => list
                    .problems
                    .entry(cause.to_string())
                    .or_default()
                    .add(row.line),
            }
        }
        Ok(list)
    }

    /// The rows that are not empty.
    fn rows<'t>(&self, text: &'t str) -> impl Iterator<Item = Row> + use<'t> {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .delimiter(self.delimiter)
            .has_headers(false)
            .flexible(true);
        // With rows of any length, and from a string, it has no way to fail.
        let records = builder
            .from_reader(text.as_bytes())
            .into_records()
            .flatten();
        let rows = records.filter_map(|cells| {
            // Its position is from before the blank lines that the reader passed over.
            let position = cells.position()?;
            let rest = text.as_bytes().get(position.byte() as usize..)?;
            let blank_lines = rest.iter().take_while(|&&byte| byte == b'\n').count();
            let line = position.line() + blank_lines as u64;
            Some(Row { line, cells })
        });
        rows.filter(|row| filled_cells(&row.cells) > 0)
    }

    fn is_heading(&self, row: &Row, previous: &StringRecord) -> bool {
        let has_header = filled_cells(previous) > 1 && self.places(previous).is_ok();
        !has_header && row.cells.iter().all(is_words)
    }

    fn places(&self, header: &StringRecord) -> Result<Places> {
        let find = |column: &Column, flag| {
            let missing = || anyhow!("no header row has the heading that {flag} names");
            column.index_in(header).ok_or_else(missing)
        };
        let Layout {
            column,
            date_column,
            ..
        } = self.layout;
        let number = column.as_ref().map(|column| find(column, "--column"));
        let date = date_column
            .as_ref()
            .map(|column| find(column, "--date-column"));
        Ok(Places {
            number: number.transpose()?.unwrap_or(0),
            date: date.transpose()?,
            has_header: filled_cells(header) > 1,
        })
    }

    fn entry(&self, cells: &StringRecord, places: &Places) -> Result<Entry> {
        let number = self.number(cells.get(places.number).unwrap_or_default())?;
        ensure!(
            !self.has_rival(cells, places),
            "it has a second number: give each its own line, or choose one with --column"
        );
        for line in cells.iter().flat_map(|cell| cell.lines().skip(1)) {
            let cell = line.split(char::from(self.delimiter)).nth(places.number);
            ensure!(
                cell.is_none_or(|cell| self.number(cell).is_err()),
                "a quotation mark there is not closed, and takes in the numbers below it"
            );
        }
        let at = match places
            .date
            .map(|index| cells.get(index).unwrap_or_default().trim())
        {
            None => self.default_time,
            Some("") => Some(
                self.default_time
                    .ok_or(anyhow!("it has no date: give one, or --at"))?,
            ),
            Some(date) => Some(time(date)?),
        };
        Ok(Entry { number, at })
    }

    /// Whether another cell could be the number that was meant, or one more of the list.
    fn has_rival(&self, cells: &StringRecord, places: &Places) -> bool {
        // With no plus sign, the first cell could be a customer's id.
        let is_clear = places.has_header && cells.get(0).is_some_and(|cell| cell.contains('+'));
        if self.layout.column.is_some() || is_clear {
            return false;
        }
        let mut others = cells.iter().skip(1);
        others.any(|cell| self.number(cell).is_ok() && time(cell.trim()).is_err())
    }

    fn number(&self, cell: &str) -> Result<PhoneNumber> {
        let cell = cell.trim();
        ensure!(!cell.is_empty(), "it has no number in the numbers' column");
        // `ledger opt-outs --csv` writes them so, and any number that it writes has to be read back.
        if let Some(exact) = cell.strip_prefix('\'')
            && let Ok(number) = exact.parse::<PhoneNumber>()
            && number.as_str() == exact
        {
            return Ok(number);
        }
        ensure!(!cell.contains(['\t', '\n']), "something follows the number");
        // Spreadsheets keep a number as text with the formula ="+15555550142".
        let cell = cell.strip_prefix('=').unwrap_or(cell);
        // A program that took the column for floating-point numbers has written 15555550142.0.
        let is_digits = |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit());
        let cell = cell.strip_suffix(".0").filter(is_digits).unwrap_or(cell);
        ensure!(
            !cell.to_ascii_uppercase().contains("E+"),
            "a spreadsheet has rounded the number: export that column as text"
        );
        read_listed(cell, self.layout.country).map_err(|error| {
            if cell.contains('+') || self.layout.country.is_some() {
                anyhow!(error)
            } else if cell.contains(char::is_alphabetic) {
                anyhow!("{error}, or choose another column with --column")
            } else {
                anyhow!("{error}, or give --country")
            }
        })
    }
}

fn filled_cells(cells: &StringRecord) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Whether it could be a title or a heading, and not a number with a mistake in it.
fn is_words(cell: &str) -> bool {
    let cell = cell.trim();
    let digits = cell.chars().filter(|c| c.is_numeric()).count();
    let starts_as_number = cell.starts_with(|c: char| c.is_numeric() || "+(='".contains(c));
    digits == 0 || (!starts_as_number && !cell.contains('+') && digits <= MAX_TITLE_DIGITS)
}

fn time(text: &str) -> Result<Timestamp> {
    let text = text.trim_start_matches('\'');
    let in_utc = |time: DateTime| TimeZone::UTC.to_timestamp(time);
    let time = text
        .parse::<Timestamp>()
        .or_else(|_| in_utc(text.trim_end_matches("UTC").trim_end().parse()?))
        .or_else(|_| in_utc(Date::strptime("%Y/%m/%d", text)?.into()))
        .map_err(|_| anyhow!("write its date year first, as in 2026-05-04 or 2026-05-04T08:30Z"))?;
    // Today's date can be tomorrow's where the list was made.
    let now = Timestamp::now();
    ensure!(
        time <= now + SignedDuration::from_hours(24),
        "its date is in the future"
    );
    Ok(time.min(now))
}

/// Rising line numbers, shown as `lines 2-5, 9`.
#[derive(Default)]
pub(super) struct Lines(Vec<RangeInclusive<u64>>);

impl Lines {
    fn add(&mut self, line: u64) {
        match self.0.last_mut() {
            Some(last) if *last.end() + 1 == line => *last = *last.start()..=line,
            _ => self.0.push(line..=line),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_one = matches!(&self.0[..], [only] if only.start() == only.end());
        f.write_str(if is_one { "line" } else { "lines" })?;
        for (index, range) in self.0.iter().enumerate() {
            if index > 0 {
                f.write_char(',')?;
            }
            write!(f, " {}", range.start())?;
            if range.end() > range.start() {
                write!(f, "-{}", range.end())?;
            }
        }
        Ok(())
    }
}
