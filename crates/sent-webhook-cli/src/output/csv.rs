//! CSV in which text stays text when a spreadsheet opens it.

use anyhow::Result;

use super::{clean, stdout};

/// Prints one row. No cell has a line break in it, since those are escaped as in all output.
pub(crate) fn csv_row<const N: usize>(cells: [&str; N]) -> Result<()> {
    // Quoted, so that a spreadsheet which splits at semicolons starts no cell inside one of these.
    let mut builder = csv::WriterBuilder::new();
    builder
        .quote_style(csv::QuoteStyle::Always)
        .buffer_capacity(256);
    let mut writer = builder.from_writer(Vec::new());
    writer.write_record(cells.map(as_text))?;
    stdout(String::from_utf8(writer.into_inner()?)?.trim_end());
    Ok(())
}

/// An apostrophe goes before whatever could be taken for a formula, a number or a date.
fn as_text(cell: &str) -> String {
    let cell = clean(cell);
    if cell.is_empty() || cell.starts_with(char::is_alphabetic) {
        cell
    } else {
        format!("'{cell}")
    }
}
