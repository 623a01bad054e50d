//! A report as a table, as data, and as a page.

mod data;
mod figures;
mod manifest;
mod page;
mod tables;
mod words;

pub use self::data::{csv, json};
pub use self::page::page;
pub use self::tables::Table;
pub use self::words::Text;
