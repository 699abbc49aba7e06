//! A small table with a name and then figures in each row, for text, Markdown and the page.

use std::io::{self, Write};

use super::inert;

/// A longer name pushes its own figures out of line, and no others.
const MAX_NAME_WIDTH: usize = 60;

#[derive(serde::Serialize)]
pub struct Table {
    pub heads: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(heads: &[&str]) -> Self {
        Self { heads: heads.iter().map(ToString::to_string).collect(), rows: Vec::new() }
    }

    /// A blank line follows it.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let all = || [&self.heads].into_iter().chain(&self.rows);
        let width_of = |column: usize| all().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for row in all() {
            write!(out, "{:<1$}", inert(&row[0]), width_of(0).min(MAX_NAME_WIDTH))?;
            for (column, cell) in row.iter().enumerate().skip(1) {
                write!(out, "  {cell:>0$}", width_of(column))?;
            }
            writeln!(out)?;
        }
        writeln!(out)
    }
}
