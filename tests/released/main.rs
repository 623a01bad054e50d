//! What the releases so far offer, and what they stored. No later change may break either.
//!
//! Each list in `surface/` has one line for each thing that the docs show, and today's product must
//! still give every line. For a release, `RECORD_RELEASE=1 cargo test --test released` adds the new
//! lines, of which those stay that the docs show.
#![allow(clippy::unwrap_used)]

mod commands;
mod running;
mod schemas;
mod stored;

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuscale_lab::kubernetes::control_plane::HpaTiming;
use serde_json::Value;

const GPUSCALE: &str = env!("CARGO_BIN_EXE_gpuscale");
const TIMING: HpaTiming =
    HpaTiming { period: Duration::from_secs(2), scale_down_window: Duration::from_secs(300) };

type Lines = BTreeSet<String>;

fn still_offers(list: &str, today: &Lines) -> Result<()> {
    let path = format!("tests/released/surface/{list}.txt");
    let mut released: Lines = fs::read_to_string(&path)?.lines().map(String::from).collect();
    let gone = Vec::from_iter(released.difference(today));
    ensure!(gone.is_empty(), "{path} has lines that are no longer offered: {gone:#?}");
    if std::env::var_os("RECORD_RELEASE").is_some() {
        released.extend(today.iter().cloned());
        fs::write(&path, released.iter().map(|line| format!("{line}\n")).collect::<String>())?;
    }
    ensure!(!released.is_empty(), "{path} is empty");
    Ok(())
}

fn gpuscale(line: &str) -> Output {
    let mut command = Command::new(GPUSCALE);
    command.args(line.split_whitespace()).env_clear().env("COLUMNS", "1000").output().unwrap()
}

/// The path and type of each value, such as `top.items[].gpus number`.
fn json_keys(path: &str, value: &Value) -> Lines {
    let kind = match value {
        Value::Object(members) => {
            return members
                .iter()
                .flat_map(|(key, it)| json_keys(&format!("{path}.{key}"), it))
                .collect();
        }
        Value::Array(items) => {
            return items.iter().flat_map(|item| json_keys(&format!("{path}[]"), item)).collect();
        }
        Value::Null => return Lines::new(),
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    Lines::from([format!("{path} {kind}")])
}
