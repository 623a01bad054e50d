//! Pods that fail, refuse or hang.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::wire::*;

fn status(code: u16) -> String {
    OK.replace("200 OK", &format!("{code} Sorry"))
}

/// Whichever of two pods the next request comes to.
async fn next_at(pods: &[Pod; 2]) -> (usize, Wire) {
    tokio::select! {
        (wire, _) = pods[0].next() => (0, wire),
        (wire, _) = pods[1].next() => (1, wire),
    }
}

async fn before_two_pods(flags: &str) -> (Gateway, [Pod; 2]) {
    let gateway = Gateway::start(2, flags).await;
    let pods = [gateway.pod(0).await, gateway.pod(1).await];
    (gateway, pods)
}

#[tokio::test]
async fn a_pod_that_fails_at_once_rests_though_it_is_the_emptiest() {
    let (gateway, pods) = before_two_pods("").await;
    let mut kept = Vec::new();
    let mut failed = 0;
    for _ in 0..40 {
        let mut client = gateway.send(GET).await;
        match next_at(&pods).await {
            (0, mut served) => {
                served.send(status(500)).await;
                assert!(client.head().await.starts_with("http/1.1 500"));
                failed += 1;
            }
            (_, served) => kept.push((client, served)),
        }
    }
    assert!((2..=10).contains(&failed), "{failed}");
    gateway.wait_for("answers_total{status=\"500\",ending=\"whole\"}", failed).await;
}

#[tokio::test]
async fn a_pod_that_answers_404_at_once_gets_no_more_than_its_turn() {
    let (gateway, pods) = before_two_pods("").await;
    let mut kept = Vec::new();
    for _ in 0..40 {
        let mut client = gateway.send(GET).await;
        match next_at(&pods).await {
            (0, mut served) => {
                served.send(status(404)).await;
                client.until("ok").await;
                gateway.wait_for(&gateway.of_backend("requests", 0), 0).await;
            }
            (_, served) => kept.push((client, served)),
        }
    }
    assert!((20..40).contains(&kept.len()), "{}", kept.len());
}

#[tokio::test]
async fn a_client_that_stops_reading_and_leaves_counts_against_no_pod() {
    let (gateway, pods) = before_two_pods("").await;
    let part = vec![b'x'; 1 << 20];
    let mut deaf_clients = 0;
    while deaf_clients < 3 {
        let mut client = gateway.send(GET).await;
        let (position, mut served) = next_at(&pods).await;
        if position == 1 {
            served.send(OK).await;
            client.expect_ok().await;
            continue;
        }
        served.send("HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n").await;
        let flood = async { while served.socket.write_all(&part).await.is_ok() {} };
        assert!(tokio::time::timeout(Duration::from_millis(1500), flood).await.is_err());
        drop(client);
        deaf_clients += 1;
        gateway.wait_for(&gateway.of_backend("requests", 0), 0).await;
        assert_eq!(gateway.figure(&gateway.of_backend("resting", 0)).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_refused_request_goes_to_another_pod_with_its_whole_body() {
    for (code, length) in [(503, 3), (429, 200_000), (503, 5 << 20)] {
        let (gateway, pods) = before_two_pods("").await;
        let body = "abc".repeat(length / 3);
        let ask = async { gateway.send(post(body.len()) + &body).await.expect_ok().await };
        let serve = async {
            let (first, mut refusing) = next_at(&pods).await;
            refusing.send(status(code)).await;
            let (second, mut served) = next_at(&pods).await;
            assert!(first != second && served.take(body.len()).await == body);
            served.send(OK).await;
        };
        tokio::join!(ask, serve);
        assert_eq!(gateway.figure("requests_forwarded_total").await.unwrap(), 1);
    }
}

#[tokio::test]
async fn requests_are_held_while_the_only_pod_loads() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    let mut client = gateway.send(chunked.to_owned() + &chunk("prompt") + "0\r\n\r\n").await;
    for answer in [status(503), status(503), status(503), OK.into()] {
        let (mut served, _) = pod.next().await;
        served.until("prompt\r\n0\r\n\r\n").await;
        served.send(answer).await;
    }
    client.expect_ok().await;
    gateway.wait_for("held_bytes", 0).await;
}

#[tokio::test]
async fn a_refusal_is_the_clients_answer_once_the_body_is_no_longer_at_hand() {
    let (gateway, pod) = Gateway::before_a_pod("--max-held-mib 1").await;
    let ask = async { gateway.send(post(1 << 20) + &"x".repeat(1 << 20)).await.head().await };
    let serve = async {
        let (mut served, _) = pod.next().await;
        served.skip(1 << 20).await;
        served.send(status(429)).await;
    };
    assert!(tokio::join!(ask, serve).0.starts_with("http/1.1 429"));
}

#[tokio::test]
async fn a_refusal_for_longer_than_it_would_be_held_is_the_clients_answer() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway.send(GET).await;
    pod.next().await.0.send(status(429).replace("Sorry", "Sorry\r\nRetry-After: 3600")).await;
    assert!(client.head().await.contains("retry-after: 3600"));
}

#[tokio::test]
async fn a_health_check_passes_a_hung_pod_and_a_failing_one() {
    for fault in [None, Some(status(503))] {
        let (gateway, pods) = before_two_pods("").await;
        let mut client = gateway.send(get("/v1/models")).await;
        let (first, mut faulty) = next_at(&pods).await;
        faulty.send(fault.unwrap_or_default()).await;
        assert_eq!(pods[1 - first].answer().await, "/v1/models");
        client.expect_ok().await;
    }
    let (gateway, _hung) = before_two_pods("").await;
    gateway.send(get("/health")).await.until("the gateway has answered").await;
}

#[tokio::test]
async fn a_large_body_leaves_its_connection_to_the_next_request() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let request = post(200_000) + &"x".repeat(200_000);
    let ask = async {
        let mut client = gateway.send("").await;
        for _ in 0..3 {
            client.send(&request).await;
            client.expect_ok().await;
        }
    };
    let serve = async {
        let (mut served, _) = pod.next().await;
        for is_last in [false, false, true] {
            served.skip(200_000).await;
            served.send(OK.replace("Connection: close\r\n", "")).await;
            if !is_last {
                served.head().await;
            }
        }
    };
    tokio::join!(ask, serve);
}

#[tokio::test]
async fn an_error_that_comes_before_the_body_says_that_the_connection_ends() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway.send(post(100)).await;
    pod.next().await.0.send(status(401)).await;
    assert!(client.head().await.contains("connection: close"));
}

#[tokio::test]
async fn bodies_that_never_end_leave_room_to_keep_another() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned();
    let start = chunked + &chunk(&("x".repeat(100_000) + "!"));
    let mut open = Vec::new();
    for _ in 0..4 {
        let client = gateway.send(&start).await;
        let (mut served, _) = pod.next().await;
        served.until("!").await;
        open.push((client, served));
    }
    let mut client = gateway.send(start + "0\r\n\r\n").await;
    for answer in [status(503), OK.into()] {
        let (mut served, _) = pod.next().await;
        served.until("!").await;
        served.send(answer).await;
    }
    client.expect_ok().await;
}
