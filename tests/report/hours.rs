//! A week with all that makes hours hard to count.

use std::collections::BTreeMap;
use std::ops::Range;

use gpuscale_lab::sources::history::{DAY, HOUR, MINUTE, Track, WEEK};

use crate::{assert_within, history, item, json, track};

const OUTAGE: Range<i64> = 3 * DAY + 1234..3 * DAY + 9 * HOUR + 2001;
const BLANK: f64 = 2_147_483_634.0;

/// One pod on one device.
struct Holding {
    /// Kind and name.
    workload: (&'static str, &'static str),
    pod: String,
    device: String,
    times: Range<i64>,
    /// Of a GPU.
    part: fn(i64) -> f64,
    /// `None` while its exporter is down.
    percent: fn(i64) -> Option<f64>,
}

fn by_day(time: i64) -> Option<f64> {
    Some(if (8 * HOUR + 431..19 * HOUR + 3190).contains(&(time % DAY)) { 60.0 } else { 0.0 })
}

fn holding(workload: (&'static str, &'static str), pod: &str, device: &str) -> Holding {
    let (pod, device) = (pod.into(), device.into());
    Holding { workload, pod, device, times: 0..WEEK, part: |_| 1.0, percent: by_day }
}

fn holdings() -> Vec<Holding> {
    let mut all = Vec::new();
    let rollouts = [0..2 * DAY + 77, 2 * DAY + 77..5 * DAY + 4000, 5 * DAY + 4000..WEEK];
    for (hash, times) in ["7d9f8c6b54", "5c8d9f7b66", "86b4f5d97c"].into_iter().zip(rollouts) {
        for end in ["x2v4q", "bb7kz"] {
            let one = holding(
                ("Deployment", "chat"),
                &format!("chat-{hash}-{end}"),
                &format!(r#"UUID="GPU-{end}""#),
            );
            all.push(Holding { times: times.clone(), ..one });
        }
    }
    let notebook = |device| holding(("StatefulSet", "notebook"), "notebook-0", device);
    all.push(Holding { percent: |_| Some(0.0), ..notebook(r#"UUID="GPU-n1""#) });
    all.push(Holding {
        percent: |time| match time / HOUR {
            20..31 => None,
            100..110 => Some(BLANK),
            _ => by_day(time),
        },
        ..notebook(r#"UUID="GPU-n2""#)
    });
    let large =
        r#"UUID="GPU-m",GPU_I_ID="1",GPU_I_PROFILE="3g.40gb",modelName="NVIDIA A100-SXM4-80GB""#;
    all.push(Holding {
        part: |_| 3.0 / 7.0,
        ..holding(("Pod", "large-slice"), "large-slice", large)
    });
    let of_a30 = r#"UUID="GPU-a",GPU_I_ID="3",GPU_I_PROFILE="1g.6gb",modelName="NVIDIA A30""#;
    all.push(Holding { part: |_| 0.25, ..holding(("Pod", "of-a30"), "of-a30", of_a30) });
    let shared = |name| holding(("Pod", name), name, r#"UUID="GPU-s""#);
    all.push(Holding { part: |time| if time < 2 * DAY { 0.5 } else { 1.0 }, ..shared("stays") });
    all.push(Holding { part: |_| 0.5, times: 0..2 * DAY, ..shared("leaves") });
    for run in 0..WEEK / (2 * HOUR) {
        let pod = format!("batch-{}-q7x9z", 29_975_040 + run * 120);
        let start = run * 2 * HOUR + run * 37 % 600;
        let job = holding(("CronJob", "batch"), &pod, r#"UUID="GPU-j""#);
        all.push(Holding {
            times: start..start + 23 * MINUTE + 11,
            percent: |_| Some(90.0),
            ..job
        });
    }
    // Its pods' names give nothing away.
    all.push(holding(("Rollout", "owned"), "first", r#"UUID="GPU-o1""#));
    all.push(holding(("Rollout", "owned"), "second", r#"UUID="GPU-o2""#));
    all
}

fn is_up(time: i64) -> bool {
    !OUTAGE.contains(&time)
}

/// Two jobs scrape each exporter. One renames the pod's labels, and the other honours them.
fn scrapes(holding: &Holding) -> [Track; 2] {
    let Holding { pod, device, times, percent, .. } = holding;
    let (name, factor) = match device.contains("GPU_I_ID") {
        true => ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 0.01),
        false => ("DCGM_FI_DEV_GPU_UTIL", 1.0),
    };
    let percent = *percent;
    let scrape = |labels: String| {
        let series = format!(r#"{name}{{{device},instance="127.0.0.9:9400",{labels}}}"#);
        track(series, times.clone(), move |time| {
            Some(percent(time).filter(|_| is_up(time))? * factor)
        })
    };
    let renamed = format!(
        r#"job="a",namespace="gpu",pod="exp-1",exported_namespace="team",exported_pod="{pod}""#
    );
    let honoured = scrape(format!(r#"job="b",namespace="team",pod="{pod}""#));
    [scrape(renamed), Track { phase: 29, ..honoured }]
}

fn other_tracks() -> Vec<Track> {
    let always = |series: &str, value: f64| {
        track(series.into(), 0..WEEK, move |it| is_up(it).then_some(value))
    };
    let rarely = |series: &str| Track { interval: 300, ..always(series, 1.0) };
    let owner = |pod: &str| {
        rarely(&format!(
            r#"kube_pod_owner{{namespace="team",pod="{pod}",owner_kind="ReplicaSet",owner_name="a.b"}}"#
        ))
    };
    vec![
        always(
            r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-free",instance="127.0.0.9:9400",job="a",namespace="gpu",pod="exp-1"}"#,
            0.0,
        ),
        // It is second best, and must not count again.
        always(
            r#"DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="GPU-n1",namespace="team",pod="notebook-0"}"#,
            0.5,
        ),
        owner("first"),
        owner("second"),
        rarely(
            r#"kube_replicaset_owner{namespace="team",replicaset="a.b",owner_kind="Rollout",owner_name="owned"}"#,
        ),
    ]
}

/// Two replicas of gpuscale's server, which restart. The workload holds 1.5 GPUs, and 0.5 is idle.
fn server_tracks() -> Vec<Track> {
    let mut tracks = Vec::new();
    for (replica, lifetime) in [(1, DAY + 500), (2, 2 * DAY + 70)] {
        let labels = format!(
            r#"{{instance="{replica}",namespace="served",kind="Deployment",workload="counted"}}"#
        );
        let mut add = |name: &str, value: Box<dyn Fn(f64) -> f64 + Send + Sync>| {
            let value = move |time: i64| is_up(time).then(|| value((time % lifetime) as f64));
            tracks.push(track(format!("gpuscale_workload_{name}{labels}"), 0..WEEK, value));
        };
        add("gpu_seconds_total", Box::new(|age| age * 1.5));
        add("idle_gpu_seconds_total", Box::new(|age| age * 0.5));
        add("gpu_utilization_percent", Box::new(|_| 40.0));
    }
    tracks
}

#[derive(Default)]
struct Truth {
    held: f64,
    idle: f64,
    unread: f64,
    used: f64,
}

fn truths(holdings: &[Holding]) -> BTreeMap<(&str, &str), Truth> {
    let mut truths: BTreeMap<(&str, &str), Truth> = BTreeMap::new();
    for Holding { workload, times, part, percent, .. } in holdings {
        let truth = truths.entry(*workload).or_default();
        for time in times.clone().filter(|time| is_up(*time)) {
            let Some(percent) = percent(time) else { continue };
            let hours = part(time) / 3600.0;
            truth.held += hours;
            match percent {
                BLANK => truth.unread += hours,
                0.0 => truth.idle += hours,
                _ => truth.used += hours * percent / 100.0,
            }
        }
    }
    let hours = (WEEK - (OUTAGE.end - OUTAGE.start)) as f64 / 3600.0;
    let counted = Truth { held: 1.5 * hours, idle: 0.5 * hours, unread: 0.0, used: 0.6 * hours };
    truths.insert(("Deployment", "counted"), counted);
    truths
}

#[tokio::test]
async fn a_weeks_hours_are_right_within_a_hundredth() {
    let holdings = holdings();
    let tracks = holdings.iter().flat_map(scrapes).chain(other_tracks()).chain(server_tracks());
    let history = history(&Vec::from_iter(tracks), WEEK, &[]).await;
    let report = json(&format!("report --prometheus {} --since 9d --price 2", history.url));

    let truths = truths(&holdings);
    let items = report["items"].as_array().unwrap();
    assert_eq!(items.len(), truths.len(), "{report:#}");
    for ((kind, name), Truth { held, idle, unread, used }) in &truths {
        let item = item(&report, name);
        assert_eq!(item["kind"], *kind);
        let percent = 100.0 * used / (held - unread);
        let expected = [("gpuHours", *held), ("idleGpuHours", *idle), ("unreadGpuHours", *unread)];
        for (field, truth) in
            expected.into_iter().chain([("utilizationPercent", percent), ("idleCost", 2.0 * idle)])
        {
            assert_within(0.01, &item[field], truth, &format!("{field} of {name}"));
        }
    }
    assert!(items.is_sorted_by_key(|item| -item["idleGpuHours"].as_f64().unwrap()));
    let total = &report["total"];
    assert_within(0.01, &total["gpuHours"], truths.values().map(|it| it.held).sum(), "the total");
    assert_within(
        0.01,
        &total["unheldGpuHours"],
        truths[&("Deployment", "counted")].held / 1.5,
        "unheld",
    );
    let warnings = report["warnings"].to_string();
    for text in [
        "only the last 7.0 days of the 9.0 days",
        "retention",
        "gaps of",
        "no good reading",
        "by their names",
    ] {
        assert!(warnings.contains(text), "{text} is not in {warnings}");
    }
    assert_eq!(item(&report, "batch")["note"], "its kind is not one to scale");
}

#[tokio::test]
async fn pods_with_shares_of_their_own_are_idle_or_busy_each_and_a_short_pause_is_work() {
    let gpu = |gpu: &str, pod: &str, value: fn(i64) -> f64| {
        let track =
            track(crate::utilization(gpu, "team", pod), 0..2 * HOUR, move |it| Some(value(it)));
        Track { interval: 15, ..track }
    };
    let tracks = [
        gpu("s", "", |_| 40.0),
        gpu("s", "busy", |_| 40.0),
        gpu("s", "quiet", |_| 0.0),
        gpu("d", "duty", |time| if time % 60 < 15 { 100.0 } else { 0.0 }),
        gpu("b", "blank", |_| BLANK),
    ];
    // With this limit, it refuses the first piece, and must be asked for less.
    let history = history(&tracks, 2 * HOUR, &["--query.max-samples=700"]).await;
    let report = json(&format!("report --prometheus {} --since 3h", history.url));
    for (name, held, idle, percent) in
        [("busy", 1.0, 0.0, 80.0), ("quiet", 1.0, 1.0, 0.0), ("duty", 2.0, 0.0, 25.0)]
    {
        let item = item(&report, name);
        assert_within(0.01, &item["gpuHours"], held, name);
        assert!((item["idleGpuHours"].as_f64().unwrap() - idle).abs() < 0.02, "{item}");
        assert_within(0.01, &item["utilizationPercent"], percent, name);
    }
    let blank = item(&report, "blank");
    assert!(blank["idleGpuHours"].is_null() && blank["utilizationPercent"].is_null(), "{blank}");
}

#[tokio::test]
async fn a_new_interval_is_no_gap_an_exporter_no_workload_and_a_surge_no_replica() {
    let gpu = |gpu: &str, pod: &str, times: Range<i64>| {
        track(crate::utilization(gpu, "team", pod), times, |_| Some(50.0))
    };
    let slowed = |time: i64| (time < 5 * HOUR || time % 300 == 0).then_some(50.0);
    let exporter = r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-e",namespace="gpu",pod="any-x2v4q",container="nvidia-dcgm-exporter"}"#;
    let served =
        r#"gpuscale_workload_gpus{namespace="served",kind="Deployment",workload="old-release"}"#;
    let tracks = [
        Track {
            interval: 30,
            phase: 0,
            value: Box::new(slowed),
            ..gpu("a", "slowed", 0..12 * HOUR)
        },
        gpu("b", "web-7d9f8c6b54-x2v4q", 0..6 * HOUR + 5 * MINUTE),
        gpu("c", "web-5c8d9f7b66-x2v4q", 6 * HOUR..12 * HOUR),
        track(exporter.into(), 0..12 * HOUR, |_| Some(95.0)),
        track(served.into(), 0..3 * HOUR, |_| Some(3.0)),
        // Both are idle, but only the second exporter is known to name pods.
        track(r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-f",instance="b"}"#.into(), 0..12 * HOUR, |_| {
            Some(0.0)
        }),
        track(r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-g"}"#.into(), 0..12 * HOUR, |_| Some(0.0)),
    ];
    let history = history(&tracks, 12 * HOUR, &[]).await;
    let report = json(&format!("report --prometheus {} --since 13h", history.url));
    assert_eq!(report["items"].as_array().unwrap().len(), 3, "{report:#}");
    assert_within(0.01, &item(&report, "slowed")["gpuHours"], 12.0, "slowed");
    assert_eq!(item(&report, "web")["mostReplicas"], 1);
    assert_within(0.01, &report["total"]["unheldGpuHours"], 9.0 + 9.0 + 12.0, "unheld");
    assert!(report["warnings"].to_string().contains("at work while their series named no pod"));
}
