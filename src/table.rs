//! Columns as kubectl prints them, and the flag that asks for JSON instead.

use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub output: Output,
}

pub fn write(
    out: &mut impl Write,
    header: &[&str],
    rows: &[impl AsRef<[String]>],
) -> io::Result<()> {
    let header: Vec<String> = header.iter().map(|title| (*title).to_owned()).collect();
    let all = || [header.as_slice()].into_iter().chain(rows.iter().map(AsRef::as_ref));
    let width = |at: usize| {
        all().filter_map(|row| row.get(at)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    for row in all() {
        let line: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}
