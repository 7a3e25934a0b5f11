//! Turns a file into rows of cells, within limits that keep its memory small.

use std::{
    cell::Cell,
    fs::{self, File},
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use anyhow::{Context, Result, anyhow, ensure};
use csv::StringRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: u64 = 256 * 1024 * 1024;
const MAX_ROW_BYTES: usize = 1024 * 1024;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 16_384;

pub(super) struct Row {
    pub(super) line: u64,
    pub(super) cells: StringRecord,
}

/// The text in UTF-8, with each line ending in `\n` or `\r\n`. `-` is standard input.
pub(super) fn read_text(path: &Path) -> Result<Vec<u8>> {
    let too_large = || format!("{} is over {} MiB", path.display(), MAX_BYTES >> 20);
    ensure!(
        !fs::metadata(path).is_ok_and(|file| file.len() > MAX_BYTES),
        too_large()
    );
    let mut text = Vec::new();
    let mut read = |source: &mut dyn Read| {
        // A byte order mark can choose UTF-16. What does not decode matters only if it is in a number.
        let mut builder = DecodeReaderBytesBuilder::new();
        let decoded = builder
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build(source);
        decoded.take(MAX_BYTES + 1).read_to_end(&mut text)
    };
    let size = if path == "-" {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let size = size.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_BYTES, too_large());
    if text.contains(&b'\r') {
        for index in 0..text.len() {
            if text[index] == b'\r' && text.get(index + 1) != Some(&b'\n') {
                text[index] = b'\n';
            }
        }
    }
    Ok(text)
}

/// Ends a row that the CSV reader would otherwise hold whole, however long it is.
struct RowLimit<'a> {
    rest: &'a [u8],
    bytes_in_row: Rc<Cell<usize>>,
}

impl Read for RowLimit<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes_in_row.get() > MAX_ROW_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let size = self.rest.read(buffer)?;
        self.bytes_in_row.update(|bytes| bytes + size);
        Ok(size)
    }
}

/// The rows that are not empty.
pub(super) fn rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = Result<Row>> {
    let bytes_in_row = Rc::default();
    let source = RowLimit {
        rest: text,
        bytes_in_row: Rc::clone(&bytes_in_row),
    };
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(source);
    let all = std::iter::from_fn(move || {
        bytes_in_row.set(0);
        // The reader's position is from before the line ends that it will pass over.
        let rest = text.get(reader.position().byte() as usize..)?;
        let line_ends = rest.iter().take_while(|byte| b"\r\n".contains(byte));
        let line =
            reader.position().line() + line_ends.filter(|&&byte| byte == b'\n').count() as u64;
        let mut cells = StringRecord::new();
        match reader.read_record(&mut cells) {
            Ok(false) => None,
            Ok(true) if cells.len() <= MAX_COLUMNS => Some(Ok(Row { line, cells })),
            _ => Some(Err(anyhow!(
                "nothing was recorded: line {line} is too long. A row has at most 1 MiB and {MAX_COLUMNS} columns, \
                 so look for missing line breaks, or a quotation mark that is not closed"
            ))),
        }
    });
    all.filter(|row| !row.as_ref().is_ok_and(|row| filled_cells(&row.cells) == 0))
}

pub(super) fn filled_cells(cells: &StringRecord) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}
