//! JSON and CSV.

use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::manifest::autoscaler;
use crate::report::Report;

/// Each with where it is in an item's JSON.
const COLUMNS: [(&str, &str); 19] = [
    ("namespace", "/namespace"),
    ("kind", "/kind"),
    ("name", "/name"),
    ("gpuHours", "/gpuHours"),
    ("idleGpuHours", "/idleGpuHours"),
    ("unreadGpuHours", "/unreadGpuHours"),
    ("utilizationPercent", "/utilizationPercent"),
    ("cost", "/cost"),
    ("idleCost", "/idleCost"),
    ("mostReplicas", "/mostReplicas"),
    ("simulatedBasis", "/simulated/basis"),
    ("simulatedSavedGpuHours", "/simulated/scaled/savedGpuHours"),
    ("simulatedSavedGpuHoursWithSleep", "/simulated/withSleep/savedGpuHours"),
    ("simulatedLatePercent", "/simulated/scaled/latePercent"),
    ("simulatedLatePercentWithSleep", "/simulated/withSleep/latePercent"),
    ("assumptions", "/simulated/assumptions"),
    ("note", "/note"),
    ("simulatedSavedCost", "/simulated/scaled/savedCost"),
    ("simulatedSavedCostWithSleep", "/simulated/withSleep/savedCost"),
];

pub fn json(report: &Report) -> Value {
    let time = |millis: i64| Timestamp::from_millisecond(millis).unwrap_or_default().to_string();
    let mut all = json!({
        "from": time(report.seen.start),
        "to": time(report.seen.end),
        "items": report.items,
        "total": report.total,
        "warnings": report.warnings,
    });
    round(&mut all);
    if let (Some(_), [item]) = (&report.request.name, report.items.as_slice()) {
        all["items"][0]["autoscaler"] = autoscaler(item, &report.request.assumptions).into();
    }
    all
}

fn round(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            // Adding 0 turns -0 into 0.
            *value = number.as_f64().map(|it| (it * 1e4).round() / 1e4 + 0.0).into();
        }
        Value::Array(items) => items.iter_mut().for_each(round),
        Value::Object(fields) => fields.values_mut().for_each(round),
        _ => {}
    }
}

/// One row for each workload, and none for the total, so that a column can be summed.
pub fn csv(report: &Report, mut out: impl Write) -> io::Result<()> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(COLUMNS.map(|(title, _)| title))?;
    for item in json(report)["items"].as_array().into_iter().flatten() {
        writer.write_record(COLUMNS.map(|(_, path)| cell(item.pointer(path))))?;
    }
    out.write_all(&writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// A spreadsheet takes a cell for a formula by its first sign, so text that does not begin as a
/// name does gets an apostrophe.
fn cell(value: Option<&Value>) -> String {
    match value {
        Some(Value::String(text)) => {
            let mark = if text.starts_with(char::is_alphanumeric) { "" } else { "'" };
            format!("{mark}{}", text.replace(char::is_control, " "))
        }
        Some(Value::Null) | None => String::new(),
        Some(number) => number.to_string(),
    }
}
