//! Engines' pages, and where they are looked for.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use gpuscale_core::cluster::{ScrapeTarget, ScrapeTargetError};
use gpuscale_core::parse::Page;
use gpuscale_core::query::Report;

fn metrics(page: &str) -> BTreeMap<String, f64> {
    let mut pods = Report::from(Page::read(page.as_bytes(), 1 << 20).unwrap()).pods;
    assert_eq!((pods.len(), &*pods[0].namespace, &*pods[0].pod), (1, "", ""));
    pods.remove(0).metrics
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/engines/{name}.prom", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn each_engines_page_reads_6_running_and_4_waiting() {
    let all = [
        ("requests_waiting", 4.0),
        ("requests_running", 6.0),
        ("requests_in_flight", 10.0),
        ("kv_cache_utilization", 50.0),
    ];
    for (name, published) in [
        ("vllm-v0", 4),
        ("vllm-v1", 4),
        ("sglang", 4),
        ("triton-trtllm", 4),
        ("trtllm-serve", 4),
        ("nim", 4),
        ("tgi", 3),
        ("llamacpp", 3),
        ("triton", 1),
    ] {
        let expected =
            all[..published].iter().map(|(metric, value)| (metric.to_string(), *value)).collect();
        assert_eq!(metrics(&sample(name)), expected, "{name}");
        let merged = format!(
            "istio_requests_total{{version=\"v1\"}} 3\n{}",
            sample(name).replace("sglang:", "sglang_")
        );
        assert_eq!(metrics(&merged), expected, "{name}");
    }
    assert!(Page::read(sample("tgi-idle").as_bytes(), 1 << 20).is_err());
}

#[test]
fn series_that_repeat_or_break_down_one_queue_count_once() {
    let page = "sglang:num_queue_reqs{priority=\"\"} 5\nsglang:num_queue_reqs{priority=\"1\"} 2\nsglang:num_queue_reqs{priority=\"2\"} 3\n";
    assert_eq!(metrics(page)["requests_waiting"], 5.0);
    let page = "vllm:gpu_cache_usage_perc 0.4\nvllm:kv_cache_usage_perc{pid=\"1\"} 0\nvllm:kv_cache_usage_perc{pid=\"2\"} 0.4\n";
    assert_eq!(metrics(page)["kv_cache_utilization"], 40.0);
}

#[test]
fn a_total_with_a_bad_part_is_absent_and_not_too_low() {
    for bad in ["NaN", "-1", "+Inf"] {
        let page = format!(
            "vllm:num_requests_running{{engine=\"0\"}} 3\nvllm:num_requests_running{{engine=\"1\"}} {bad}\nvllm:num_requests_waiting 2\n"
        );
        assert_eq!(metrics(&page), [("requests_waiting".into(), 2.0)].into(), "{bad}");
    }
}

#[test]
fn through_prometheus_an_engine_cannot_claim_another_pod() {
    let page = "vllm:num_requests_running{namespace=\"a\",pod=\"own\",exported_namespace=\"b\",exported_pod=\"other\"} 9\n";
    let pods = Report::from(Page::read(page.as_bytes(), 1 << 20).unwrap()).pods;
    assert_eq!((pods.len(), &*pods[0].namespace, &*pods[0].pod), (1, "a", "own"));
}

#[test]
fn on_the_hosts_network_only_declared_ports_are_tried() {
    let ports = |host_network, key: &str, value: &str| {
        let ports = vec![("http".into(), 8000), ("metrics".into(), 8002)];
        let target = ScrapeTarget {
            ip: None,
            host_network,
            ports,
            annotations: vec![(key.into(), value.into())],
        };
        target.ports_to_try().map(|ports| ports.iter().map(|it| it.port).collect::<Vec<_>>())
    };
    assert_eq!(ports(false, "prometheus.io/port", "10255"), Ok(vec![10255, 8002, 8000]));
    assert_eq!(ports(true, "prometheus.io/port", "10255"), Ok(vec![8002, 8000]));
    assert_eq!(ports(true, "gpuscale.dev/port", "10255"), Err(ScrapeTargetError::BadPort));
    assert_eq!(ports(true, "gpuscale.dev/port", "http"), Ok(vec![8000]));
    assert_eq!(ports(false, "gpuscale.dev/port", "80@127.9.9.9"), Err(ScrapeTargetError::BadPort));
}

#[test]
fn an_engine_with_a_flood_of_series_has_no_readings() {
    let has_engine = |count| {
        Page::read_own("tgi_queue_size 1\n".repeat(count).as_bytes(), 1 << 20, ("n", "p"), &[])
            .unwrap()
            .has_engine()
    };
    assert!(has_engine(10_000) && !has_engine(10_001));
}
