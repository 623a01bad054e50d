//! What the page and the access log say of each request, and what a stream takes.

use gpuscale_lab::host::wait::until;
use serde_json::{Value, json};

use crate::wire::*;

fn event(text: &str) -> String {
    chunk(&format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]})))
}

#[tokio::test]
async fn each_way_to_end_is_counted_and_logged_with_no_secret() {
    let (gateway, pod) = Gateway::before_a_pod("--access-log --concurrency 1 --max-held 0").await;
    let body = r#"{"prompt": "secret", "model": "a\"\nb"}"#;
    let head = post(body.len())
        .replace("chat HTTP/1.1", "chat?key=secret HTTP/1.1\r\nAuthorization: secret");
    let mut whole = gateway.send(head + body).await;
    let (mut served, _) = pod.next().await;
    gateway.send(GET).await.expect_refusal(503, "too_many_held").await;
    served.send(format!("{STREAM}{}{}0\r\n\r\n", event("a"), event("b"))).await;
    whole.until("0\r\n\r\n").await;
    drop(served);

    let error = chunk("data: {\"error\": {}}\n\n") + "0\r\n\r\n";
    for rest in ["", &error] {
        gateway.wait_for(&gateway.of_backend("requests", 0), 0).await;
        let mut cut = gateway.send(GET.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n")).await;
        pod.next().await.0.send(format!("{STREAM}{}{rest}", event("a"))).await;
        cut.rest().await;
    }
    gateway.wait_for(&gateway.of_backend("requests", 0), 0).await;
    let left = gateway.send(GET).await;
    let _unanswered = pod.next().await;
    drop(left);

    let lines = until("five lines", async || {
        let log = gateway.process.log();
        assert!(!log.contains("secret"), "{log}");
        let lines = log.lines().filter(|line| line.contains("heldSeconds"));
        let lines: Vec<Value> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
        anyhow::ensure!(lines.len() == 5, "{log}");
        Ok(lines)
    });
    let lines = lines.await.unwrap();
    let gist = |line: &Value| {
        json!([
            line["status"],
            line["ending"],
            line["pod"].is_string(),
            line["firstByteSeconds"].is_f64()
        ])
    };
    let expected = json!([
        [503, "refused", false, false],
        [200, "whole", true, true],
        [200, "cut", true, true],
        [200, "cut", true, true],
        [499, "left", true, false]
    ]);
    assert_eq!(Value::from_iter(lines.iter().map(gist)), expected);
    assert_eq!(lines[1]["model"], "a\"\nb");
    assert!(lines[1]["time"].as_str() <= lines[0]["time"].as_str());
    for (name, count) in [
        ("answers_total{status=\"200\",ending=\"cut\"}", 2),
        ("answers_total{status=\"499\",ending=\"left\"}", 1),
        ("first_byte_seconds_count", 3),
        ("token_seconds_count", 1),
        ("duration_seconds_count", 5),
    ] {
        assert_eq!(gateway.figure(name).await.unwrap(), count, "{name}");
    }
}

#[tokio::test]
async fn an_open_stream_keeps_nothing_of_its_prompt() {
    const STREAMS: usize = 400;
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let request = post(200_000) + &"x".repeat(200_000);
    let open = async || {
        let serve = async {
            let (mut served, _) = pod.next().await;
            served.skip(200_000).await;
            served.send(STREAM.to_owned() + &event("one")).await;
            served
        };
        let (mut client, served) = tokio::join!(gateway.send(&request), serve);
        client.until("one").await;
        (client, served)
    };
    let mut streams = vec![open().await];
    let before = gateway.process.memory_mib("VmRSS").unwrap();
    for _ in 0..STREAMS {
        streams.push(open().await);
    }
    let each = (gateway.process.memory_mib("VmRSS").unwrap() - before) * 1024.0 / STREAMS as f64;
    assert!(each < 32.0, "{each} KiB");
}
