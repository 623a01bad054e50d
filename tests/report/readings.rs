//! Series that do not mean what they seem to.

use gpuscale_lab::sources::history::{HOUR, Track};

use crate::{assert_hours, assert_within, history, item, json, track};

fn labels(job: &str, gpu: usize, pod: &str, more: &str) -> String {
    format!(
        r#"{{job="{job}",instance="{job}:9400",Hostname="{job}",gpu="{gpu}",UUID="GPU-{job}-{gpu}",namespace="team",pod="{pod}"{more}}}"#
    )
}

fn steady(series: String, value: f64) -> Track {
    track(series, 0..7 * HOUR, move |_| Some(value))
}

async fn report(tracks: &[Track]) -> serde_json::Value {
    let history = history(tracks, 7 * HOUR, &[]).await;
    json(&format!("report --prometheus {} --since 8h", history.url))
}

#[tokio::test]
async fn slices_keep_their_size_in_a_store_that_puts_all_in_lower_case() {
    let mut tracks = Vec::new();
    for job in ["lower", "published"] {
        for (id, profile, name, activity) in
            [(2, "3g.40gb", "scribe", 0.8), (9, "1g.10gb", "tagger", 0.0)]
        {
            let slice = format!(
                r#",modelName="NVIDIA A100 80GB PCIe",GPU_I_ID="{id}",GPU_I_PROFILE="{profile}""#
            );
            let labels = labels(job, 0, &format!("{job}-{name}-0"), &slice);
            let series = format!("DCGM_FI_PROF_GR_ENGINE_ACTIVE{labels}");
            tracks.push(steady(
                if job == "lower" { series.to_lowercase() } else { series },
                activity,
            ));
        }
    }
    let report = report(&tracks).await;
    for job in ["lower", "published"] {
        assert_hours(item(&report, &format!("{job}-scribe")), [3.0, 0.0, 80.0]);
        assert_hours(item(&report, &format!("{job}-tagger")), [1.0, 1.0, 0.0]);
    }
}

#[tokio::test]
async fn a_ratio_is_told_from_a_true_one_percent_or_else_not_read() {
    let mut tracks = Vec::new();
    for (gpu, pod, ratio) in [(0, "heron-0", 0.85), (1, "notebook-0", 0.0)] {
        for name in ["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"] {
            tracks.push(steady(format!("{name}{}", labels("ratio", gpu, pod, "")), ratio));
        }
    }
    let changed = labels("changed", 0, "changed-0", "");
    let util = |time: i64| Some(if time < HOUR { 85.0 } else { 0.85 });
    tracks.push(track(format!("DCGM_FI_DEV_GPU_UTIL{changed}"), 0..7 * HOUR, util));
    tracks.push(steady(format!("DCGM_FI_PROF_GR_ENGINE_ACTIVE{changed}"), 0.85));
    for (job, value) in [("quiet", 1.0), ("open", 0.4)] {
        let labels = labels(job, 0, &format!("{job}-0"), "");
        tracks.push(steady(format!("DCGM_FI_DEV_GPU_UTIL{labels}"), value));
    }
    let report = report(&tracks).await;
    assert_hours(item(&report, "heron"), [7.0, 0.0, 85.0]);
    assert_hours(item(&report, "changed"), [7.0, 0.0, 85.0]);
    assert_hours(item(&report, "notebook"), [7.0, 7.0, 0.0]);
    assert_hours(item(&report, "quiet"), [7.0, 0.0, 1.0]);
    assert_within(0.01, &item(&report, "open")["unreadGpuHours"], 7.0, "the unread hours");
    assert!(item(&report, "open")["idleGpuHours"].is_null());
}

#[tokio::test]
async fn a_frozen_exporters_hours_are_neither_idle_nor_busy() {
    let mut tracks = Vec::new();
    for (job, counts_until) in [("frozen", 3 * HOUR), ("sound", 7 * HOUR)] {
        let labels = labels(job, 0, &format!("{job}-0"), "");
        tracks.push(steady(format!("DCGM_FI_DEV_GPU_UTIL{labels}"), 0.0));
        let energy = format!("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{labels}");
        tracks.push(track(energy, 0..7 * HOUR, move |time| {
            Some(6e4 * time.min(counts_until) as f64)
        }));
    }
    // Each of its pods begins just before a step of the query, with two scrapes of one collection.
    for start in (0..7 * HOUR).step_by(310) {
        let labels = labels("churn", 0, &format!("churn-{start}"), "");
        let energy = format!("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{labels}");
        let collected = move |time: i64| Some(1e6 + (start + (time - start) / 30 * 30) as f64);
        let often = |track: Track| Track { interval: 15, times: start..start + 310, ..track };
        tracks.push(often(track(energy, 0..0, collected)));
        tracks.push(often(steady(format!("DCGM_FI_DEV_GPU_UTIL{labels}"), 0.0)));
    }
    let report = report(&tracks).await;
    assert_eq!(item(&report, "churn")["unreadGpuHours"], 0.0);
    assert_hours(item(&report, "sound"), [7.0, 7.0, 0.0]);
    assert_within(0.04, &item(&report, "frozen")["idleGpuHours"], 3.0, "the idle hours");
    assert_within(0.04, &item(&report, "frozen")["unreadGpuHours"], 4.0, "the unread hours");
    assert!(report["warnings"].to_string().contains("An exporter was frozen"), "{report:#}");
}
