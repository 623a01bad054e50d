//! What would be saved, against `replay` and against arithmetic.

use std::fmt::Write;

use gpuscale_lab::sources::history::{DAY, HOUR, Track, WEEK};
use serde_json::json;

use crate::{assert_within, gpuscale, history, item, json, track, utilization};

const PODS: usize = 6;
const SLOTS: usize = 8;

struct Served {
    pod: usize,
    start: f64,
    end: f64,
}

/// Busy by day and quiet by night. The first pod that has room takes a request.
fn requests() -> Vec<Served> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut free_at = [0.0; PODS * SLOTS];
    let mut served = Vec::new();
    let mut time = 0.0;
    while time < WEEK as f64 {
        time -= (1.0 - random.f64()).ln();
        let part_of_peak = (time / DAY as f64 * std::f64::consts::TAU + 0.6).sin() * 0.75 + 0.25;
        let seconds = 2.0 * (random.f64() * 3.4).exp();
        let slot = free_at.iter().position(|free| *free <= time);
        if let Some(slot) = slot.filter(|_| random.f64() < part_of_peak && time < WEEK as f64) {
            free_at[slot] = time + seconds;
            served.push(Served { pod: slot / SLOTS, start: time, end: time + seconds });
        }
    }
    served
}

/// Two jobs scrape its engine, whose counters begin anew every other day.
fn tracks_of_pod(pod: usize, all: &[Served]) -> Vec<Track> {
    let name = format!("chat-7d9f8c6b54-x2v4{}", &"bcdfgh"[pod..=pod]);
    let minutes = (WEEK / 60 + 2) as usize;
    let [mut ended, mut seconds, mut running] = [(); 3].map(|()| vec![0.0; minutes]);
    for Served { start, end, .. } in all.iter().filter(|it| it.pod == pod) {
        let [first, after] =
            [start, end].map(|time| ((time / 60.0).ceil() as usize).min(minutes - 1));
        ended[after] += 1.0;
        seconds[after] += end - start;
        running[first..after].iter_mut().for_each(|count| *count += 1.0);
    }
    for counter in [&mut ended, &mut seconds] {
        (1..minutes).filter(|at| at % 2900 != 0).for_each(|at| counter[at] += counter[at - 1]);
    }
    let of = |series: String, values: Vec<f64>| Track {
        phase: 0,
        ..track(series, 0..WEEK, move |time| Some(values[time as usize / 60]))
    };
    let percent = running.iter().map(|count| if *count > 0.0 { 100.0 } else { 0.0 }).collect();
    let mut tracks = vec![of(utilization(&name, "llm", &name), percent)];
    for job in ["a", "b"].into_iter().take(if pod == 0 { 2 } else { 1 }) {
        let labels = format!(r#"job="{job}",namespace="llm",pod="{name}",model_name="m""#);
        for reason in ["stop", "length"] {
            let series =
                format!(r#"vllm:request_success_total{{{labels},finished_reason="{reason}"}}"#);
            let half = if reason == "stop" { f64::ceil } else { f64::floor };
            tracks.push(of(series, ended.iter().map(|count| half(count / 2.0)).collect()));
        }
        tracks
            .push(of(format!("vllm:e2e_request_latency_seconds_sum{{{labels}}}"), seconds.clone()));
        tracks.push(of(format!("vllm:num_requests_running{{{labels}}}"), running.clone()));
    }
    tracks
}

#[tokio::test]
async fn the_saving_is_within_a_tenth_of_replays_on_the_same_requests() {
    let requests = requests();
    let tracks = Vec::from_iter((0..PODS).flat_map(|pod| tracks_of_pod(pod, &requests)));
    let history = history(&tracks, WEEK, &[]).await;
    let report =
        json(&format!("report chat --prometheus {} --since 8d --cold-start 2m", history.url));
    let simulated = &item(&report, "chat")["simulated"];
    assert_eq!(simulated["basis"], "requests");
    assert!(simulated["assumptions"].as_str().unwrap().contains("runs 8 at once"), "{simulated:#}");

    let mut log = String::from("timestamp,duration\n");
    requests
        .iter()
        .for_each(|it| writeln!(log, "{:.3},{:.3}", it.start, it.end - it.start).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let replay = format!(
        "replay {} --policy gpuscale --cold-start 2m --max-replicas {PODS}",
        file.path().display()
    );
    for (scenario, flags) in [("scaled", ""), ("withSleep", "--routing gateway --min-replicas 0")] {
        let hours = json(&format!("{replay} {flags}"))["results"][0]["gpuHours"].as_f64().unwrap();
        // It does not score the first half hour.
        let saved = PODS as f64 * 167.5 - hours;
        println!("{scenario}: replay takes {hours}, and the report has {}", simulated[scenario]);
        assert_within(0.1, &simulated[scenario]["savedGpuHours"], saved, scenario);
        assert_within(0.1, &simulated[scenario]["gpuHours"], hours, scenario);
    }
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"},
        "minReplicas": 0, "maxReplicas": PODS, "idleTimeout": "15m", "objective": {"queueWait": "2s"},
    });
    assert_eq!(item(&report, "chat")["autoscaler"]["spec"], spec);
}

#[tokio::test]
async fn with_only_utilization_a_target_and_an_idle_timeout_are_simulated() {
    let pod = |workload: &str, number: usize, percent: fn(i64) -> f64| {
        let pod = format!("{workload}-{number}");
        track(utilization(&pod, "team", &pod), 0..12 * HOUR, move |time| Some(percent(time)))
    };
    let mut tracks = Vec::from_iter(
        (0..4).map(|it| pod("half", it, |time| if time < 6 * HOUR { 30.0 } else { 0.0 })),
    );
    tracks.extend((0..2).map(|number| pod("full", number, |_| 100.0)));
    tracks.push(pod("unread", 0, |_| f64::NAN));
    // A counter that says nothing of how long the requests ran.
    for pod in ["full-0", "full-1"] {
        let counter = format!(r#"vllm:request_success_total{{namespace="team",pod="{pod}"}}"#);
        tracks.push(track(counter, 0..12 * HOUR, |time| Some(time as f64)));
    }
    let history = history(&tracks, 12 * HOUR, &[]).await;
    let line = format!("report --prometheus {} --since 13h", history.url);
    let report = json(&line);

    // Two replicas at 60% for 6 hours. Then one, which sleeps after a quarter of an hour.
    let half = &item(&report, "half")["simulated"];
    assert_within(0.01, &half["scaled"]["gpuHours"], 18.0, "scaled");
    assert_within(0.01, &half["withSleep"]["gpuHours"], 12.25, "with sleep");
    let full = item(&report, "full");
    assert_eq!(full["simulated"]["withSleep"]["savedGpuHours"], 0.0);
    assert!(full["note"].as_str().unwrap().contains("how long its requests ran"));
    assert!(item(&report, "unread")["simulated"].is_null());

    let (_, table, _) = gpuscale(&line);
    assert!(table.contains("cannot tell: most of its hours have no reading"), "{table}");
    let (_, detail, _) =
        gpuscale(&format!("{line} statefulset/half -n team --target-utilization 40"));
    let manifest: serde_json::Value =
        serde_saphyr::from_str(&detail[detail.find("apiVersion").unwrap()..]).unwrap();
    assert_eq!(
        manifest["spec"]["target"],
        json!({"metric": "gpu_utilization", "averageValue": 40.0})
    );
    serde_json::from_value::<gpuscale_api::autoscaler::GpuAutoscaler>(manifest).unwrap();
    let (status, _, error) = gpuscale(&format!("{line} hlaf"));
    assert!(
        status == 1
            && error.contains("no workload hlaf")
            && error.contains("statefulset/half in team"),
        "{error}"
    );
}

#[tokio::test]
async fn no_saving_is_promised_that_could_not_be_had() {
    let all_day = || 0..12 * HOUR;
    let gpu = |gpu: &str, pod: &str, percent: f64| {
        track(utilization(gpu, "team", pod), all_day(), move |_| Some(percent))
    };
    let engine = |pod: &str, count: fn(i64) -> i64| {
        [("request_success_total", 1), ("e2e_request_latency_seconds_sum", 10)].map(
            |(name, factor)| {
                let series = format!(r#"vllm:{name}{{namespace="team",pod="{pod}"}}"#);
                track(series, all_day(), move |time| Some((count(time) * factor) as f64))
            },
        )
    };
    let mut tracks = Vec::from(engine("scraped-in-part-0", |time| time));
    for number in 0..4 {
        let pod = |workload: &str| format!("{workload}-{number}");
        for workload in ["scraped-in-part", "uncounted", "bursts", "bert-worker", "group-0"] {
            tracks.push(gpu(&pod(workload), &pod(workload), 65.0));
        }
        tracks.push(gpu("shared", &pod("sliced"), 10.0));
        tracks.extend(engine(&pod("uncounted"), |_| 7));
        tracks.extend(engine(&pod("bursts"), |time| time / 7200 * 600 + (time % 7200).min(600)));
    }
    tracks.push(gpu("leader", "group-0", 10.0));
    let by_office_hours = |time: i64| (time % (4 * HOUR) < HOUR).then_some(30.0);
    tracks.push(Track { value: Box::new(by_office_hours), ..gpu("o", "office-0", 0.0) });
    let history = history(&tracks, 12 * HOUR, &[]).await;
    let line = format!("report --prometheus {} --since 13h", history.url);

    let report = json(&line);
    for (name, note) in [
        ("scraped-in-part", "cover all its pods"),
        ("uncounted", "counted no request"),
        ("sliced", "shares its GPUs"),
        ("bert-worker", "work as one"),
        ("group", "work as one"),
        ("group-0", "work as one"),
    ] {
        assert!(item(&report, name)["note"].to_string().contains(note), "{name}: {report:#}");
    }
    assert_within(0.0, &report["total"]["savedGpuHours"], 0.0, "the total");
    let (_, table, _) = gpuscale(&line);
    assert!(table.contains("(missed: "), "{table}");
    let (_, bursts, _) = gpuscale(&format!("{line} sts/bursts"));
    assert!(
        bursts.contains("has missed its objective") && bursts.contains("minReplicas: 1"),
        "{bursts}"
    );
    assert_eq!(json(&format!("{line} office"))["items"][0]["autoscaler"]["spec"]["minReplicas"], 0);
}
