//! `gpuscale report`, against a real Prometheus whose history has a known truth.
//! `tests/system/run` starts it, with `promtool` on the `PATH`.
#![allow(clippy::unwrap_used)]

mod failures;
mod hours;
mod money;
mod readings;
mod savings;
mod stores;
mod text;

use std::process::Command;

use gpuscale_lab::sources::history::{History, Track};
use serde_json::Value;

/// The exit status, stdout and stderr. It blocks, so a stand-in needs a thread of its own.
fn gpuscale(line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
    let output = command.args(line.split_whitespace()).env_clear().output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), out, errors)
}

fn json(line: &str) -> Value {
    let (status, out, errors) = gpuscale(&format!("{line} -o json"));
    assert_eq!(status, 0, "{errors}");
    serde_json::from_str(&out).unwrap()
}

/// A history that has lasted so long, and has just ended.
async fn history(tracks: &[Track], length: i64, flags: &[&str]) -> History {
    let now = jiff::Timestamp::now().as_second();
    History::start(tracks, now - now % 60 - length, flags).await.unwrap()
}

fn track(
    series: String,
    times: std::ops::Range<i64>,
    value: impl Fn(i64) -> Option<f64> + Send + Sync + 'static,
) -> Track {
    Track { series, times, interval: 60, phase: 17, value: Box::new(value) }
}

/// As the agent has it.
fn utilization(gpu: &str, namespace: &str, pod: &str) -> String {
    format!(r#"DCGM_FI_DEV_GPU_UTIL{{UUID="GPU-{gpu}",namespace="{namespace}",pod="{pod}"}}"#)
}

#[track_caller]
fn item<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["items"].as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

/// The GPU-hours that were held and idle, and the utilisation.
#[track_caller]
fn assert_hours(item: &Value, truths: [f64; 3]) {
    for (key, truth) in ["gpuHours", "idleGpuHours", "utilizationPercent"].into_iter().zip(truths) {
        assert_within(0.02, &item[key], truth, &format!("{key} of {}", item["name"]));
    }
}

#[track_caller]
fn assert_within(part: f64, found: &Value, truth: f64, what: &str) {
    let is_near = found.as_f64().is_some_and(|it| (it - truth).abs() <= truth.abs() * part + 0.001);
    assert!(is_near, "{what} is {found}, and should be {truth}");
}
