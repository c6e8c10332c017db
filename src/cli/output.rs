//! Standard output: text, tables and JSON.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::{Cell, Color, ContentArrangement, Table, presets};
use serde::Serialize;

pub use crate::cq::printable;

/// The reader of standard output has left, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct ClosedPipe;

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.is::<ClosedPipe>()
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    raw(&printable(&text.to_string()))
}

/// For text that a program reads back. Only on a terminal are control characters escaped.
pub fn verbatim(text: &str) -> anyhow::Result<()> {
    match io::stdout().is_terminal() {
        true => line(text),
        false => raw(text),
    }
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    raw(&serde_json::to_string_pretty(value)?)
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> anyhow::Result<()> {
    let cells =
        |row: Vec<String>| Vec::from_iter(row.iter().map(|text| Cell::new(printable(text))));
    table_of_cells(header, rows.into_iter().map(cells))
}

/// A cell that can't pass for several rows. Its colour shows on a terminal only.
pub fn cell(text: impl Display, colour: Option<Color>) -> Cell {
    let cell = Cell::new(one_line(&text.to_string()));
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    match colour.filter(|_| !no_colour) {
        Some(colour) => cell.fg(colour),
        None => cell,
    }
}

pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// On a terminal, cells wrap to fit its width.
pub fn table_of_cells(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<Cell>>,
) -> anyhow::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    raw(&table.trim_fmt())
}

/// A line as it is, which the caller has made safe.
pub fn raw(text: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => error.into(),
    })
}
