//! Batch requests, and callers' turns.

use crate::wire::*;

const BATCH: &str = "Gpuscale-Class: batch\r\n";

/// Each is held before the next is sent.
async fn hold(gateway: &Gateway, clients: &mut Vec<Wire>, count: usize, headers: &str, body: &str) {
    for _ in 0..count {
        clients.push(gateway.send(post_with(headers, body)).await);
        gateway.wait_for("requests_held", clients.len()).await;
    }
}

#[tokio::test]
async fn behind_40_batch_requests_or_40_of_another_caller_a_request_waits_for_one_answer() {
    let padded = format!(r#"{{"input": "{}", "service_tier": "flex"}}"#, "a".repeat(100_000));
    for (headers, body) in [
        (BATCH, "{}"),
        ("", r#"{"service_tier": "flex"}"#),
        ("", padded.as_str()),
        ("Authorization: Bearer job\r\n", "{}"),
        ("x-api-key: job\r\n", "{}"),
    ] {
        let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
        let _first = gateway.send(post_with(headers, body)).await;
        let (mut served, head) = pod.next().await;
        served.body(&head).await;
        let mut clients = Vec::new();
        hold(&gateway, &mut clients, 39, headers, body).await;
        hold(&gateway, &mut clients, 1, "X-Person: yes\r\n", r#"{"input": "flex"}"#).await;
        served.send(OK).await;
        assert!(pod.next().await.1.contains("x-person"), "{headers}");
    }
}

#[tokio::test]
async fn batch_requests_leave_a_slot_for_a_person_and_no_header_raises_their_class() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 2").await;
    let _first = gateway.send(post_with(BATCH, "{}")).await;
    let _served = pod.next().await;
    let mut clients = Vec::new();
    let flex = r#"{"service_tier": "flex"}"#;
    hold(&gateway, &mut clients, 1, "Gpuscale-Class: interactive\r\n", flex).await;
    let mut person = gateway.send(GET).await;
    pod.answer().await;
    person.expect_ok().await;
    gateway.wait_for("batch_held", 1).await;
}

#[tokio::test]
async fn a_full_hold_refuses_batch_requests_and_then_the_greediest_callers() {
    let (gateway, _pod, _kept) = Gateway::full("--max-held 4").await;
    let mut clients = Vec::new();
    hold(&gateway, &mut clients, 1, BATCH, "{}").await;
    hold(&gateway, &mut clients, 3, "api-key: greedy\r\n", "{}").await;
    let mut others = Vec::new();
    for (caller, refused) in [("a", 0), ("b", 3)] {
        others.push(gateway.send(post_with(&format!("api-key: {caller}\r\n"), "{}")).await);
        clients[refused].expect_refusal(503, "too_many_held").await;
    }
    gateway.send(post_with(BATCH, "{}")).await.expect_refusal(503, "too_many_held").await;
    gateway.wait_for("requests_held", 4).await;
}

#[tokio::test]
async fn a_body_in_chunks_is_waited_for_to_tell_its_class() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 2").await;
    let _first = gateway.send(post_with(BATCH, "{}")).await;
    let _served = pod.next().await;
    let head = "POST /v1/embeddings HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n";
    let mut client = gateway.send(format!("{head}Transfer-Encoding: chunked\r\n\r\n")).await;
    gateway.wait_for("requests_total", 2).await;
    client.send(chunk(r#"{"service_tier": "fl"#) + &chunk(r#"ex"}"#) + &chunk("")).await;
    gateway.wait_for("batch_held", 1).await;
}
