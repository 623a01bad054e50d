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
        ("lmdeploy", 4),
        ("dynamo-frontend", 3),
        ("tei", 1),
    ] {
        let expected =
            all[..published].iter().map(|(metric, value)| (metric.to_string(), *value)).collect();
        assert_eq!(metrics(&sample(name)), expected, "{name}");
        let merged = format!("{}{}", sample("istio"), sample(name).replace("sglang:", "sglang_"));
        assert_eq!(metrics(&merged), expected, "{name}");
    }
    assert!(Page::read(sample("tgi-idle").as_bytes(), 1 << 20).is_err());
}

#[test]
fn an_engine_with_one_gauge_reads_10_in_flight_and_nothing_else() {
    for name in ["bentoml", "bentoml-runner", "ovms", "mlserver", "istio"] {
        assert_eq!(metrics(&sample(name)), [("requests_in_flight".into(), 10.0)].into(), "{name}");
    }
}

#[test]
fn a_backlog_that_is_not_on_the_page_gives_no_value_and_points_to_the_gateway() {
    let capped = sample("triton-trtllm").replace("} 64", "} 10");
    let left = [("kv_cache_utilization".into(), 50.0), ("requests_running".into(), 6.0)];
    for (page, expected) in [(sample("triton-vllm"), [].into()), (capped, left.into())] {
        assert_eq!(metrics(&page), expected);
        let warnings = Report::from(Page::read(page.as_bytes(), 1 << 20).unwrap()).warnings;
        assert!(warnings.iter().any(|it| it.contains("gpuscale expose")), "{warnings:?}");
    }
}

#[test]
fn trtllm_serve_has_no_queue_of_0_where_it_cannot_be_seen() {
    let page = sample("trtllm-serve");
    let unscheduled = metrics(&page.replace("num_scheduled_requests", "other"));
    assert_eq!(
        (unscheduled.get("requests_waiting"), unscheduled["requests_in_flight"]),
        (None, 10.0)
    );
    let capped = metrics(&page.replace("} 64.0", "} 9.0"));
    assert_eq!((capped.get("requests_waiting"), capped.get("requests_in_flight")), (None, None));
}

#[test]
fn a_triton_that_hands_requests_on_queues_those_with_no_response() {
    let page = "nv_inference_pending_request_count{model=\"m\"} 1\nnv_inference_request_success{model=\"m\"} 50\n\
        nv_inference_first_response_histogram_ms_count{model=\"m\"} 30\n";
    assert_eq!(metrics(page)["requests_waiting"], 21.0);
}

#[test]
fn through_prometheus_two_ports_are_two_engines_unless_one_is_a_proxys() {
    let waiting = |ports: [u16; 2]| {
        let line = |port| {
            format!("vllm:num_requests_waiting{{job=\"a\",instance=\"127.0.0.2:{port}\"}} 3\n")
        };
        metrics(&ports.map(line).concat())["requests_waiting"]
    };
    assert_eq!([[8000, 8001], [8000, 15020]].map(waiting), [6.0, 3.0]);
}

#[test]
fn a_prefill_workers_backlog_counts_once_under_either_name_and_on_any_rank() {
    let page = |names: &[&str]| {
        let line = |name: &&str| {
            format!("sglang:{name}{{tp_rank=\"0\"}} 7\nsglang:{name}{{tp_rank=\"1\"}} 7\n")
        };
        names.iter().map(line).collect::<String>() + "sglang:num_queue_reqs{tp_rank=\"0\"} 2\n"
    };
    let names = ["num_prefill_bootstrap_queue_reqs", "num_prefill_prealloc_queue_reqs"];
    for names in [&names[..1], &names[1..], &names] {
        assert_eq!(metrics(&page(names))["requests_waiting"], 9.0);
    }
}

#[test]
fn engines_add_up_under_any_label_and_two_scrapes_of_one_do_not() {
    let waiting = |labels: [&str; 2]| {
        let line = |labels: &str| format!("vllm:num_requests_waiting{{{labels}}} 3\n");
        metrics(&labels.map(line).concat())["requests_waiting"]
    };
    assert_eq!(waiting([r#"shard="a""#, r#"shard="b""#]), 6.0);
    assert_eq!(waiting([r#"priority="1""#, r#"priority="2""#]), 6.0);
    assert_eq!(
        waiting([r#"job="a",stage="0",replica="0""#, r#"job="a",stage="0",replica="1""#]),
        6.0
    );
    assert_eq!(waiting([r#"job="a",model_name="x""#, r#"job="b",model_name="y""#]), 6.0);
    assert_eq!(waiting([r#"attn_cp_rank="0""#, r#"attn_cp_rank="1""#]), 3.0);
    assert_eq!(waiting([r#"job="a",endpoint="http""#, r#"job="b",app="chat""#]), 3.0);
    assert_eq!(waiting([r#"job="a",replica="0""#, r#"job="a",replica="1""#]), 6.0);
    assert_eq!(waiting([r#"job="a",endpoint="http""#, r#"job="a",endpoint="metrics""#]), 3.0);
    assert_eq!(waiting([r#"prometheus_replica="a""#, r#"prometheus_replica="b""#]), 3.0);
    let relabelled = "tgi_queue_size{job=\"a\",tier=\"x\"} 9 1790000000000\n\
        tgi_queue_size{job=\"a\",tier=\"y\"} 3 1790000015000\n";
    assert_eq!(metrics(relabelled)["requests_waiting"], 3.0);
}

#[test]
fn kserves_port_and_path_come_first_and_istios_port_has_its_own_path() {
    let annotations = [
        ("prometheus.io/port", "9088"),
        ("prometheus.kserve.io/port", "8002"),
        ("prometheus.kserve.io/path", "/stats"),
    ];
    assert!(annotations.iter().all(|(key, _)| ScrapeTarget::is_annotation(key)));
    let target = ScrapeTarget {
        ports: vec![("http-envoy-prom".into(), 15090)],
        annotations: annotations.map(|(key, value)| (key.into(), value.into())).into(),
        ..ScrapeTarget::default()
    };
    let tried =
        Vec::from_iter(target.ports_to_try().unwrap().iter().map(|it| (it.port, it.paths[0])));
    assert_eq!(tried, [(8002, "/stats"), (9088, "/stats"), (15090, "/stats/prometheus")]);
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
            names_engine: false,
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

#[test]
fn on_a_page_of_many_pods_a_flood_costs_its_own_pod_and_past_the_pages_limit_all() {
    let lines = |pod: usize, count: usize| {
        format!("tgi_queue_size{{namespace=\"n\",pod=\"p{pod}\"}} 1\n").repeat(count)
    };
    let pods =
        |page: String| Report::from(Page::read(page.as_bytes(), 1 << 28).unwrap()).pods.len();
    assert_eq!(pods(lines(0, 1_600_000) + &lines(1, 1)), 1);
    assert_eq!(pods((0..160).map(|pod| lines(pod, 10_000)).collect()), 0);
}
