//! The trace reader.
#![allow(clippy::unwrap_used)]

use std::io::Write;

use gpuscale_replay::trace::{Log, Options, Sizes, Trace};
use gpuscale_sim::engine::Size;
use proptest::prelude::*;

const CLEAN: &str = "timestamp,duration\n0,1.5\n10.25,2\n10.25,3\n400,0.5\n";

const SIZES: Sizes = Sizes::Durations { input_token: 0.001, output_token: 0.1 };

fn read_with(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Log, String> {
    Log::read(bytes.as_ref(), options).map_err(|error| error.to_string())
}

/// The samples are of different days.
fn read(bytes: impl AsRef<[u8]>) -> Result<Trace, String> {
    Ok(Trace { beginning: 0, ..read_with(bytes, &Options::new(SIZES))?.trace })
}

fn log(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/logs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn choosing(columns: &[&str]) -> Options {
    Options {
        columns: columns.iter().map(|it| it.parse().unwrap()).collect(),
        ..Options::new(SIZES)
    }
}

#[test]
fn other_spellings_read_as_the_clean_trace() {
    let clean = read(CLEAN).unwrap();
    assert_eq!(
        clean.requests.iter().map(|it| it.time).collect::<Vec<_>>(),
        [0, 10_250, 10_250, 400_000]
    );
    for text in [
        "\u{feff}Requests of Monday\r\n\r\nTimeStamp ; Duration\r\n0;1,5\r\n;\r\n10,25;2\r\n\r\n10,25;3\r\n400;0,5",
        "time,latency\n2026/03/04 12:00:00,1.5s\n2026/03/04 12:00:10.25,2000 ms\n2026/03/04 12:00:10.25,3s\n2026/03/04 12:06:40,500ms\n",
        "Time,Duration (µs)\n04/Mar/2026:12:00:00 +0000,\"1,500,000\"\n2026-03-04T12:00:10.25Z,2e6\n2026-03-04T12:00:10.25Z,3e6\n04/Mar/2026:13:06:40 +0100,\"500,000\"\n",
        "ts_ms;duration_ms\n0;1 500\n10\u{a0}250;2 000,0\n10 250;3 000\n400 000;500\n",
        "timestamp,duration,rate\n0,1.5,30\n10.25,2,-\n10.25,3,28\n400,0.5,31\n",
        "id\tduration_ms\ttimestamp_ms\na\t500\t400000\nb\t3000\t10250\nc\t1500\t0\nd\t2000\t10250\n",
        "timestamp,duration\n1790000000.1,1.5\n1790000010.35,2\ntimestamp,duration\n1790000010.35,3\n1790000400.1,0.5\n",
        "timestamp,duration\n1790000000000,1.5\n1790000010250,2\n1790000010250,3\n1790000400000,0.5\n",
        "timestamp,duration\n2026-01-01T00:00:00Z,1.5\n2026-01-01T01:00:10.25+01:00,2\n\"2026-01-01 00:00:10.25\",3\n2026-01-01T00:06:40Z,0.5\n",
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:00:00.0000000,500,10\n2023-11-16 18:00:10.2500000,0,20\n2023-11-16 18:00:10.2500000,\"1,000\",20\n2023-11-16 18:06:40.0000000,0,5\n",
        "{\"timestamp\": 0, \"input_length\": 500, \"output_length\": 10, \"hash_ids\": [1]}\n\n{\"timestamp\": 10250, \"input_length\": 0, \"output_length\": 20}\n{\"timestamp\": \"10.25\", \"duration\": 3}\n{\"timestamp\": 400, \"duration\": 0.5}",
    ] {
        assert_eq!(read(text), Ok(clean.clone()), "{text}");
    }
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(CLEAN.as_bytes()).unwrap();
    assert_eq!(read(zipped.finish().unwrap()), Ok(clean));
}

#[test]
fn a_batching_engine_takes_the_tokens_and_not_the_duration() {
    let read = |text: &str| read_with(text, &Options::new(Sizes::Tokens)).map(|log| log.trace);
    let both = "timestamp,duration,input_tokens,output_tokens\n0,9,\"1,200\",30\n400,9,0,1\n";
    assert_eq!(read(both).unwrap().requests[0].size, Size::of_tokens(1200, 30));
    assert!(read(CLEAN).unwrap_err().contains("which a batching engine needs"));
    assert!(
        read(&both.replace("30", "1e12")).unwrap_err().contains("line 2: \"1e12\" is not a token")
    );
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "trace is empty"),
        ("a,b\n1,2\n", "no header has a timestamp"),
        ("timestamp,duration\n", "no requests"),
        ("timestamp,duration\n0,1\nnoon,2\n", "line 3: \"noon\" is not a time"),
        ("timestamp,duration\r\n\r\n#DIV/0!,2\r\n", "line 3: \"#DIV/0!\""),
        ("timestamp,duration\n0,-1\n", "line 2: \"-1\" is not a duration"),
        ("timestamp;duration_ms\n0;23,750\n", "line 2: the comma in \"23,750\" may set off"),
        ("timestamp;duration_ms\n0;23.750\n", "the point in \"23.750\" may set off"),
        ("timestamp,duration\n6,1\n950,1\n\"1,006\",1\n", "the time \"1,006\" may set off"),
        ("ts_ms,duration\n\"1,006\",1\n\"1,001,006\",1\n", "the time \"1,006\" may set off"),
        ("timestamp;duration\n6;1\n950;1\n1.006;1\n", "the time \"1.006\" may set off"),
        ("timestamp,duration\n03/04/2026 12:00,1\n", "is not a time"),
        ("[{\"ts\": 0, \"duration\": 1}, {\"ts\": 1}]", "item 2 of the array: it lacks the keys"),
        ("time,requests,duration\n0,5,1\n0,5,1\n900,5,1\n", "add its series up"),
        ("time,rps,duration\n0,1e9,1\n900,5,1\n", "the limit is 20 million"),
        ("timestamp,duration\n0,NaN\n", "is not a duration"),
        ("timestamp,duration\n0,1\n5\n", "line 3: it has too few fields"),
        ("timestamp,duration\n0,1\n60,1\n", "spans 60 s"),
        ("timestamp,duration\n0,1\n1790000000,1\n", "a stray one"),
        ("{\"timestamp\": 0, \"duration\": 1}\n{oops", "line 2: it is not one JSON object"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn each_tools_log_reads_as_its_plain_twin_and_says_what_it_took() {
    for (name, said) in [
        ("envoy-duration-ms.jsonl", "\"duration\" (milliseconds)"),
        (
            "traefik-duration-ns.jsonl",
            "\"StartUTC\" (dates), when a request arrived. Durations are \"Duration\" (nanoseconds)",
        ),
        ("seconds-beside-input-length.jsonl", "\"timestamp\" (seconds)"),
        ("other-column-names.csv", "\"Request tokens\" and \"Response tokens\""),
        ("json-array.json", "\"startTime\""),
        ("thousands-in-ms.csv", "with a mean of"),
        ("nginx-stamps-the-end.jsonl", "when a request ended; it arrived \"request_time\" before"),
        ("health-checks-among-requests.jsonl", "health checks and other passive requests"),
        ("ingress-nginx-default.log", "\"time_local\" (dates), when a request ended"),
        ("ollama-gin.log", "lines that are no requests"),
        ("messages-between-json-lines.log", "Left out: 7 lines that are no requests."),
        ("vllm-bench-lists.json", "\"input_lens\" and \"output_lens\""),
    ] {
        let Log { trace, description } = read_with(log(name), &Options::new(SIZES)).unwrap();
        let twin = format!("{}.plain.csv", name.split('.').next().unwrap());
        assert_eq!(Ok(Trace { beginning: 0, ..trace }), read(log(&twin)), "{name}");
        assert!(description.contains(said), "{description}");
    }
}

#[test]
fn a_curve_gives_the_requests_under_it() {
    assert_eq!(read(log("counts-export.csv")).unwrap().requests.len(), 10_865);
    assert!(read(log("rate-export.csv")).unwrap_err().contains("with --duration"));
    let options = Options { duration: Some(2.0), ..choosing(&["rate=Value"]) };
    let trace = read_with("Time,Value\n0,0.5\n600,2\n", &options).unwrap().trace;
    assert_eq!((trace.requests.len(), trace.requests[0].size.milliseconds), (1500, 2000));
    assert!(trace.requests[299].time < 600_000 && trace.requests[300].time > 590_000);
}

#[test]
fn a_panels_queries_are_read_for_what_they_count() {
    let count = |header: &str, cells: &str| {
        let rows = String::from_iter((0..10).map(|row| format!("{},{cells}\n", row * 60)));
        let options = Options { duration: Some(2.0), ..Options::new(SIZES) };
        read_with(format!("Time,{header}\n{rows}"), &options).map(|log| log.trace.requests.len())
    };
    assert_eq!(count("sum(increase(x[5m]))", "300"), Ok(600));
    assert_eq!(count("histogram_quantile(rate(b[1m])),increase(x[$__interval])", "8,60"), Ok(600));
    assert!(count("rate(a[1m]),rate(b[1m])", "1,1").unwrap_err().contains("add them up"));
}

#[test]
fn a_unit_is_not_lost_in_camel_case_nor_taken_from_a_key_that_nginx_has_too() {
    let took =
        |log: &str, options: &Options| read_with(log, options).unwrap().trace.requests[0].size;
    let camel = took("ts,elapsedMs\n0,2500\n400,1\n", &choosing(&["duration=elapsedMs"]));
    let nginx = took("ts,duration,upstream_host\n0,2.5,a\n400,1,a\n", &Options::new(SIZES));
    assert_eq!([camel.milliseconds, nginx.milliseconds], [2500, 2500]);
}

#[test]
fn times_with_three_decimals_are_not_taken_for_thousands() {
    let trace = read("ts;duration\n0;2\n0;3\n2,893;2\n700,125;2\n").unwrap();
    assert_eq!(Vec::from_iter(trace.requests.iter().map(|it| it.time)), [0, 0, 2893, 700_125]);
}

#[test]
fn columns_and_units_can_be_named() {
    let text = "a:b,took,duration\n0,1500,9\n10250,2000,9\n10250,3000,9\n400000,500,9\n";
    let named = read_with(text, &choosing(&["time=a:b:ms", "duration=took:ms"])).unwrap();
    assert_eq!(Ok(named.trace), read(CLEAN));
    let unsaid = read_with(text, &choosing(&["time=a:b:ms", "duration=took"])).unwrap();
    assert!(unsaid.description.contains("--column 'duration=took:ms'"));
    assert!(read_with(text, &choosing(&["time=when"])).err().unwrap().contains("(when)"));
}

#[test]
fn a_trace_that_leaves_almost_nothing_to_score_is_refused() {
    let check = |rows: &str| read(format!("ts,duration\n{rows}")).unwrap().check_can_be_scored();
    assert!(check("0,1\n7862400,1\n").unwrap_err().to_string().contains("one pause of 91 days"));
    let hour = String::from_iter((0..240).map(|row| format!("{},1\n", row * 15)));
    assert!(check(&(hour + "7862400,1\n")).unwrap_err().to_string().contains("a stray timestamp"));
    assert!(check("0,1\n360,1\n").unwrap_err().to_string().contains("it takes 10 minutes"));
    assert!(
        check(&("0,1\n".repeat(99) + "900,1\n")).unwrap_err().to_string().contains("only 1 of")
    );
    assert_eq!(check("0,1\n600,1\n"), Ok(()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_accepted_is_in_order_and_begins_at_0(rows in "(-?[0-9]{1,4}(e[0-9]{1,3})?[,;\"][0-9.,]{1,4}\n){0,6}") {
        if let Ok(trace) = read(format!("timestamp,duration\n{rows}")) {
            prop_assert!(trace.requests[0].time == 0 && trace.requests.is_sorted_by_key(|it| it.time));
        }
    }
}

#[test]
fn the_gateways_access_log_is_read_without_the_time_held_and_among_its_messages() {
    let line = |time: &str, pod: &str, held: f64, all: f64| {
        format!(
            r#"{{"time":"2026-01-01T00:{time}Z","status":200,"ending":"whole","model":null,"pod":{pod},"heldSeconds":{held},"firstByteSeconds":null,"durationSeconds":{all}}}"#
        )
    };
    let log = [
        r#"{"timestamp":"2026-01-01T00:00:00Z","level":"INFO","message":"listening","target":"gpuscale_gateway"}"#.into(),
        line("00:00.000", "\"a\"", 60.0, 61.5),
        line("00:10.250", "\"a\"", 0.0, 2.0),
        line("06:40.000", "null", 30.0, 30.0),
    ];
    let log = log.join("\n");
    let from_a_store = log.replace(":61.5", ":\"61.5\"").replace("\"pod\":null,", "");
    for log in [log, from_a_store] {
        assert_eq!(read(log), read("timestamp,duration\n0,1.5\n10.25,2\n400,2\n"));
    }
}

#[test]
fn a_trace_begins_at_the_moment_of_its_first_request() {
    for (first, last) in [
        ("2026-01-01T01:00:00+01:00", "2026-01-01T02:00:00+01:00"),
        ("2026-01-01 00:00:00", "2026-01-01 01:00:00"),
        ("1767225600000", "1767229200000"),
    ] {
        let text = format!("timestamp,duration\n{last},1\n{first},1\n");
        let trace = read_with(text, &Options::new(SIZES)).unwrap().trace;
        assert_eq!(trace.beginning, 1_767_225_600_000, "{first}");
    }
}
