//! Labels are anyone's text.

use gpuscale_lab::sources::history::HOUR;

use crate::{gpuscale, history, item, json, track, utilization};

#[tokio::test]
async fn label_text_stays_text_in_a_query_a_page_a_spreadsheet_and_a_terminal() {
    let names =
        [r#"=HYPERLINK(\"a\",1)"#, "<script>alert(1)</script>", "a.*|(\\\\", "\u{1b}[2J", "@a;=1"];
    let mut tracks = Vec::new();
    for (gpu, name) in names.into_iter().enumerate() {
        tracks.push(track(utilization(&format!("g{gpu}"), name, name), 0..2 * HOUR, |_| Some(0.0)));
        let labels = format!(r#"namespace="{name}",pod="{name}""#);
        let owner =
            format!(r#"kube_pod_owner{{{labels},owner_kind="StatefulSet",owner_name="{name}"}}"#);
        tracks.push(track(owner, 0..2 * HOUR, |_| Some(1.0)));
        tracks.push(track(format!("tgi_request_success{{{labels}}}"), 0..2 * HOUR, |_| Some(1.0)));
    }
    let history = history(&tracks, 2 * HOUR, &[]).await;
    let line = format!("report --prometheus {} --since 3h --price 2", history.url);

    let report = json(&line);
    let odd = item(&report, "a.*|(\\");
    assert_eq!(
        (&odd["kind"], &odd["simulated"]["basis"]),
        (&"StatefulSet".into(), &"requests".into())
    );
    let (_, page, _) = gpuscale(&format!("{line} -o html"));
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;alert(1)"));
    assert!(!page.contains("src=") && !page.contains("href="));
    assert_eq!(page.matches("<svg").count(), 1 + names.len());
    let (_, sheet, _) = gpuscale(&format!("{line} -o csv"));
    assert!(
        sheet.contains(r#""'=HYPERLINK(""a"",1)","StatefulSet""#) && sheet.contains(r#""'@a;=1""#),
        "{sheet}"
    );
    assert_eq!(sheet.lines().count(), 1 + names.len());
    let (_, table, _) = gpuscale(&line);
    assert!(!table.contains('\u{1b}') && table.contains("statefulset/<script>"), "{table}");
}
