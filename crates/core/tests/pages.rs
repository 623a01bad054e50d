//! Whole pages, from bytes to each pod's values.
#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::{fs, path::Path};

use gpuscale_core::parse::Page;
use gpuscale_core::parse::{DISCOVERED_LIMIT, PageError};
use gpuscale_core::query::Report;

const UTIL: &str = "DCGM_FI_DEV_GPU_UTIL";

fn report(page: impl AsRef<[u8]>) -> Report {
    Page::read(page.as_ref(), DISCOVERED_LIMIT).unwrap().into()
}

fn value(report: &Report, pod: &str, metric: &str) -> Option<f64> {
    report.pods.iter().find(|entry| entry.pod == pod)?.metrics.get(metric).copied()
}

fn warns(report: &Report, text: &str) -> bool {
    report.warnings.iter().any(|warning| warning.contains(text))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn case(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name))
        .unwrap()
}

fn case_names() -> Vec<String> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap();
    let names: Vec<String> = files
        .filter_map(|file| {
            Some(file.unwrap().file_name().to_str()?.strip_suffix(".prom")?.to_owned())
        })
        .collect();
    assert!(names.len() >= 14);
    names
}

#[test]
fn every_case_gives_its_expected_values() {
    for name in case_names() {
        let report = report(case(&format!("{name}.prom")));
        let expected: serde_json::Value =
            serde_json::from_str(&case(&format!("{name}.json"))).unwrap();
        for row in expected["expect"].as_array().unwrap() {
            let pod = report
                .pods
                .iter()
                .find(|pod| row["namespace"] == pod.namespace && row["pod"] == pod.pod);
            let value =
                pod.and_then(|pod| pod.metrics.get(row["metric"].as_str().unwrap()).copied());
            assert_eq!(value, row["value"].as_f64(), "{name}: {row}");
        }
    }
}

#[test]
fn doubtful_cases_warn_and_sound_ones_do_not() {
    for (name, text) in [
        ("empty-pod-labels", "47% busy"),
        ("int64-blank-sentinel", "blank value"),
        ("util-out-of-range", "outside the possible range"),
        ("mig-ratio-above-one", "clamped"),
        ("timeslice-same-value", "shared by 3 pods"),
        ("timeslice-per-process", "value of DCGM_FI_PROF_GR_ENGINE_ACTIVE"),
        ("nan-and-inf", "NaN"),
        ("profiling-stuck-at-zero", "stays at exactly 0"),
    ] {
        assert!(warns(&report(case(&format!("{name}.prom"))), text), "{name}");
    }
    for name in
        ["federated-exported-pod", "v1-lowercase-twice", "mig-no-gpu-util", "amd-prefix-zero-uuid"]
    {
        assert_eq!(report(case(&format!("{name}.prom"))).warnings, [""; 0], "{name}");
    }
}

#[test]
fn other_spellings_of_a_page_read_the_same() {
    for name in case_names() {
        let clean = case(&format!("{name}.prom"));
        let exemplars = clean.lines().map(|l| {
            format!("{} # {{id=\"a}}b\"}} 1\n", l.replace(" 1790000000000", " 1790000000.000"))
        });
        let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
        for (form, page) in [
            ("CRLF", clean.replace('\n', "\r\n").into_bytes()),
            ("BOM", format!("\u{feff}{clean}").into_bytes()),
            ("UTF-16", utf16.collect()),
            ("gzip", gzip(clean.as_bytes())),
            ("OpenMetrics", (exemplars.collect::<String>() + "# EOF\n").into_bytes()),
            ("no final newline", clean.trim_end().as_bytes().to_vec()),
            ("escapes", clean.replace('{', r#"{note="a \"b\", pod=\"c\"} \\","#).into_bytes()),
            ("spaces", clean.replace('{', " { ").replace("\"}", "\" , }\t").into_bytes()),
        ] {
            assert_eq!(report(page), report(&clean), "{name} with {form}");
        }
    }
}

#[test]
fn a_broken_line_is_skipped_and_reported() {
    let good = format!("{UTIL}{{UUID=\"a\",namespace=\"n\",pod=\"p\"}} 40\n");
    let many: String = (0..129).map(|n| format!("l{n}=\"x\",")).collect();
    for (line, why) in [
        (format!("{UTIL}{{UUID=\"b\",pod=\"p 90").into_bytes(), "labels"),
        (format!("{UTIL}{{UUID=\"b\"}} 9,5").into_bytes(), "not a number"),
        (format!("{UTIL}{{UUID=\"b\"}} 9 soon").into_bytes(), "timestamp"),
        (format!("{UTIL}{{{many}}} 9").into_bytes(), "128 labels"),
        (format!("{UTIL}{{a=\"{}\"}} 9", "x".repeat(65536)).into_bytes(), "64 KiB"),
        (b"x{a=\"\xff\"} 1".to_vec(), "UTF-8"),
    ] {
        let report = report([good.as_bytes(), &line].concat());
        assert_eq!(value(&report, "p", UTIL), Some(40.0));
        assert!(warns(&report, "skipped line 2") && warns(&report, why), "{:?}", report.warnings);
    }
}

#[test]
fn what_is_not_a_page_is_refused_by_name() {
    let error = |bytes: &[u8]| Page::read(bytes, 1 << 20).unwrap_err();
    let zipped = gzip(case("mig-no-gpu-util.prom").as_bytes());
    assert_eq!(error(b""), PageError::Empty);
    assert_eq!(error(b"\xef\xbb\xbf \r\n"), PageError::Empty);
    assert_eq!(error(b"# HELP a b\n"), PageError::NoSamples);
    assert_eq!(error(b"<!DOCTYPE html>\n<body>\nError 404\n</body>"), PageError::Html);
    assert_eq!(error(&(0..=255).collect::<Vec<u8>>()), PageError::Binary);
    assert!(matches!(error(b"{\"status\": \"ok\"}"), PageError::NotMetrics(_)));
    assert_eq!(error(&zipped[..zipped.len() - 4]), PageError::Gzip);
    assert_eq!(error(&vec![b'#'; 2 << 20]), PageError::TooLarge { limit: 1 << 20 });
    assert_eq!(error(&gzip(&vec![b'#'; 2 << 20])), PageError::TooLarge { limit: 1 << 20 });
}

#[test]
fn a_flood_of_names_is_cut_short_and_spares_listed_fields() {
    let line = |name: &str| format!("{name}{{UUID=\"a\",namespace=\"n\",pod=\"p\"}} 7\n");
    let report =
        report((0..1100).map(|n| line(&format!("DCGM_FI_X{n}"))).collect::<String>() + &line(UTIL));
    assert_eq!(value(&report, "p", "DCGM_FI_X999"), Some(7.0));
    assert_eq!(value(&report, "p", "DCGM_FI_X1000"), None);
    assert_eq!(value(&report, "p", UTIL), Some(7.0));
    assert_eq!(report.warnings.len(), 21);
    assert!(warns(&report, "80 more"));
}

#[test]
fn a_device_counts_once_however_many_containers_and_shares_name_it() {
    let report = report(
        r#"DCGM_FI_DEV_FB_USED{UUID="a",namespace="n",pod="p",container="x",vgpu="0"} 100
        DCGM_FI_DEV_FB_USED{UUID="a",namespace="n",pod="p",container="x",vgpu="1"} 100
        DCGM_FI_DEV_FB_USED{UUID="a",namespace="n",pod="p",container="y"} 100
        dcgm_fb_used{uuid="a",pod_namespace="n",pod_name="p"} 100
        DCGM_FI_DEV_FB_USED{UUID="b",namespace="n",pod="p"} 5"#,
    );
    assert_eq!(value(&report, "p", "gpu_memory_used_mib"), Some(105.0));
}

#[test]
fn each_kind_of_field_has_its_own_aggregation() {
    for (field, expected) in [
        ("DEV_GPU_TEMP", 60.0),
        ("DEV_POWER_USAGE", 100.0),
        ("DEV_POWER_USAGE_INSTANT", 100.0),
        ("PROF_NVLINK_TX_BYTES", 100.0),
        ("DEV_FB_FREE", 100.0),
        ("DEV_SM_CLOCK", 50.0),
        ("DEV_FAN_SPEED", 50.0),
        ("DEV_TOTAL_ENERGY_CONSUMPTION_total", 50.0),
    ] {
        let line = |gpu: u8, value: u8| {
            format!("DCGM_FI_{field}{{gpu=\"{gpu}\",namespace=\"n\",pod=\"p\"}} {value}\n")
        };
        let name = format!("DCGM_FI_{}", field.trim_end_matches("_total"));
        assert_eq!(
            value(&report(line(0, 40) + &line(1, 60)), "p", &name),
            Some(expected),
            "{field}"
        );
    }
}

#[test]
fn blanks_and_impossible_values_are_dropped_and_their_neighbours_kept() {
    let energy = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION";
    for (field, raw, expected) in [
        (energy, "2147483634", None),
        (energy, "2147483636", Some(2147483636.0)),
        (energy, "140737488355330", None),
        (energy, "1e300", None),
        ("DCGM_FI_DEV_POWER_USAGE", "-1", None),
        ("DCGM_FI_DEV_GPU_TEMP", "65535", None),
        ("DCGM_FI_PROF_PIPE_FP16_ACTIVE", "1.51", None),
        (UTIL, "150", Some(100.0)),
        (UTIL, "151", None),
    ] {
        let report = report(format!("{field}{{UUID=\"a\",namespace=\"n\",pod=\"p\"}} {raw}"));
        assert_eq!(value(&report, "p", field), expected, "{field} {raw}");
    }
}

#[test]
fn gpu_util_on_a_mig_slice_is_dropped() {
    let report = report(
        r#"DCGM_FI_DEV_GPU_UTIL{UUID="a",GPU_I_ID="1",namespace="n",pod="p"} 99
        DCGM_FI_PROF_GR_ENGINE_ACTIVE{UUID="a",GPU_I_ID="1",namespace="n",pod="p"} 0"#,
    );
    assert_eq!(
        (value(&report, "p", UTIL), value(&report, "p", "gpu_utilization")),
        (None, Some(0.0))
    );
}

#[test]
fn a_former_owner_that_federation_still_repeats_is_dropped() {
    let report = report(
        r#"DCGM_FI_DEV_GPU_UTIL{UUID="a",namespace="n",pod="old"} 90 1790000000000
        DCGM_FI_DEV_GPU_UTIL{UUID="a",namespace="n",pod="new"} 10 1790000030001
        DCGM_FI_DEV_GPU_UTIL{UUID="b",namespace="n",pod="slow"} 20 1790000000000"#,
    );
    assert_eq!(
        ["old", "new", "slow"].map(|pod| value(&report, pod, UTIL)),
        [None, Some(10.0), Some(20.0)]
    );
}

#[test]
fn the_exporters_own_pod_is_never_an_owner() {
    let report = report(
        r#"DCGM_FI_DEV_GPU_UTIL{UUID="a",instance="1",namespace="m",pod="e1",exported_namespace="n",exported_pod="p"} 9
        DCGM_FI_DEV_GPU_UTIL{UUID="b",instance="1",namespace="m",pod="e1"} 0
        DCGM_FI_DEV_GPU_UTIL{UUID="c",instance="2",namespace="m",pod="nvidia-dcgm-exporter-x"} 0
        DCGM_FI_DEV_GPU_UTIL{UUID="d",instance="3",namespace="n",pod="q"} 5
        dcgm_gpu_utilization{uuid="e",instance="4",namespace="m",pod="node-exporter-x",pod_namespace="n",pod_name="r"} 5
        DCGM_FI_DEV_GPU_UTIL{UUID="f",namespace="n",pod="video-metrics-exporter"} 5"#,
    );
    assert_eq!(
        report.pods.iter().map(|pod| pod.pod.as_str()).collect::<Vec<_>>(),
        ["p", "q", "r", "video-metrics-exporter"]
    );
}

#[test]
fn amd_partitions_are_devices_and_only_the_first_has_activity() {
    let report = report(
        r#"gpu_gfx_activity{hostname="h",gpu_id="0",gpu_partition_id="0",namespace="n",pod="p"} 80
        gpu_gfx_activity{hostname="h",gpu_id="0",gpu_partition_id="1",namespace="n",pod="p"} 0
        gpu_used_vram{hostname="h",gpu_id="0",gpu_partition_id="0",namespace="n",pod="p"} 10
        gpu_used_vram{hostname="h",gpu_id="0",gpu_partition_id="1",namespace="n",pod="p"} 20"#,
    );
    assert_eq!(value(&report, "p", "gpu_utilization"), Some(80.0));
    assert_eq!(value(&report, "p", "gpu_memory_used_mib"), Some(30.0));
}

#[test]
fn page_contents_reach_warnings_short_and_escaped() {
    let report = report(format!("{UTIL}{{UUID=\"\x1b[2J\\n{}\"}} NaN", "x".repeat(5000)));
    assert!(warns(&report, r"\u{1b}[2J\n"));
    assert!(report.warnings.iter().all(|w| w.len() < 300 && !w.contains(char::is_control)));
}

#[test]
fn a_page_of_more_gpus_than_any_cluster_has_is_refused() {
    let page = String::from_iter((0..300_001).map(|gpu| format!("{UTIL}{{UUID=\"{gpu}\"}} 5\n")));
    assert!(matches!(Page::read(page.as_bytes(), 1 << 30), Err(PageError::TooManyDevices)));
}
