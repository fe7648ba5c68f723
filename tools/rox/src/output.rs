// SPDX-License-Identifier: GPL-2.0

//! Reports as tables, JSON or CSV.
//!
//! Scripts depend on the keys, so none may be renamed or removed.

mod value;

pub use value::{Record, Value};

use crate::{name, parse};
use anyhow::{Context, Result};
use comfy_table::{presets, CellAlignment};
use std::io::{self, Write};

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Output {
    /// How to print. JSON and CSV are exact and stable; a table is for people
    #[arg(short = 'o', long, value_parser = parse::word::<Format>())]
    format: Option<Format>,

    /// The same as --format json
    #[arg(short, long, conflicts_with = "format")]
    json: bool,
}

impl Output {
    pub fn chosen(&self) -> Option<Format> {
        self.json.then_some(Format::Json).or(self.format)
    }

    pub fn printer(&self) -> Printer {
        Printer {
            format: self.chosen().unwrap_or_default(),
            hidden: Vec::new(),
            has_printed: false,
        }
    }
}

pub struct Column<T> {
    pub key: &'static str,
    /// Empty if tables leave the column out.
    pub heading: &'static str,
    pub value: fn(&T) -> Value,
}

pub const fn column<T>(
    key: &'static str,
    heading: &'static str,
    value: fn(&T) -> Value,
) -> Column<T> {
    Column {
        key,
        heading,
        value,
    }
}

pub fn record<T>(columns: &[Column<T>], row: &T) -> Record {
    columns.iter().map(|it| (it.key, (it.value)(row))).collect()
}

pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    (out.write_all(bytes.as_ref()).and_then(|()| out.flush())).context("cannot write the output")
}

/// Lines up rows of text.
pub fn align(
    rows: impl IntoIterator<Item = Vec<String>>,
    is_right: impl Fn(usize) -> bool,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if is_right(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt() + "\n"
}

pub fn table<T>(columns: &[Column<T>], hidden: &[&str], rows: &[T]) -> String {
    let shown = |it: &&Column<T>| !it.heading.is_empty() && !hidden.contains(&it.key);
    let columns: Vec<_> = columns.iter().filter(shown).collect();
    let headings = columns.iter().map(|it| it.heading.to_owned()).collect();
    let cells = |row| {
        columns
            .iter()
            .map(|it| (it.value)(row).to_string())
            .collect()
    };
    align(
        [headings].into_iter().chain(rows.iter().map(cells)),
        |index| {
            rows.iter()
                .any(|row| (columns[index].value)(row).is_numeric())
        },
    )
}

/// Turns one row on its side, into a heading and a value for each column.
pub fn fields<T>(columns: &[Column<T>], row: &T, indent: &str) -> Vec<Vec<String>> {
    let line = |it: &Column<T>| {
        vec![
            format!("{indent}{}", it.heading),
            (it.value)(row).to_string(),
        ]
    };
    (columns.iter().filter(|it| !it.heading.is_empty()).map(line)).collect()
}

/// Returns an object on one line.
pub fn json(fields: Record) -> Result<String> {
    let mut line = String::new();
    // JSON allows some characters that a terminal acts on. They can only be in strings.
    for character in serde_json::to_string(&Value::Record(fields))?.chars() {
        if name::is_hidden(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line + "\n")
}

pub fn csv<'a>(
    header: Option<impl Iterator<Item = &'a str>>,
    records: impl Iterator<Item = Record>,
) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if let Some(keys) = header {
        writer.write_record(keys)?;
    }
    for record in records {
        writer.write_record(record.iter().map(|(_, value)| value.to_csv()))?;
    }
    Ok(writer.into_inner()?)
}

/// Prints one report, or a series of them with the same columns.
pub struct Printer {
    pub format: Format,
    /// The keys of further columns that tables leave out.
    pub hidden: Vec<&'static str>,
    has_printed: bool,
}

impl Printer {
    /// Prints `rows`, which JSON has under `key`.
    pub fn print<T>(&mut self, key: &'static str, columns: &[Column<T>], rows: &[T]) -> Result<()> {
        let is_first = !std::mem::replace(&mut self.has_printed, true);
        let records = rows.iter().map(|row| record(columns, row));
        match self.format {
            Format::Table if is_first => print(table(columns, &self.hidden, rows)),
            Format::Table => print(format!("\n{}", table(columns, &self.hidden, rows))),
            Format::Json => print(json(vec![(key, Value::Records(records.collect()))])?),
            Format::Csv => {
                let keys = columns.iter().map(|it| it.key);
                print(csv(is_first.then_some(keys), records)?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_a_name_exact_and_harmless() {
        let name = "\"\\\x1b\u{7f}\u{9b}\u{202e}é";
        let line = json(vec![("name", Value::Name(name.as_bytes().into()))]).unwrap();
        assert_eq!(
            line,
            "{\"name\":\"\\\"\\\\\\u001b\\u007f\\u009b\\u202eé\"}\n"
        );
        let parsed: serde_json::Value = serde_json::from_str(&line).unwrap();
        assert_eq!(parsed["name"], name);
    }
}
