//! The trace reader.
#![allow(clippy::unwrap_used)]

use std::io::Write;

use gpuscale_replay::engine::Size;
use gpuscale_replay::trace::{Sizes, Trace};
use proptest::prelude::*;

const CLEAN: &str = "timestamp,duration\n0,1.5\n10.25,2\n10.25,3\n400,0.5\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<Trace, String> {
    Trace::read(bytes.as_ref(), Sizes::Durations { input_token: 0.001, output_token: 0.1 })
        .map_err(|error| error.to_string())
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
    let read =
        |text: &str| Trace::read(text.as_bytes(), Sizes::Tokens).map_err(|it| it.to_string());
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_accepted_is_in_order_and_begins_at_0(rows in "(-?[0-9]{1,4}(e[0-9]{1,3})?[,;\"][0-9.,]{1,4}\n){0,6}") {
        if let Ok(trace) = read(format!("timestamp,duration\n{rows}")) {
            prop_assert!(trace.requests[0].time == 0 && trace.requests.is_sorted_by_key(|it| it.time));
        }
    }
}
