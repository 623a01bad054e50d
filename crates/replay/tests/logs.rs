//! The logs of proxies and engines, in the forms in which people get them.
#![allow(clippy::unwrap_used)]

use gpuscale_replay::trace::{Log, Options, Sizes, Trace};

const SIZES: Sizes = Sizes::Durations { input_token: 0.001, output_token: 0.1 };
/// Each request's start and end as `MM:SS`, and its seconds.
const REQUESTS: [(&str, &str, u32); 3] =
    [("00:10", "00:12", 2), ("00:00", "01:30", 90), ("10:00", "10:05", 5)];

const NGINX: &str =
    r#"10.0.0.1 - - [01/Apr/2026:08:END +0000] "METHOD PATH HTTP/1.1" 200 5 "-" "AGENT""#;
const INGRESS: &str = " 57 SECONDS.000 [llm-chat-80] [] 10.0.0.2:80 5 0.001 200 a1";
const GIN: &str = r#"[GIN] 2026/04/01 - 08:END | 200 |   SECONDSs |  10.0.0.1 | METHOD     "PATH""#;
const ENVOY: &str = r#"[2026-04-01T08:START.000Z] "METHOD PATH HTTP/1.1" 200 - "#;
const OF_ISTIO: &str =
    r#"via_upstream - "-" 9 5 SECONDS000 1 "-" "AGENT" "a1" "chat" "10.0.0.2:80" inbound|80|| - -"#;
const JSON: &str =
    r#"{"time":"2026-04-01T08:END+00:00","request":"METHOD PATH HTTP/1.1","request_time":SECONDS}"#;

fn line(form: &str, (start, end, seconds): (&str, &str, u32), request: [&str; 3]) -> String {
    let seconds = seconds.to_string();
    let names = ["START", "END", "SECONDS", "METHOD", "PATH", "AGENT"];
    let values = [start, end, &seconds].into_iter().chain(request);
    names.iter().zip(values).fold(format!("{form}\n"), |line, (name, it)| line.replace(name, it))
}

fn log(form: &str) -> String {
    REQUESTS.map(|it| line(form, it, ["POST", "/v1/chat/completions", "curl/8"])).concat()
}

/// The samples are of different days.
fn read_with(text: &str, columns: &[&str], upstreams: &[&str]) -> Result<Trace, String> {
    let options = Options {
        columns: columns.iter().map(|it| it.parse().unwrap()).collect(),
        upstreams: upstreams.iter().map(|it| it.to_string()).collect(),
        ..Options::new(SIZES)
    };
    Log::read(text.as_bytes(), &options)
        .map(|log| Trace { beginning: 0, ..log.trace })
        .map_err(|error| error.to_string())
}

fn read(text: &str) -> Result<Trace, String> {
    read_with(text, &[], &[])
}

fn plain() -> Result<Trace, String> {
    Ok(read("timestamp,duration\n0,90\n10,2\n600,5\n").unwrap())
}

fn forms() -> Vec<String> {
    let coloured = "[GIN] 2026/04/01 - 08:END |\x1b[97;42m 200 \x1b[0m| SECONDSs | ::1 |\x1b[97;46m METHOD \x1b[0m \"PATH\"";
    let caddy = r#"{"level":"info","ts":"2026-04-01T08:ENDZ","msg":"handled request","request":{"method":"METHOD","uri":"PATH","headers":{"User-Agent":["AGENT"]}},"duration":SECONDS,"resp_headers":{}}"#;
    vec![
        format!("{NGINX}{INGRESS}"),
        format!("{NGINX} SECONDS.000"),
        format!(r#"{NGINX} "10.0.0.123" 1790000000.123 0.001 SECONDS.000 ."#),
        format!(r#"{NGINX} "-" rt=SECONDS.000 uct="0.000""#),
        format!(
            r#"{} 7 "chat@kubernetes" "http://10.0.0.2:80" SECONDS000ms"#,
            NGINX.replace("END", "START")
        ),
        format!(r#"{ENVOY}9 5 SECONDS000 1 "-" "AGENT" "a1" "chat" "10.0.0.2:80""#),
        format!("{ENVOY}{OF_ISTIO}"),
        GIN.into(),
        coloured.into(),
        JSON.into(),
        caddy.into(),
    ]
}

#[test]
fn each_format_gives_the_arrivals_whatever_is_before_and_between_its_lines() {
    let prefixes = [
        "",
        "[pod/chat-0/proxy] ",
        "2026-04-01T09:00:00.1Z stdout F ",
        "Apr 01 09:00:00 host ollama[7]: ",
    ];
    let messages = "I0401 08:00:00.1 7 main.go:1] started\n\ninfo\tads\t{\"nonce\": 1}\n{\"level\":\"warn\",\"msg\":\"slow\"}\r\n";
    for (form, prefix) in forms().iter().flat_map(|form| prefixes.map(|it| (form, it))) {
        let log = log(&format!("{prefix}{form}"));
        assert_eq!(read(&log), plain(), "{log}");
        assert_eq!(read(&log.replace('\n', "\r")), plain(), "{log}");
        assert_eq!(
            read(&format!("{messages}{}", log.replace('\n', &format!("\r\n{messages}")))),
            plain(),
            "{log}"
        );
    }
}

#[test]
fn what_the_gateway_takes_for_passive_is_no_request() {
    let passive = [
        ["GET", "/health?full=1"],
        ["GET", "/api/tags"],
        ["HEAD", "/"],
        ["GET", "/"],
        ["POST", "/api/pull"],
        ["POST", "/grpc.health.v1.Health/Check"],
    ];
    for form in forms() {
        let at = ("20:00", "20:01", 1);
        let others =
            passive.map(|[method, path]| line(&form, at, [method, path, "curl/8"])).concat();
        assert_eq!(read(&(log(&form) + &others)), plain(), "{form}");
        assert!(read(&others).unwrap_err().contains("6 health checks"), "{form}");
        let count =
            |request| read(&(log(&form) + &line(&form, at, request))).unwrap().requests.len();
        assert_eq!(count(["GET", "/generate?prompt=a", "curl/8"]), 4, "{form}");
        assert_eq!(
            count(["GET", "/up", "kube-probe/1.33"]),
            if form.contains("AGENT") { 3 } else { 4 }
        );
    }
}

#[test]
fn a_log_of_several_services_needs_the_workloads_name() {
    for (form, own, other) in [
        (format!("{NGINX}{INGRESS}"), "llm-chat-80", "shop-web-80"),
        (format!("{ENVOY}{OF_ISTIO}"), "inbound|80||", "PassthroughCluster"),
        (
            forms().into_iter().find(|it| it.contains("@")).unwrap(),
            "chat@kubernetes",
            "shop@kubernetes",
        ),
    ] {
        let both = log(&form) + &log(&form.replace(own, other));
        let error = read(&both).unwrap_err();
        assert!([own, other, "--upstream"].iter().all(|it| error.contains(it)), "{error}");
        assert_eq!(read_with(&both, &[], &[own]), plain());
        assert!(read_with(&both, &[], &["chat"]).unwrap_err().contains(own));
    }
    let form = format!("{NGINX}{INGRESS}");
    assert_eq!(read(&(log(&form) + &log(&form.replace("llm-chat-80", "")))), plain());
}

#[test]
fn a_time_can_be_named_as_a_start_or_an_end() {
    assert_eq!(read_with("at,duration\n90,90\n12,2\n605,5\n", &["end=at"], &[]), plain());
    assert_eq!(read("end_time,duration\n90,90\n12,2\n605,5\n"), plain());
    assert_eq!(
        read("msec,request_time\n1790000090.000,90\n1790000012.000,2\n1790000605.000,5\n"),
        plain()
    );
    let arrivals = "timestamp,request_time\n0,90\n10,2\n600,5\n";
    assert_eq!(read_with(arrivals, &["start=timestamp"], &[]), plain());
    assert_eq!(read(&arrivals.replace("timestamp", "start_time")), plain());
}

#[test]
fn lists_are_columns_also_in_several_runs() {
    let first = r#"{"burstiness": Infinity, "p99": NaN, "duration": 9, "start_times": [0, 10], "input_lens": [0, 0], "output_lens": [900, 20], "itls": [[1], []]}"#;
    let second = "{\n \"start_times\": [600],\n \"input_lens\": [1000],\n \"output_lens\": [40]\n}";
    assert_eq!(read(&format!("{first}\n{second}")), plain());
}

#[test]
fn a_log_that_cannot_be_replayed_is_refused_with_its_cause() {
    for (text, cause) in [
        (log(NGINX), "line 1: it is a request that is cut off, or has no duration"),
        (log(GIN) + "[GIN] 2026/04/01 - 08:20:00 | 2", "line 4: it is a request that is cut off"),
        (log(GIN) + &log(JSON), "line 4: this request is in JSON's format"),
        ("time_local,input_tokens,output_tokens\n0,1,1\n".into(), "--column 'start=time_local'"),
        (
            r#"{"num_prompts": 2, "total_input_tokens": 9, "duration": 700}"#.into(),
            "--save-detailed",
        ),
        (r#"{"ts": [0, 600], "duration": [1]}"#.into(), "differ in length"),
        (
            log(&format!("[pod] {JSON}"))
                + r#"[pod] {"time":"2026-04-01T08:20:00Z","request":"POST /"#,
            "line 4: it is not one JSON",
        ),
        (
            r#"{"level":"info","msg":"done","ts":0,"duration":1}"#.to_owned()
                + "\n"
                + r#"{"level":"info","msg":"done","ts":9}"#,
            "line 2: it lacks the keys",
        ),
        ("only a message\n".into(), "no header has a timestamp"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_websocket_or_a_redirect_is_no_request_and_a_refused_one_is_like_the_one_before() {
    let form = format!("{NGINX}{INGRESS}");
    let with = |status: &str, seconds: u32| {
        let form = form.replacen(" 200 ", &format!(" {status} "), 1);
        read(
            &(log(&format!("{NGINX}{INGRESS}"))
                + &line(&form, ("", "20:00", seconds), ["POST", "/v1/a", "-"])),
        )
    };
    assert_eq!([with("101", 99_999), with("308", 0)], [plain(), plain()]);
    assert_eq!(with("503", 0), read("timestamp,duration\n0,90\n10,2\n600,5\n1200,5\n"));
    let benchmark = r#"{"start_times": [0, 600], "input_lens": [9, 9], "output_lens": [50, 0], "errors": ["", "cut"]}"#;
    let trace = read(benchmark).unwrap();
    assert_eq!(trace.requests[0].size, trace.requests[1].size);
}

#[test]
fn a_line_may_be_wrapped_in_an_object_and_a_message_may_look_like_one() {
    for form in [GIN, JSON] {
        let wrap = |line: &str| {
            format!(
                "{}\n",
                serde_json::json!({"log": format!("{line}\n"), "time": "2026-04-01T09:00:00Z"})
            )
        };
        assert_eq!(read(&String::from_iter(log(form).lines().map(wrap))), plain());
    }
    assert_eq!(read(&(log(GIN) + "{{- range .Messages }}\n{\"error\":\"x\"}\n")), plain());
}

#[test]
fn a_table_is_not_taken_for_a_log_nor_a_log_for_a_curve() {
    let tokens = "timestamp,remote_addr,request_time,input_tokens,output_tokens\n0,a,,0,900\n10,a,,0,20\n600,a,,0,50\n";
    assert_eq!(read(tokens), plain());
    let dates = "request_time,duration\n0,90\n10,2\n600,5\n";
    assert_eq!(read_with(dates, &["time=request_time"], &[]), plain());
    let retried = "time_local;upstream_response_time\n90;0.000, 90.000\n12;2\n605;5\n";
    assert_eq!(read(retried), plain());
    let row = |n: u32| {
        format!("{{\"ts\":{},\"RequestCount\":{n},\"RequestPath\":\"/a\",\"duration\":1}}\n", n * 8)
    };
    assert_eq!(read(&String::from_iter((1..=100).map(row))).unwrap().requests.len(), 100);
}

#[test]
fn the_header_of_a_joined_file_is_no_service() {
    let joined = "ts,duration,service_name\n0,90,a\n10,2,a\nduration,ts,service_name\n5,600,a\n";
    assert_eq!([read(joined), read_with(joined, &[], &["a"])], [plain(), plain()]);
}
