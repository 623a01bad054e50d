//! A gateway's page, written and read.
#![allow(clippy::unwrap_used)]

use gpuscale_core::parse::{
    Backend, Batch, GatewayPage, GatewayPages, GatewaySheet, Models, Verdict, Verdicts, Warmth,
};

fn page() -> GatewayPage {
    let mut verdicts = Verdicts::default();
    verdicts[Verdict::Late] = 9.0;
    let backend = Backend {
        in_flight: 2.0,
        queued: Some(1.0),
        completed: 6.0,
        is_draining: true,
        is_resting: true,
    };
    GatewayPage {
        warmth: Warmth { prompts: 9.0, warm_prompts: 7.0, bytes: 9e4, warm_bytes: 6e4 },
        held: 3.0,
        taken_back: 1.0,
        arrived: 12.0,
        forwarded: 8.0,
        verdicts: Some(verdicts),
        models: Some(Models::Public(vec!["a\"} 1\n".into()])),
        unlisted_models: vec!["b".into()],
        taken_models: [("c".into(), "older".into())].into(),
        batch: Batch {
            held: 2.0,
            in_flight: 1.0,
            arrived: 5.0,
            completed: 2.0,
            due_rate: 0.5,
            request_seconds: 30.0,
            overdue: 1.0,
        },
        idle_seconds: 0.0,
        would_wake: true,
        plan: Some((1_790_000_000_123, gpuscale_core::parse::Stage::Withdrawn)),
        backends: [("a\"b".into(), backend)].into(),
    }
}

fn text() -> String {
    let mut sheet = GatewaySheet::default();
    sheet.add_page(&page());
    sheet.to_string()
}

fn read(text: &str) -> Result<GatewayPages, String> {
    GatewayPages::read(text.as_bytes(), 1 << 20).map_err(|error| error.to_string())
}

#[test]
fn it_reads_back_whole_also_beside_a_later_releases_series() {
    assert_eq!(read(&format!("gpuscale_gateway_new 1\nother -1\n{}", text())), Ok(page().into()));
}

#[test]
fn a_shared_gateways_has_a_page_or_an_obstacle_for_each_workload() {
    let mut sheet = GatewaySheet::default();
    assert_eq!(read(&sheet.to_string()), Ok(GatewayPages::default()));
    let pages =
        [("a", Ok(page())), ("b", Ok(GatewayPage::default())), ("c", Err("no \"scale\"".into()))];
    let pages = GatewayPages(pages.map(|(name, page)| (name.into(), page)).into());
    for (name, page) in &pages.0 {
        sheet.autoscaler = Some(name.clone());
        match page {
            Ok(page) => sheet.add_page(page),
            Err(why) => sheet.add_obstacle(why),
        }
    }
    let text = sheet.to_string();
    assert_eq!(text.matches("# TYPE gpuscale_gateway_requests_held ").count(), 1);
    assert_eq!(read(&text), Ok(pages));
}

#[test]
fn a_gateway_of_another_release_is_not_heard_and_the_reason_says_how_to_upgrade_it() {
    for other in ["protocol 2", "unknown 3"] {
        let complaint = read(&text().replace("protocol 3", other)).unwrap_err();
        assert!(complaint.contains("gpuscale expose"), "{complaint}");
    }
}

#[test]
fn a_page_that_is_cut_at_any_line_is_not_used() {
    let text = text();
    for (end, _) in text.trim_end().match_indices('\n') {
        assert!(read(&text[..=end]).is_err(), "{end}");
    }
}

#[test]
fn one_impossible_figure_spoils_the_page() {
    for (right, wrong) in [
        ("held 3", "held NaN"),
        ("held 3", "held -1"),
        ("idle_seconds 0", "idle_seconds +Inf"),
        ("} 9", "} -9"),
        ("\"late\"", "\"early\""),
        ("requests{backend=", "requests{pod="),
    ] {
        let complaint = read(&text().replace(right, wrong)).unwrap_err();
        assert!(complaint.starts_with("the page is not a gateway's"), "{complaint}");
    }
}
