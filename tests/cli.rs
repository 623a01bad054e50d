//! The commands that need no cluster.
#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const PAGE: &str = include_str!("../examples/dcgm-exporter.prom");

/// The exit status, stdout and stderr.
fn gpuscale(arguments: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Inspects a URL that gives this response and then closes, or with `None` never answers.
fn inspect_response(response: Option<Vec<u8>>) -> (i32, String, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:secret@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
        let _ = match response {
            Some(response) => stream.write_all(&response),
            None => stream.read_to_end(&mut Vec::new()).map(drop),
        };
    });
    gpuscale(&["inspect", &url], b"")
}

#[test]
fn inspect_prints_json_with_each_pods_values_and_what_was_dropped() {
    let (status, out, _) = gpuscale(&["inspect", "-", "-o", "json"], PAGE.as_bytes());
    let report: Value = serde_json::from_str(&out).unwrap();
    let metrics = json!({
        "DCGM_FI_DEV_FB_USED": 122000.0, "DCGM_FI_DEV_GPU_UTIL": 45.0, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0.43,
        "gpu_memory_used_mib": 122000.0, "gpu_utilization": 45.0,
    });
    assert_eq!(
        (status, &report["pods"][0]),
        (0, &json!({"namespace": "chat", "pod": "llm-7d9f8-abcde", "metrics": metrics}))
    );
    assert!(report["warnings"][0].as_str().unwrap().contains("NaN"));
}

#[test]
fn the_manual_shows_what_inspect_prints() {
    let (status, out, _) = gpuscale(&["inspect", "examples/dcgm-exporter.prom"], b"");
    assert_eq!(status, 0);
    assert!(
        out.starts_with("NAMESPACE") && include_str!("../docs/commands.md").contains(&out),
        "{out}"
    );
}

#[test]
fn inspect_names_what_is_wrong_with_its_input() {
    let folder = tempfile::tempdir().unwrap();
    let huge = folder.path().join("huge");
    std::fs::File::create(&huge).unwrap().set_len((256 << 20) + 1).unwrap();
    for (source, input, cause) in [
        ("-", &b""[..], "is empty"),
        ("-", b"<html></html>", "is HTML"),
        ("-", b"\x00\x01\xfe\xff", "binary data"),
        ("no-such-file", b"", "no-such-file"),
        (huge.to_str().unwrap(), b"", "256 MiB"),
    ] {
        let (status, out, error) = gpuscale(&["inspect", source], input);
        assert_eq!((status, out.as_str(), error.lines().count()), (1, "", 1), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_page_over_http_reads_as_the_file_does() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(PAGE.as_bytes()).unwrap();
    let (zipped, bare) = (encoder.finish().unwrap(), PAGE.trim_end());
    let large = "# filler\n".repeat(200_000) + PAGE;
    for response in [
        [b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n".as_slice(), &zipped].concat(),
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{bare}", bare.len()).into_bytes(),
        format!("HTTP/1.0 200 OK\r\n\r\n{large}").into_bytes(),
    ] {
        assert_eq!(inspect_response(Some(response)), gpuscale(&["inspect", "-"], PAGE.as_bytes()));
    }
}

#[test]
fn a_page_that_does_not_arrive_whole_is_not_used() {
    for (head, body, cause) in [
        ("200 OK\r\nContent-Length: 99999", PAGE.to_owned(), "cut off"),
        (
            "200 OK\r\nTransfer-Encoding: chunked",
            format!("{:x}\r\n{PAGE}\r\n", PAGE.len()),
            "cut off",
        ),
        ("200 OK", PAGE[..PAGE.len() - 3].to_owned(), "cut off"),
        ("200 OK\r\nContent-Type: application/openmetrics-text", PAGE.to_owned(), "cut off"),
        ("200 OK\r\nContent-Length: 999999999", String::new(), "256 MiB"),
        ("302 Found\r\nLocation: /other", String::new(), "redirect"),
        ("503 Service Unavailable", PAGE.to_owned(), "HTTP 503"),
    ] {
        let (status, out, error) =
            inspect_response(Some(format!("HTTP/1.1 {head}\r\n\r\n{body}").into_bytes()));
        assert_eq!((status, out.as_str()), (1, ""), "{head}");
        assert!(error.contains(cause) && !error.contains("secret"), "{head}: {error}");
    }
    assert!(inspect_response(None).2.contains("within 5 s"));
}

#[test]
fn wrong_usage_exits_with_2_and_says_why() {
    for (flag, cause) in [
        ("--window=2m", "from 1s to 60s"),
        ("--alias=mine=gpu_utilisation", "did you mean gpu_utilization?"),
        ("--exporter=localhost:9400", "expected a URL"),
        ("--read-interval=45s", "--max-age is shorter"),
    ] {
        let (status, _, error) =
            gpuscale(&["server", "--tls-cert-file=c", "--tls-private-key-file=k", flag], b"");
        assert_eq!(status, 2, "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn with_no_usable_cluster_there_is_one_clear_line() {
    let folder = tempfile::tempdir().unwrap();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{closed}")}}],
    });
    let [good, bad, missing] =
        ["good", "bad", "missing"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&good, config.to_string()).unwrap();
    std::fs::write(&bad, "users: [secret\n}").unwrap();
    for command in ["top", "doctor"] {
        for (file, context, cause) in [
            (&good, "c", "cannot reach the cluster: Connection refused"),
            (&good, "other", "no context \"other\""),
            (&bad, "c", "cannot use the kubeconfig"),
            (&missing, "c", "missing"),
        ] {
            let (status, out, error) =
                gpuscale(&[command, "--kubeconfig", file, "--context", context], b"");
            assert!(
                (status, &*out, error.lines().count()) == (1, "", 1)
                    && error.contains(cause)
                    && !error.contains("secret"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_closed_pipe_is_met_with_silence() {
    for line in [
        "completion bash",
        "migrate tests/cluster/manifests/v2beta1.yaml",
        "inspect examples/dcgm-exporter.prom",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_gpuscale"))
            .args(line.split(' '))
            .stdout(writer)
            .output()
            .unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]), "{line}");
    }
}

#[cfg(unix)]
#[test]
fn under_the_plugins_name_it_calls_itself_kubectl_gpuscale() {
    use std::os::unix::process::CommandExt;
    let output = Command::new(env!("CARGO_BIN_EXE_gpuscale"))
        .arg0("/bin/kubectl-gpuscale")
        .args(["top", "--help"])
        .output();
    assert!(
        String::from_utf8(output.unwrap().stdout).unwrap().contains("Usage: kubectl gpuscale top")
    );
    assert!(gpuscale(&["completion", "zsh"], b"").1.contains("--sort-by"));
}

#[test]
fn migrate_prints_nothing_of_a_stream_with_an_error() {
    let (status, out, error) = gpuscale(&["migrate", "-"], b"a: 1\n---\nb: [\n");
    assert!((status, &*out) == (1, "") && error.contains("standard input: line "), "{error}");
}

#[test]
fn replay_prints_what_the_manual_shows_and_json() {
    let line =
        "replay examples/trace.csv.gz --slots 8 --cold-start 2m --queue-wait 2s --percentile 99";
    let (_, out, _) = gpuscale(&line.split(' ').collect::<Vec<_>>(), b"");
    assert!(
        include_str!("../docs/replay.md").contains(&format!("$ gpuscale {line}\n{out}```")),
        "{out}"
    );
    let (status, out, error) = gpuscale(
        &["replay", "-", "--policy=static", "-o", "json"],
        b"timestamp,duration\n0,1\n659,1\n",
    );
    let result = json!({"policy": "static", "gpuHours": 0.1, "latePercent": 0.0, "coldPercent": 0.0, "podStarts": 0});
    assert_eq!(
        (status, serde_json::from_str::<Value>(&out).unwrap()),
        (0, json!({"results": [result]}))
    );
    assert!(error.contains("The first 5 minutes are not scored"), "{error}");
}

#[test]
fn replay_bills_whole_nodes_for_the_baselines_too() {
    let replay = |flags: &str| {
        let line = format!("replay - --policy=gpuscale,static,hpa-requests -o json {flags}");
        gpuscale(&line.split(' ').collect::<Vec<_>>(), b"timestamp,duration\n0,1\n659,1\n")
    };
    let (_, out, _) = replay("--gpus-per-node 8");
    let results = serde_json::from_str::<Value>(&out).unwrap()["results"].take();
    let hours = |it: &Value| (it["gpuHours"].as_f64(), it["billedGpuHours"].as_f64());
    assert!(results.as_array().unwrap().iter().map(hours).eq([(Some(0.1), Some(0.8)); 3]), "{out}");
    assert!(replay("--gpus-per-node 0").2.contains("--gpus-per-node"));
    assert!(replay("--node-start 1m").2.contains("--gpus-per-node"));
}

#[test]
fn replay_keeps_a_schedule_by_the_traces_own_clock() {
    let replay = |entry: &str| {
        let trace = b"timestamp,duration\n2027-01-04T06:00:00Z,1\n2027-01-04T08:04:59Z,1\n";
        gpuscale(&["replay", "-", "--policy=gpuscale", "-o", "json", "--schedule", entry], trace)
    };
    let hours = |entry: &str| {
        let results = serde_json::from_str::<Value>(&replay(entry).1).unwrap();
        results["results"][0]["gpuHours"].as_f64().unwrap().round()
    };
    let entry = |rest: &str| format!("{{start: 0 8 * * 1-5, end: 30 8 * * 1-5, {rest}}}");
    assert_eq!(hours(&entry("minReplicas: 11, timeZone: Europe/Berlin")), 7.0);
    assert_eq!(hours(&entry("minReplicas: 11, timeZone: America/Lima")), 2.0);
    for (rest, complaint) in [
        ("minReplicas: 2, timezone: UTC", "unknown field `timezone`"),
        ("minReplicas: 2, timeZone: Berlin", "is not the name of a zone"),
        ("minReplicas: 65", "is not from 1 to 64"),
        ("timeZone: UTC", "missing field `minReplicas`"),
    ] {
        assert!(replay(&entry(rest)).2.contains(complaint), "{complaint}");
    }
}

#[test]
fn replay_lets_a_workload_sleep_only_behind_a_gateway() {
    let replay = |flags: &str| {
        let line = format!("replay - --policy=gpuscale -o json --cold-start 1m {flags}");
        let trace = b"timestamp,duration\n0,1\n7200,1\n7400,1\n";
        gpuscale(&line.split(' ').collect::<Vec<_>>(), trace)
    };
    let (_, out, _) = replay("--routing gateway --min-replicas 0 --idle-timeout 10m");
    let result = &serde_json::from_str::<Value>(&out).unwrap()["results"][0];
    assert!(result["coldPercent"] == 50.0 && result["gpuHours"].as_f64() < Some(0.3), "{result}");
    assert!(replay("--min-replicas 0").2.contains("needs --routing gateway"));
    assert!(replay("--routing gateway --idle-timeout 1m").2.contains("needs --min-replicas 0"));
}

#[test]
fn replay_holds_a_batching_engine_to_limits_on_its_tokens() {
    let replay = |flags: &str| {
        let line = format!("replay - --policy=static -o json {flags}");
        let trace = b"timestamp,input_tokens,output_tokens\n0,1000,100\n659,1000,100\n";
        let (status, out, error) = gpuscale(&line.split(' ').collect::<Vec<_>>(), trace);
        match status {
            0 => serde_json::from_str::<Value>(&out).unwrap()["results"][0]["latePercent"]
                .to_string(),
            _ => error,
        }
    };
    assert_eq!(replay("--engine batching --first-token 70ms --time-per-token 17ms"), "0.0");
    assert_eq!(replay("--engine batching --first-token 60ms"), "100.0");
    assert_eq!(
        replay("--engine batching --time-per-token 17ms --step-time-per-answer 600.5us"),
        "100.0"
    );
    assert!(replay("--time-per-token 50ms").contains("--time-per-token needs --engine batching"));
    assert!(replay("--engine batching --output-token-time 9ms").contains("need --engine slots"));
}

#[test]
fn replay_refuses_a_trace_that_its_memory_cannot_simulate() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"time,rps,duration\n0,2000,5\n600,2000,5\n").unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 1300000 && exec "$0" replay "$1" --routing gateway"#]);
    let output = command.arg(env!("CARGO_BIN_EXE_gpuscale")).arg(file.path()).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && error.contains("simulate 2400000 requests"),
        "{error}"
    );
}
