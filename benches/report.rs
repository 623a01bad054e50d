//! `report` on a week of history in a real Prometheus with its default limits: `cargo bench --bench
//! report -- [GPUS [WORKLOADS]]`.
//!
//! Each GPU has a pod, which a rollout replaces once, and dcgm-exporter's two series of utilization
//! every 30 s. The first 30 workloads run vLLM.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuscale_lab::host::process::Process;
use gpuscale_lab::sources::history::{DAY, History, Track, WEEK};
use serde_json::Value;

const ENGINES: usize = 30;
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// From 0 to 1. Each workload has its own time of day.
fn load(workload: usize, time: i64) -> f64 {
    (angle(workload, time).sin()).max(0.0)
}

fn angle(workload: usize, time: i64) -> f64 {
    time as f64 / DAY as f64 * std::f64::consts::TAU + workload as f64
}

/// The integral of `load`, in seconds.
fn load_so_far(workload: usize, time: i64) -> f64 {
    let turns = angle(workload, time) / std::f64::consts::TAU;
    let in_this_turn = 1.0 - (turns.fract().min(0.5) * std::f64::consts::TAU).cos();
    (2.0 * turns.floor() + in_this_turn) * DAY as f64 / std::f64::consts::TAU
}

fn tracks_of(gpu: usize, workload: usize) -> Vec<Track> {
    let mut tracks = Vec::new();
    let rollout = DAY + (workload as i64 * 7919) % (5 * DAY);
    let end =
        String::from_iter((0..5).map(|digit| char::from(ALPHABET[gpu / 27_usize.pow(digit) % 27])));
    for (hash, times) in [("7d9f8c6b54", 0..rollout), ("5c8d9f7b66", rollout..WEEK)] {
        let (namespace, node) = (format!("team-{}", workload % 20), gpu / 8);
        let pod = format!("model-{workload}-{hash}-{end}");
        let mut add =
            |series: String, interval: i64, value: Box<dyn Fn(i64) -> f64 + Send + Sync>| {
                let (times, phase) = (times.clone(), node as i64);
                tracks.push(Track {
                    series,
                    times,
                    interval,
                    phase,
                    value: Box::new(move |it| Some(value(it))),
                });
            };
        let device = format!(
            r#"{{gpu="{}",UUID="GPU-{gpu:08x}-9a4b-4c3d-8e2f-0a1b2c3d4e5f",Hostname="node-{node}",job="dcgm",instance="node-{node}:9400",namespace="gpu",pod="dcgm-exporter-{node}",exported_namespace="{namespace}",exported_pod="{pod}"}}"#,
            gpu % 8
        );
        let percent = move |time: i64| {
            (load(workload, time) * (60 + (time * 7 + gpu as i64) % 37) as f64).round()
        };
        add(format!("DCGM_FI_DEV_GPU_UTIL{device}"), 30, Box::new(percent));
        add(
            format!("DCGM_FI_PROF_GR_ENGINE_ACTIVE{device}"),
            30,
            Box::new(move |it| (percent(it) * 9871.0).round() / 1e6),
        );
        let own = format!(r#"namespace="{namespace}",pod="{pod}""#);
        let set = format!("model-{workload}-{hash}");
        add(
            format!(r#"kube_pod_owner{{{own},owner_kind="ReplicaSet",owner_name="{set}"}}"#),
            1800,
            Box::new(|_| 1.0),
        );
        if workload < ENGINES {
            let requests = move |time: i64| (load_so_far(workload, time) * 0.5).floor();
            add(format!("vllm:request_success_total{{{own}}}"), 30, Box::new(requests));
            add(
                format!("vllm:e2e_request_latency_seconds_sum{{{own}}}"),
                30,
                Box::new(move |it| requests(it) * 10.0),
            );
            add(
                format!("vllm:num_requests_running{{{own}}}"),
                30,
                Box::new(move |it| (load(workload, it) * 8.0).round()),
            );
        }
    }
    tracks
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut numbers = std::env::args().filter_map(|it| it.parse::<usize>().ok());
    let gpus = numbers.next().unwrap_or(1000);
    let workloads = numbers.next().unwrap_or(gpus / 4).max(1);
    let tracks = Vec::from_iter((0..gpus).flat_map(|gpu| tracks_of(gpu, gpu % workloads)));
    let beginning = jiff::Timestamp::now().as_second() - WEEK;
    let history = History::start(&tracks, beginning, &[]).await?;

    let folder = tempfile::tempdir()?;
    let output = folder.path().join("report.json");
    let mut command = Command::new("/bin/sh");
    // A little more than the week, which has aged while it was written.
    command.args(["-c", r#"exec "$0" report --prometheus "$1" --since 170h -o json >"$2""#]);
    command.arg(env!("CARGO_BIN_EXE_gpuscale")).arg(&history.url).arg(&output);
    let began = Instant::now();
    let mut report = Process::spawn(&mut command, &folder.path().join("report.log"))?;
    let mut mib = 0.0;
    while report.exit_status()?.is_none() {
        mib = report.memory_mib("VmHWM").unwrap_or(mib);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let seconds = began.elapsed().as_secs_f64();

    let report: Value =
        serde_json::from_slice(&std::fs::read(output)?).with_context(|| report.log())?;
    let items = report["items"].as_array().context("it has no items")?;
    let replayed = items.iter().filter(|item| item["simulated"]["basis"] == "requests").count();
    let hours = report["total"]["gpuHours"].as_f64().context("it has no total")?;
    println!("{gpus} GPUs, {} workloads, {replayed} replayed, {hours:.0} GPU-hours", items.len());
    println!("report       {seconds:.1} s, {mib:.0} MiB");
    let prometheus = &history.prometheus;
    println!("Prometheus   {:.1} CPU-s", prometheus.cpu_time()?.as_secs_f64());
    ensure!(
        items.len() == workloads && (hours / (168.0 * gpus as f64) - 1.0).abs() < 0.01,
        "it is wrong"
    );
    ensure!(replayed == workloads.min(ENGINES), "it has not replayed all that it could");
    let scale = (gpus as f64 / 1000.0).max(1.0);
    ensure!(seconds < 20.0 * scale && mib < 256.0, "it is over its budget");
    Ok(())
}
