//! Seeded property tests of the two hand-written parsers.
#![allow(clippy::unwrap_used)]

use gpuscale_core::parse::Page;
use gpuscale_core::parse::exposition;
use gpuscale_core::query::Report;
use gpuscale_core::selector::{Labels, Requirement, Selector, Test};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn requirement() -> impl Strategy<Value = Requirement> {
    let values = || vec("([a-z0-9][a-z0-9._-]{0,5})?", 1..4);
    let test = prop_oneof![
        values().prop_map(Test::In),
        values().prop_map(Test::NotIn),
        Just(Test::Exists),
        Just(Test::Absent),
        any::<i64>().prop_map(Test::Above),
        any::<i64>().prop_map(Test::Below),
    ];
    ("([a-z.]{1,6}/)?[a-z]{1,4}|in|notin", test).prop_map(|(key, test)| Requirement { key, test })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7), cases: 1000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_written_series_reads_back(
        name in "[a-zA-Z_:][a-zA-Z0-9_:]{0,12}",
        labels in vec(("[a-zA-Z_][a-zA-Z0-9_]{0,6}", "[a-z\"\\\\\n,{}=# é]{0,12}"), 0..6),
        value in proptest::num::f64::NORMAL,
        timestamp in proptest::option::of(1_000_000_000_000..4_000_000_000_000_i64),
        gap in "[ \t]{0,2}",
    ) {
        let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let inside: Vec<String> = labels.iter().map(|(k, v)| format!("{gap}{k}{gap}={gap}\"{}\"", escape(v))).collect();
        let time = timestamp.map(|t| t.to_string()).unwrap_or_default();
        let line = format!("{name}{gap}{{{}{gap}}} {value:e} {time}", inside.join(","));
        let series = exposition::parse(line.as_bytes()).next().unwrap().1.unwrap();
        prop_assert_eq!((series.name, series.value, series.timestamp), (name.as_str(), value, timestamp));
        prop_assert_eq!(series.labels().map(|(k, v)| (k.to_owned(), v.into_owned())).collect::<Vec<_>>(), labels);
    }

    #[test]
    fn a_damaged_page_never_gives_an_impossible_value(damage in vec((any::<prop::sample::Index>(), any::<u8>()), 0..30)) {
        let mut page = include_bytes!("cases/federated-exported-pod.prom").to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut page) = byte;
        }
        for pod in Page::read(&page, 1 << 20).map(|page| Report::from(page).pods).unwrap_or_default() {
            prop_assert!(pod.metrics.values().all(|value| value.is_finite()));
            prop_assert!(pod.metrics.get("gpu_utilization").is_none_or(|value| (0.0..=100.0).contains(value)));
        }
    }

    #[test]
    fn junk_before_a_line_does_not_change_it(junk in "[a-b1{}\"\\\\=,#é \t\n]{0,40}") {
        let page = format!("{junk}\nup{{a=\"b\"}} 1");
        let last = exposition::parse(page.as_bytes()).last().unwrap().1.unwrap();
        prop_assert_eq!((last.name, last.value), ("up", 1.0));
    }

    #[test]
    fn a_written_selector_reads_back(requirements in vec(requirement(), 0..5)) {
        let selector = Selector(requirements);
        prop_assert_eq!(selector.to_string().parse::<Selector>(), Ok(selector));
    }

    #[test]
    fn any_text_is_refused_or_keeps_its_meaning(text in "(in|not|[a1=!,()<>é /-]){0,14}") {
        match text.parse::<Selector>() {
            Ok(selector) => prop_assert_eq!(selector.to_string().parse::<Selector>(), Ok(selector)),
            Err(error) => prop_assert!(error.to_string().contains("expected")),
        }
    }
}

#[test]
fn selectors_match_as_kubernetes_does() {
    let labels = Labels::from([("app".into(), "chat".into()), ("n".into(), "3".into())]);
    let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
    for text in [
        "",
        "app==chat",
        " app in (a, chat) , n>2",
        "tier!=x",
        "tier notin (x)",
        "!tier",
        "app",
        "n<4",
    ] {
        assert!(matches(text), "{text}");
    }
    for text in ["app=", "app!=chat", "tier", "tier in (x)", "!app", "app>1", "app=chat,n=4"] {
        assert!(!matches(text), "{text}");
    }
    for text in ["=a", "a=b,", "a in b", "a in (b", "a b", "a>b", "!a=b"] {
        assert!(text.parse::<Selector>().is_err(), "{text}");
    }
}

#[test]
fn a_name_may_be_quoted_inside_the_braces() {
    let series = exposition::parse(br#"{"up", "a.b"="c"} 1"#).next().unwrap().1.unwrap();
    assert_eq!(
        (series.name, series.labels().collect::<Vec<_>>()),
        ("up", vec![("a.b", "c".into())])
    );
}
