//! A report as a table, as data, and as a page.

mod data;
mod manifest;
mod page;
mod words;

pub use self::data::{csv, json};
pub use self::page::page;
pub use self::words::{Table, Text};
