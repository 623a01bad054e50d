//! Prices, the total, and what each simulation rests on.

use gpuscale_lab::sources::history::{HOUR, Track};
use serde_json::Value;

use crate::{assert_within, gpuscale, history, item, json, track, utilization};

const LENGTH: i64 = 6 * HOUR;

fn gpu(pod: &str, model: &str, percent: f64) -> Track {
    let series = utilization(pod, "team", pod).replace('}', &format!(r#",modelName="{model}"}}"#));
    track(series, 0..LENGTH, move |_| Some(percent))
}

fn of_pod(name: &str, pod: &str, value: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Track {
    let series = format!(r#"{name}{{namespace="team",pod="{pod}"}}"#);
    track(series, 0..LENGTH, move |time| Some(value(time as f64)))
}

#[tokio::test]
async fn each_model_has_its_price_and_a_dearer_workload_counts_against_the_total() {
    let mut tracks =
        Vec::from_iter((0..4).map(|it| gpu(&format!("large-{it}"), "NVIDIA H100 80GB HBM3", 30.0)));
    // It had a second replica for only an hour, and the objective needs that all the time.
    for (pod, times, rate) in [("small-0", 0..LENGTH, 0.7), ("small-1", 0..HOUR, 0.0)] {
        let count = move |time: f64| (time * rate).floor();
        let own = [
            gpu(pod, "NVIDIA L4", 95.0),
            of_pod("vllm:request_success_total", pod, count),
            of_pod("vllm:e2e_request_latency_seconds_sum", pod, move |it| 10.0 * count(it)),
        ];
        tracks.extend(own.map(|track| Track { times: times.clone(), ..track }));
    }
    let history = history(&tracks, LENGTH, &[]).await;
    let line = format!("report --prometheus {} --since 7h --slots 8 --price H100=4", history.url);

    let report = json(&format!("{line} --price l4=0.5"));
    assert_within(0.01, &item(&report, "large")["cost"], 96.0, "the H100s' cost");
    assert_within(0.01, &item(&report, "small")["cost"], 3.5, "the L4s' cost");
    let saved = |name: &str| item(&report, name)["simulated"]["scaled"]["savedGpuHours"].clone();
    assert_within(0.02, &saved("large"), 12.0, "the saving");
    assert_within(0.02, &saved("small"), -5.0, "the loss");
    assert_within(0.03, &report["total"]["savedGpuHours"], 7.0, "the total");
    assert_within(0.03, &report["total"]["savedCost"], 45.5, "the total in money");

    let unpriced = json(&line);
    assert!(item(&unpriced, "small")["cost"].is_null() && unpriced["total"]["cost"].is_null());
    assert!(unpriced["warnings"].to_string().contains("no price for NVIDIA L4"), "{unpriced:#}");
    let (_, table, _) = gpuscale(&line);
    assert!(
        ["IDLE HOURS", "HOURS SAVED", "MONEY SAVED"].iter().all(|it| table.contains(it)),
        "{table}"
    );
}

#[tokio::test]
async fn a_start_takes_as_long_as_the_pods_have_taken_unless_the_flag_says() {
    let tracks = [
        gpu("slow-0", "NVIDIA L4", 30.0),
        gpu("unknown-0", "NVIDIA L4", 30.0),
        of_pod("kube_pod_created", "slow-0", |_| 1.7e9),
        of_pod("kube_pod_status_ready_time", "slow-0", |_| 1.7e9 + 420.0),
    ];
    let history = history(&tracks, LENGTH, &[]).await;
    let start_of = |name: &str, flags: &str| {
        let report = json(&format!("report --prometheus {} --since 7h {flags}", history.url));
        item(&report, name)["simulated"]["assumptions"].to_string()
    };
    for (name, flags, start) in
        [("slow", "", "7m"), ("unknown", "", "1m"), ("slow", "--cold-start 2m", "2m")]
    {
        let assumptions = start_of(name, flags);
        assert!(assumptions.contains(&format!("start takes {start}")), "{assumptions}");
    }
}

#[tokio::test]
async fn an_llm_is_simulated_from_its_gateway_and_never_given_a_target_on_utilization() {
    let mut tracks = Vec::new();
    for pod in ["gated-0", "gated-1", "gated-2", "bare-0", "bare-1"] {
        tracks.push(gpu(pod, "NVIDIA L4", 30.0));
        tracks.push(of_pod("llamacpp:requests_processing", pod, |_| 1.0));
    }
    // Each of two gateway pods has a request every 10 s, which is held for 3 s and runs for 4 s.
    for pod in ["gated-gateway-7d9f8c6b54-x2v4q", "gated-gateway-7d9f8c6b54-bb7kz"] {
        let each = [
            ("requests_total", 1.0),
            ("duration_seconds_count", 1.0),
            ("duration_seconds_sum", 7.0),
            ("wait_seconds_sum", 3.0),
        ];
        for (name, each) in each {
            let name = format!("gpuscale_gateway_{name}");
            tracks.push(of_pod(&name, pod, move |time| (time / 10.0).floor() * each));
        }
    }
    let history = history(&tracks, LENGTH, &[]).await;
    let of = |name: &str| -> Value {
        let line = format!("report {name} --prometheus {} --since 7h --slots 4", history.url);
        item(&json(&line), name).clone()
    };

    let gated = of("gated");
    assert_eq!(gated["simulated"]["basis"], "requests", "{gated:#}");
    assert!(
        gated["simulated"]["assumptions"].to_string().contains("4.00 s on average"),
        "{gated:#}"
    );
    let bare = of("bare");
    assert_eq!(bare["simulated"]["basis"], "idleness", "{bare:#}");
    for item in [gated, bare] {
        assert!(item["autoscaler"]["spec"]["objective"].is_object(), "{item:#}");
        assert!(!item["autoscaler"].to_string().contains("gpu_utilization"), "{item:#}");
    }
}

#[tokio::test]
async fn a_gateway_that_misses_requests_or_includes_waits_gives_way_to_the_engines() {
    let mut tracks = Vec::new();
    // The engine has a request every 2 s, which runs for 4 s.
    for (name, part) in [("whole", 1.0), ("partial", 0.2)] {
        let (pod, gateway) = (format!("{name}-0"), format!("{name}-gateway-7d9f8c6b54-x2v4q"));
        tracks.push(gpu(&pod, "NVIDIA L4", 30.0));
        for (series, pod, each) in [
            ("vllm:request_success_total", &pod, 1.0),
            ("vllm:e2e_request_latency_seconds_sum", &pod, 9.0),
            ("vllm:request_queue_time_seconds_sum", &pod, 5.0),
            ("gpuscale_gateway_requests_total", &gateway, part),
            ("gpuscale_gateway_duration_seconds_count", &gateway, part),
            ("gpuscale_gateway_duration_seconds_sum", &gateway, 9.0 * part),
        ] {
            tracks.push(of_pod(series, pod, move |time| time / 2.0 * each));
        }
    }
    let history = history(&tracks, LENGTH, &[]).await;
    let report = json(&format!("report --prometheus {} --since 7h", history.url));
    let [whole, partial] =
        ["whole", "partial"].map(|it| &item(&report, it)["simulated"]["assumptions"]);
    assert!(
        whole.to_string().contains("4.00 s on average") && whole == partial,
        "{whole} {partial}"
    );
}

#[tokio::test]
async fn packing_saves_the_whole_nodes_that_the_free_gpus_of_one_model_add_up_to() {
    let mut tracks = Vec::new();
    // The H100s have 3, 3 and 2 pods, and later 3, 3 and 3. The L4s have too few free to add up.
    for (node, model, gpus, held) in
        [("a", "H100", 8, 3), ("b", "H100", 8, 3), ("c", "H100", 8, 2), ("d", "L4", 8, 1)]
    {
        for index in 0..gpus {
            let labels =
                format!(r#"UUID="GPU-{node}{index}",Hostname="{node}",modelName="{model}""#);
            let pod = format!(r#",namespace="team",pod="{node}-{index}""#);
            let from = match (node, index) {
                ("c", 2) => 4 * HOUR,
                _ if index < held => 0,
                _ => LENGTH,
            };
            for (pod, times, percent) in [("", 0..from, 0.0), (&pod, from..LENGTH, 50.0)] {
                let series = format!("DCGM_FI_DEV_GPU_UTIL{{{labels}{pod}}}");
                tracks.push(track(series, times, move |_| Some(percent)));
            }
        }
    }
    let history = history(&tracks, LENGTH, &[]).await;
    let line =
        format!("report --prometheus {} --since 7h --price H100=4 --price L4=1", history.url);
    let total = &json(&line)["total"];
    assert_within(0.02, &total["unheldGpuHours"], 23.0 * 6.0 - 2.0, "what no pod held");
    assert_within(0.02, &total["packableGpuHours"], 16.0 * 4.0 + 8.0 * 2.0, "what packing saves");
    assert_within(0.02, &total["packableCost"], 320.0, "that in money");
    assert!(gpuscale(&line).1.contains("Packing the pods"));
}
