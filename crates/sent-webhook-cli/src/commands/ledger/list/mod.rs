//! Reads a list of numbers as people type or export it.

pub(super) mod dates;
mod export;
mod lines;
mod rows;
mod statuses;

use std::{collections::BTreeMap, path::Path, str::FromStr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use jiff::Timestamp;
use sent_webhook::{
    internal::{Country, has_known_country, read_listed},
    ledger::{ConsentStatus, PhoneNumber},
};

use self::{
    export::Export,
    lines::Lines,
    rows::{Row, filled_cells, read_text, rows},
    statuses::{Heading, Statuses},
};
use crate::args;

const MAX_ROWS: usize = 2_000_000;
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
    /// How those dates are written, such as %d/%m/%Y, if they could be read in two ways
    #[arg(long, value_name = "FORMAT", requires = "date_column")]
    date_format: Option<String>,
    /// Only the rows with this value, as in Status=subscribed. Repeat it to allow more values
    #[arg(long = "where", value_name = "COLUMN=VALUE", requires = "file")]
    filters: Vec<Filter>,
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

#[derive(Clone)]
struct Filter {
    column: Column,
    /// In lower case.
    value: String,
}

impl FromStr for Filter {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (column, value) = text.split_once('=').context("write COLUMN=VALUE")?;
        Ok(Self {
            column: column.parse()?,
            value: value.trim().to_lowercase(),
        })
    }
}

pub(super) struct Entry {
    pub(super) number: PhoneNumber,
    pub(super) at: Option<Timestamp>,
    /// Only our own export says these.
    pub(super) origin: Option<Box<Origin>>,
}

pub(super) struct Origin {
    pub(super) namespace: String,
    pub(super) account_id: String,
}

/// A row of our own export.
pub(super) struct Saved {
    pub(super) number: Option<PhoneNumber>,
    pub(super) history: String,
}

#[derive(Default)]
pub(super) struct List {
    pub(super) entries: Vec<Entry>,
    pub(super) saved: Vec<Saved>,
    /// The lines of the titles and the header.
    pub(super) passed_over: Lines,
    /// Whether it is our own export, which may well be empty.
    is_export: bool,
    /// The lines that cannot be read, by cause.
    problems: BTreeMap<String, Lines>,
}

impl List {
    pub(super) fn len(&self) -> usize {
        self.entries.len() + self.saved.len()
    }
}

/// What the command was asked to do with the list.
#[derive(Clone, Copy)]
pub(super) struct Intent<'a> {
    pub(super) change: ConsentStatus,
    /// It stands in for an empty date.
    pub(super) at: Option<Timestamp>,
    pub(super) namespace: Option<&'a str>,
}

impl Layout {
    /// Gives every entry, or an error that names the lines that cannot be read.
    pub(super) fn read(&self, path: &Path, intent: Intent) -> Result<List> {
        let text = read_text(path)?;
        let parser = |delimiter| Parser {
            layout: self,
            intent,
            delimiter,
        };
        let worth = |parser: &Parser| {
            let sample = rows(&text, parser.delimiter).take(SAMPLE_ROWS);
            let entries = parser.parse(sample).map_or(0, |list| list.len());
            (entries, parser.width(&text))
        };
        // Of equals it takes the last, which is then the comma.
        let best = DELIMITERS
            .map(parser)
            .into_iter()
            .rev()
            .max_by_key(worth)
            .unwrap_or(parser(b','));
        let list = best.parse(rows(&text, best.delimiter))?;

        let path = path.display();
        let problem = |(cause, lines)| format!("{lines} of {path}: {cause}");
        let problems: Vec<_> = list.problems.iter().map(problem).collect();
        ensure!(
            problems.is_empty(),
            "nothing was recorded. {}",
            problems.join("; ")
        );
        ensure!(
            list.len() > 0 || self.filters.is_empty(),
            "no row fits --where"
        );
        ensure!(
            list.len() > 0 || list.is_export,
            "the file has no numbers. If they are not in its first column, give --column"
        );
        Ok(list)
    }
}

struct Parser<'a> {
    layout: &'a Layout,
    intent: Intent<'a>,
    delimiter: u8,
}

/// Where the values are, counted from 0.
struct Places {
    number: usize,
    date: Option<usize>,
    /// The values that `--where` allows in each column that it names.
    allowed: BTreeMap<usize, Vec<String>>,
    /// Whether a header shows that the first column is the only one with the contact's number.
    is_first_clear: bool,
    statuses: Statuses,
}

impl Parser<'_> {
    /// How many cells the first row has.
    fn width(&self, text: &[u8]) -> usize {
        match rows(text, self.delimiter).next() {
            Some(Ok(row)) => row.cells.len(),
            Some(Err(_too_long)) => usize::MAX,
            None => 0,
        }
    }

    fn parse(&self, rows: impl Iterator<Item = Result<Row>>) -> Result<List> {
        let mut rows = rows.peekable();
        let mut list = List::default();

        // Titles have one cell each. The first row of words that has more is the header.
        let mut header = StringRecord::new();
        let mut titles = 0;
        while let Some(Ok(row)) =
            rows.next_if(|row| row.as_ref().is_ok_and(|row| self.is_heading(row, &header)))
        {
            list.passed_over.add(row.line);
            header = row.cells;
            titles += 1;
            ensure!(
                titles < SAMPLE_ROWS,
                "the file's first {SAMPLE_ROWS} rows have no numbers"
            );
        }
        let mut places = self.places(&header)?;
        let is_opt_in = self.intent.change == ConsentStatus::OptedIn;
        let column = self.layout.column.as_ref().map(|_| places.number);
        let export =
            Export::of(&header).filter(|export| column.is_none_or(|index| index == export.phone));
        let is_titled_opt_outs = filled_cells(&header) == 1
            && header
                .iter()
                .any(|title| Heading::of(title).is_for_opt_outs());
        ensure!(
            !(is_opt_in && column.is_none() && (export.is_some() || is_titled_opt_outs)),
            "this is a list of opt-outs. To record all its numbers as opted in, name their column with --column"
        );
        let export = export.filter(|_| !is_opt_in);
        list.is_export = export.is_some();

        for (index, row) in rows.enumerate() {
            ensure!(
                index < MAX_ROWS,
                "nothing was recorded: a list has at most {MAX_ROWS} rows, so split it"
            );
            let Row { line, cells } = row?;
            let cell = |index| cells.get(index).unwrap_or_default().trim().to_lowercase();
            if !places
                .allowed
                .iter()
                .all(|(&index, values)| values.contains(&cell(index)))
            {
                continue;
            }
            let added = if let Some(export) = &export {
                export.add(&cells, self, &mut list)
            } else {
                self.entry(&cells, &mut places)
                    .map(|entry| list.entries.push(entry))
            };
            if let Err(cause) = added {
                list.problems
                    .entry(cause.to_string())
                    .or_default()
                    .add(line);
            }
        }
        Ok(list)
    }

    fn is_heading(&self, row: &Row, previous: &StringRecord) -> bool {
        let has_header = filled_cells(previous) > 1 && self.places(previous).is_ok();
        !has_header
            && row
                .cells
                .iter()
                .all(|cell| is_words(cell) && !self.ends_in_a_number(cell))
    }

    /// In some countries a number has no more digits than a date.
    fn ends_in_a_number(&self, cell: &str) -> bool {
        let end = cell.trim_start_matches(|c: char| !c.is_numeric());
        self.number(end).is_ok() && !dates::could_be_one(end)
    }

    fn places(&self, header: &StringRecord) -> Result<Places> {
        let find = |column: &Column, flag| {
            let missing = || anyhow!("no header row has the heading that {flag} names");
            column.index_in(header).ok_or_else(missing)
        };
        let mut number = 0;
        if let Some(column) = &self.layout.column {
            number = find(column, "--column")?;
        }
        let mut date = None;
        if let Some(column) = &self.layout.date_column {
            date = Some(find(column, "--date-column")?);
        }
        let mut allowed = BTreeMap::<_, Vec<_>>::new();
        for Filter { column, value } in &self.layout.filters {
            let values = allowed.entry(find(column, "--where")?).or_default();
            values.push(value.clone());
        }
        let header = Some(header).filter(|header| filled_cells(header) > 1);
        let chosen = allowed.keys().copied().collect();
        Ok(Places {
            number,
            date,
            allowed,
            is_first_clear: header
                .is_some_and(|header| !header.iter().skip(1).any(Heading::is_for_numbers)),
            statuses: Statuses::new(self.intent.change, header, number, date, chosen),
        })
    }

    fn entry(&self, cells: &StringRecord, places: &mut Places) -> Result<Entry> {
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
        let written = cells.get(places.number).unwrap_or_default();
        let country = self.layout.country.filter(|_| !written.contains('+'));
        places.statuses.check(cells, country)?;
        let at = match places
            .date
            .map(|index| cells.get(index).unwrap_or_default().trim())
        {
            None => self.intent.at,
            Some("") => Some(
                self.intent
                    .at
                    .context("it has no date: give one, or --at")?,
            ),
            Some(date) => Some(dates::read(date, self.layout.date_format.as_deref())?),
        };
        Ok(Entry {
            number,
            at,
            origin: None,
        })
    }

    /// Whether another cell could be the number that was meant, or one more of the list.
    fn has_rival(&self, cells: &StringRecord, places: &Places) -> bool {
        // With no plus sign, the first cell could be a customer's id.
        let is_clear = places.is_first_clear && cells.get(0).is_some_and(|cell| cell.contains('+'));
        if self.layout.column.is_some() || is_clear {
            return false;
        }
        let mut others = cells.iter().enumerate().skip(1);
        others.any(|(index, cell)| {
            places.date != Some(index) && self.number(cell).is_ok() && !dates::could_be_one(cell)
        })
    }

    fn number(&self, cell: &str) -> Result<PhoneNumber> {
        let cell = cell.trim();
        ensure!(!cell.is_empty(), "it has no number in the numbers' column");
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
        read_cell(cell, self.layout.country).map_err(|error| {
            if cell.contains('+') || self.layout.country.is_some() {
                error
            } else if cell.contains(char::is_alphabetic) {
                anyhow!("{error}, or choose another column with --column")
            } else {
                anyhow!("{error}, or give --country")
            }
        })
    }
}

/// Exports put an apostrophe before every number. So in a file, one only lets in an unknown country code.
fn read_cell(cell: &str, country: Option<Country>) -> Result<PhoneNumber> {
    let number = args::phone_in(cell, country)?;
    if cell.starts_with('\'') && has_known_country(&number) {
        return Ok(read_listed(cell, country)?);
    }
    Ok(number)
}

/// Whether it could be a title or a heading, and not a number with a mistake in it.
fn is_words(cell: &str) -> bool {
    let cell = cell.trim();
    let digits = cell.chars().filter(|c| c.is_numeric()).count();
    let starts_as_number = cell.starts_with(|c: char| c.is_numeric() || "+(='".contains(c));
    digits == 0 || (!starts_as_number && !cell.contains('+') && digits <= MAX_TITLE_DIGITS)
}
