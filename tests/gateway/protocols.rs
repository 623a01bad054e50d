//! What goes through over HTTP/1.1, and what is changed on the way.

use crate::wire::*;

#[tokio::test]
async fn it_adds_the_forwarding_headers_and_drops_the_hop_by_hop_ones() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway
        .send(
            "GET /a?b=%20c HTTP/1.1\r\nHost: chat.test\r\nConnection: keep-alive, X-Hop, Host, X-Forwarded-For\r\nX-Hop: 1\r\n\
             Keep-Alive: 5\r\nProxy-Authorization: a\r\nAuthorization: b\r\nUpgrade: h2c\r\nX-Forwarded-Proto: https\r\n\r\n",
        )
        .await;
    let (mut served, head) = pod.next().await;
    let mut lines = Vec::from_iter(head.trim().lines());
    lines[1..].sort();
    let expected = [
        "get /a?b=%20c http/1.1",
        "authorization: b",
        "host: chat.test",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: chat.test",
        "x-forwarded-proto: https",
    ];
    assert_eq!(lines, expected);
    served.send("HTTP/1.0 200 OK\r\nConnection: X-Own\r\nX-Own: 1\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 0\r\n\r\n").await;
    let head = client.head().await;
    assert!(
        head.starts_with("http/1.1 200")
            && !head.contains("x-own")
            && head.matches("set-cookie").count() == 2,
        "{head}"
    );

    client
        .send(
            "GET http://elsewhere.test/ HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 127.0.0.9\r\n\r\n",
        )
        .await;
    let (_, head) = pod.next().await;
    assert!(
        head.starts_with("get / ") && head.contains("x-forwarded-for: 127.0.0.9, 127.0.0.1"),
        "{head}"
    );
}

#[tokio::test]
async fn each_event_is_passed_on_before_the_next_is_sent_in_both_directions() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut client = gateway
        .send(
            "POST /talk HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n",
        )
        .await;
    let (mut served, head) = pod.next().await;
    assert!(head.contains("te: trailers"), "{head}");
    served.send(STREAM.replace("\r\n\r\n", "\r\nTrailer: x-usage\r\n\r\n")).await;
    client.head().await;
    for number in 0..20 {
        client.send(chunk(&format!("up {number};"))).await;
        served.until(&format!("up {number};")).await;
        served.send(chunk(&format!("data: {number}\n\n"))).await;
        client.until(&format!("data: {number}\n\n")).await;
    }
    served.send("0\r\nx-usage: 20\r\n\r\n").await;
    client.until("0\r\nx-usage: 20\r\n\r\n").await;
}

#[tokio::test]
async fn a_stream_that_the_pod_cuts_does_not_look_whole() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway.send(GET).await;
    let (mut served, _) = pod.next().await;
    served.send(STREAM.to_owned() + &chunk("one")).await;
    client.until("one\r\n").await;
    drop(served);
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn bodies_of_400_mib_pass_both_ways_in_little_memory() {
    const PIECES: usize = 400;
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let before = gateway.process.memory_mib("VmHWM").unwrap();
    let piece = vec![b'x'; 1 << 20];
    let ask = async {
        let mut client = gateway.send(post(PIECES << 20)).await;
        for _ in 0..PIECES {
            client.send(&piece).await;
        }
        client.head().await;
        client.skip(PIECES << 20).await;
    };
    let serve = async {
        let (mut served, _) = pod.next().await;
        served.skip(PIECES << 20).await;
        served.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", PIECES << 20)).await;
        for _ in 0..PIECES {
            served.send(&piece).await;
        }
    };
    tokio::join!(ask, serve);
    let growth = gateway.process.memory_mib("VmHWM").unwrap() - before;
    assert!(growth < 32.0, "{growth} MiB");
}

#[tokio::test]
async fn a_websocket_keeps_its_slot_until_it_closes() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let upgrade =
        "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\n\r\n";
    let mut client = gateway.send(format!("GET /health HTTP/1.1\r\nHost: a\r\n{upgrade}")).await;
    let (mut served, head) = pod.next().await;
    assert!(head.contains("upgrade: websocket") && head.contains("sec-websocket-key"), "{head}");
    served.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}early")).await;
    assert!(client.head().await.contains("connection: upgrade"));
    client.until("early").await;
    let mut next = gateway.send(GET).await;
    gateway.wait_for("requests_held", 1).await;
    client.send("ping").await;
    served.until("ping").await;
    drop(client);
    served.rest().await;
    pod.answer().await;
    next.expect_ok().await;
}

#[tokio::test]
async fn a_client_that_expects_100_gets_it_and_head_keeps_its_length() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut client =
        gateway.send(post(3).replace("\r\n\r\n", "\r\nExpect: 100-continue\r\n\r\n")).await;
    assert!(client.head().await.starts_with("http/1.1 100"));
    client.send("abc").await;
    let (mut served, head) = pod.next().await;
    assert!(!head.contains("expect") && head.contains("content-length: 3"), "{head}");
    served.until("abc").await;
    served.send(OK).await;
    client.expect_ok().await;

    client.send(GET.replace("GET", "HEAD")).await;
    pod.next().await.0.send("HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n").await;
    assert!(client.head().await.contains("content-length: 77"));
}

/// llama.cpp does.
#[tokio::test]
async fn a_pod_that_closes_after_a_stream_without_saying_so_fails_no_request() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut first = gateway.send(GET).await;
    let (mut served, _) = pod.next().await;
    let mut second = gateway.send(GET).await;
    gateway.wait_for("requests_held", 1).await;
    served.send(STREAM.to_owned() + "0\r\n\r\n").await;
    first.until("0\r\n\r\n").await;
    pod.answer().await;
    drop(served);
    second.expect_ok().await;
}

#[tokio::test]
async fn a_pod_that_answers_early_and_reads_on_gets_the_whole_body_and_the_connection_lives() {
    for length in [1000, 20 << 20] {
        let (gateway, pod) = Gateway::before_a_pod("--max-held-mib 1").await;
        let mut client = gateway.send(post(length) + "x").await;
        let (mut served, _) = pod.next().await;
        served.send(OK).await;
        client.expect_ok().await;
        tokio::join!(client.send(vec![b'x'; length - 1]), served.skip(length));
        client.send(GET).await;
        pod.answer().await;
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn one_connection_to_a_pod_serves_one_request_after_another() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let request = post(3) + "abc";
    let mut client = gateway.send(&request).await;
    let (mut served, _) = pod.next().await;
    client.send(&request).await;
    for _ in 0..2 {
        served.until("abc").await;
        served.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn an_old_client_gets_a_stream_with_no_chunks_and_an_old_pods_answer_ends_with_its_close() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut old = gateway.send("GET / HTTP/1.0\r\n\r\n").await;
    pod.next().await.0.send(STREAM.to_owned() + &chunk("one") + "0\r\n\r\n").await;
    assert!(old.rest().await.ends_with("connection: close\r\n\r\none"));

    let mut new = gateway.send(GET).await;
    pod.next().await.0.send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\none").await;
    assert!(new.head().await.starts_with("http/1.1 200"));
    new.until("3\r\none\r\n0\r\n\r\n").await;
}

#[tokio::test]
async fn a_request_that_comes_byte_by_byte_arrives_whole() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let request = "\r\nPOST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
                   1;a=b\r\nx\r\n01 \r\ny\r\n0\r\nSum: 2\r\n\r\n";
    let mut client = gateway.send("").await;
    for byte in request.bytes() {
        client.send([byte]).await;
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    let (mut served, _) = pod.next().await;
    assert_eq!(served.until("2\r\n\r\n").await, "1\r\nx\r\n1\r\ny\r\n0\r\nsum: 2\r\n\r\n");
}
