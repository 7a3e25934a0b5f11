use std::fmt::Display;

use comfy_table::{Attribute, Color, ContentArrangement, Table, presets};

use super::{Tone, clean, stdout};

pub(crate) struct Cell(comfy_table::Cell);

impl Cell {
    pub(crate) fn toned(tone: Tone, text: impl Display) -> Self {
        let cell = comfy_table::Cell::new(clean(text));
        Self(match tone {
            Tone::Good => cell.fg(Color::Green),
            Tone::Warning => cell.fg(Color::Yellow),
            Tone::Bad => cell.fg(Color::Red),
            Tone::Plain => cell,
        })
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::toned(Tone::Plain, text)
    }
}

fn heading(text: &str) -> comfy_table::Cell {
    comfy_table::Cell::new(text).add_attribute(Attribute::Bold)
}

pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) {
    let mut table = Table::new();
    table.set_header(headings.map(heading));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| cell.0)));
    print(table);
}

/// Names and their values, one a line.
pub(crate) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Cell)>) {
    let mut table = Table::new();
    table.add_rows(
        fields
            .into_iter()
            .map(|(name, cell)| [heading(name), cell.0]),
    );
    print(table);
}

fn print(mut table: Table) {
    table.load_style(presets::NOTHING);
    // Some terminals report no width at all, and in a narrow one, wrapped cells are unreadable.
    if table.width().is_some_and(|width| width >= 100) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    // The first holds the id, which has to be copied whole.
    if let Some(first) = table.column_mut(0) {
        first.set_constraint(comfy_table::ColumnConstraint::ContentWidth);
    }
    stdout(table.trim_fmt());
}
