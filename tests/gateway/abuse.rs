//! Slow, huge, malformed and smuggled requests. Each test ends with a sound request, which must be
//! the first that the pod sees.

use tokio::io::AsyncWriteExt;

use crate::wire::*;

async fn assert_unharmed(gateway: &Gateway, pod: &Pod) {
    let mut client = gateway.send(get("/sound")).await;
    assert_eq!(pod.answer().await, "/sound");
    client.expect_ok().await;
}

#[tokio::test]
async fn what_two_servers_could_read_in_two_ways_is_refused_and_ends_its_connection() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let headers = [
        "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 5",
        "Host: a\r\nContent-Length: 5\r\nContent-Length: 6",
        "Host: a\r\nContent-Length: +5",
        "Host: a\r\nContent-Length: 99999999999999999999",
        "Host: a\r\nTransfer-Encoding: gzip, chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: xchunked",
        "Host: a\r\nTransfer-Encoding : chunked",
        "Host: a\r\nX: a\r\n Transfer-Encoding: chunked",
        "Host: a\r\nX: a\rTransfer-Encoding: chunked",
        "Host: a\r\nX: \0",
        "Host: a\r\nHost: b\r\nContent-Length: 5",
        "Content-Length: 5",
    ];
    let smuggled = headers.map(|it| format!("POST / HTTP/1.1\r\n{it}\r\n\r\n0\r\n\r\n{GET}"));
    let malformed = [
        "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n",
        "\x16\x03\x01\x02\0\r\n\r\n",
        "GET /a b HTTP/1.1\r\n\r\n",
    ];
    for request in smuggled.iter().map(String::as_str).chain(malformed) {
        let answers = gateway.send(request).await.rest().await;
        assert!(
            answers.starts_with("HTTP/1.1 400") && answers.matches("HTTP/1.1").count() == 1,
            "{request:?}: {answers}"
        );
    }
    assert_unharmed(&gateway, &pod).await;
}

#[tokio::test]
async fn a_broken_chunk_is_refused_and_the_pod_never_sees_a_whole_request() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    for broken in
        ["zz\r\n", "\r\n\r\n", "1;a\nb\r\nx\r\n", "0\n", "0\r\n\n", "11111111111111111\r\n"]
    {
        let mut client =
            gateway.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n").await;
        let (mut served, _) = pod.next().await;
        client.send(format!("{broken}0\r\n\r\n{GET}")).await;
        client.expect_refusal(400, "body is broken").await;
        assert_eq!(served.rest().await, "");
    }
    assert_unharmed(&gateway, &pod).await;
}

#[tokio::test]
async fn huge_heads_get_a_refusal_in_bounded_memory() {
    let (gateway, pod) = Gateway::before_a_pod("--max-held-mib 4").await;
    let start = "GET / HTTP/1.1\r\nHost: a\r\n";
    for head in [
        format!("{start}X: {}", "a".repeat(4 << 20)),
        format!("{start}{}\r\n", "X: a\r\n".repeat(500)),
    ] {
        assert!(gateway.send(head).await.rest().await.starts_with("HTTP/1.1 431"));
    }
    let before = gateway.process.memory_mib("VmHWM").unwrap();
    let unfinished = format!("{start}X: {}", "a".repeat(60_000));
    let mut clients = Vec::new();
    for _ in 0..800 {
        let mut client = gateway.send("").await;
        // It may be closed at any point.
        let _ = client.socket.write_all(unfinished.as_bytes()).await;
        clients.push(client);
    }
    assert_unharmed(&gateway, &pod).await;
    let growth = gateway.process.memory_mib("VmHWM").unwrap() - before;
    assert!(growth < 20.0, "{growth} MiB");
}

#[tokio::test]
async fn a_slow_head_or_body_takes_no_slot_and_is_ended() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut slow_head = gateway.send("GET / HTTP/1.1\r\nHost: a\r\nX").await;
    let mut slow_body = gateway.send(post(1000) + "a").await;
    assert_unharmed(&gateway, &pod).await;
    slow_head.rest().await;
    slow_body.expect_refusal(408, "too slowly").await;
    assert_unharmed(&gateway, &pod).await;
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_slot() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let _deaf = gateway.send(GET).await;
    let (mut served, _) = pod.next().await;
    served.send(STREAM).await;
    let event = chunk(&"x".repeat(1 << 16));
    let flood = async { while served.socket.write_all(event.as_bytes()).await.is_ok() {} };
    tokio::join!(flood, assert_unharmed(&gateway, &pod));
}

#[tokio::test]
async fn a_pod_that_answers_nonsense_gives_502() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    for nonsense in [
        "SSH-2.0\r\n\r\n",
        "HTTP/1.1 101 Switching Protocols\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n",
    ] {
        let mut client = gateway.send(GET).await;
        let (mut served, _) = pod.next().await;
        served.send(nonsense).await;
        client.expect_refusal(502, "pod_failed").await;
    }
    assert_unharmed(&gateway, &pod).await;
}

#[tokio::test]
async fn bodies_that_stall_and_fill_the_memory_keep_no_request_from_a_free_pod() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 100 --max-held-mib 1").await;
    let mut stalled = Vec::new();
    for _ in 0..60 {
        stalled.push(gateway.send(post(30_000) + &"a".repeat(29_000)).await);
    }
    gateway.wait_for("requests_total", 60).await;
    let mut client = gateway.send(post(3).replace("/v1/chat", "/sound") + "abc").await;
    let mut at_pod = vec![pod.next().await];
    while !at_pod[0].1.contains("/sound") {
        at_pod.insert(0, pod.next().await);
    }
    at_pod[0].0.send(OK).await;
    client.expect_ok().await;
}

#[tokio::test]
async fn a_flood_of_scrapes_reaches_the_pod_only_in_part_and_a_health_check_is_still_answered() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut stuck = Vec::new();
    for _ in 0..16 {
        stuck.push((gateway.send(get("/metrics")).await, pod.next().await));
    }
    gateway.send(get("/health")).await.until("the gateway has answered").await;
    assert_unharmed(&gateway, &pod).await;
}
