//! Who gets a slot, and who a refusal.

use crate::wire::*;

/// Each is held before the next is sent.
async fn hold(gateway: &Gateway, paths: &[&str]) -> Vec<Wire> {
    let mut clients = Vec::new();
    for path in paths {
        clients.push(gateway.send(get(path)).await);
        gateway.wait_for("requests_held", clients.len()).await;
    }
    clients
}

#[tokio::test]
async fn a_pod_that_comes_up_takes_over_the_backlog_in_order_and_one_at_a_time() {
    let gateway = Gateway::start(2, "--concurrency 1").await;
    let busy = gateway.pod(0).await;
    let mut clients = vec![gateway.send(GET).await];
    let _kept = busy.next().await;
    clients.extend(hold(&gateway, &["/1", "/2", "/3"]).await);
    let new = gateway.pod(1).await;
    for (path, left) in [("/1", 2), ("/2", 1), ("/3", 0)] {
        let (mut served, head) = new.next().await;
        assert!(head.starts_with(&format!("get {path} ")), "{head}");
        assert_eq!(gateway.figure("requests_held").await.unwrap(), left);
        served.send(OK).await;
    }
    for client in &mut clients[1..] {
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn a_request_goes_to_the_pod_with_the_fewest() {
    let gateway = Gateway::start(2, "").await;
    let (slow, quick) = (gateway.pod(0).await, gateway.pod(1).await);
    let _clients = [gateway.send(GET).await, gateway.send(GET).await];
    let _kept = slow.next().await;
    quick.answer().await;
    gateway.wait_for(&gateway.of_backend("requests", 1), 0).await;
    for _ in 0..5 {
        let mut client = gateway.send(GET).await;
        quick.answer().await;
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn a_request_that_a_pod_may_have_seen_is_not_sent_again() {
    let gateway = Gateway::start(2, "").await;
    let pods = [gateway.pod(0).await, gateway.pod(1).await];
    let mut client = gateway.send(get("/once")).await;
    let (served, _) = tokio::select! { it = pods[0].next() => it, it = pods[1].next() => it };
    drop(served);
    client.expect_refusal(502, "pod_failed").await;
    client.send(get("/next")).await;
    let path = tokio::select! { it = pods[0].answer() => it, it = pods[1].answer() => it };
    assert_eq!(path, "/next");
}

#[tokio::test]
async fn a_client_that_gives_up_frees_its_place_even_behind_a_large_body() {
    let (gateway, pod, [client, mut served]) = Gateway::full("").await;
    let mut waiting = hold(&gateway, &["/gone"]).await;
    waiting.push(gateway.send([post(3 << 20).into_bytes(), vec![b'x'; 3 << 20]].concat()).await);
    gateway.wait_for("requests_held", 2).await;
    drop(waiting);
    gateway.wait_for("requests_held", 0).await;

    let _next = hold(&gateway, &["/next"]).await;
    drop(client);
    assert_eq!(served.rest().await, "");
    assert_eq!(pod.answer().await, "/next");
}

#[tokio::test]
async fn past_the_limit_of_requests_the_newest_is_refused_with_the_cause() {
    let (gateway, pod, [_client, mut served]) = Gateway::full("--max-held 2").await;
    let _held = hold(&gateway, &["/1", "/2"]).await;
    let head = gateway.send(GET).await.expect_refusal(503, "already holds 2 requests").await;
    assert!(head.contains("retry-after: "), "{head}");
    assert_eq!(gateway.figure("refusals_total{cause=\"too_many_held\"}").await.unwrap(), 1);
    served.send(OK).await;
    assert_eq!([pod.answer().await, pod.answer().await], ["/1", "/2"]);
}

#[tokio::test]
async fn past_the_limit_of_bytes_it_refuses_and_still_passes_a_health_check_and_gets_its_room_back()
{
    let (gateway, pod, _busy) = Gateway::full("--max-held-mib 1").await;
    let request = [post(60_000).into_bytes(), vec![b'x'; 60_000]].concat();
    for _ in 0..2 {
        let mut held = Vec::new();
        for count in 1..=8 {
            held.push(gateway.send(&request).await);
            gateway.wait_for("requests_held", count).await;
        }
        for _ in 0..30 {
            held.push(gateway.send(&request).await);
        }
        held.last_mut().unwrap().expect_refusal(503, "take 1 MiB").await;
        let mut check = gateway.send(get("/health")).await;
        pod.answer().await;
        check.expect_ok().await;
        drop(held);
        gateway.wait_for("requests_held", 0).await;
    }
}

#[tokio::test]
async fn bodies_that_together_pass_the_limit_are_held_at_their_clients() {
    let gateway = Gateway::start(1, "--concurrency 1 --max-held-mib 8").await;
    let request = [post(5 << 20).into_bytes(), vec![b'x'; 5 << 20]].concat();
    let ask = async || gateway.send(&request).await.expect_ok().await;
    let serve = async {
        gateway.wait_for("requests_held", 10).await;
        let pod = gateway.pod(0).await;
        for _ in 0..10 {
            let (mut served, _) = pod.next().await;
            served.skip(5 << 20).await;
            served.send(OK).await;
        }
    };
    tokio::join!(futures::future::join_all((0..10).map(|_| ask())), serve);
}

#[tokio::test]
async fn past_the_limit_of_time_it_refuses() {
    let gateway = Gateway::start(1, "--hold-timeout 200ms").await;
    let head = gateway.send(GET).await.expect_refusal(503, "within 200ms").await;
    assert!(head.contains("retry-after: "), "{head}");
}

#[tokio::test]
async fn a_long_queue_keeps_its_order_its_bodies_and_its_connections_and_sees_who_leaves() {
    let (mut gateway, pod, [_client, mut served]) = Gateway::full("").await;
    let mut clients = Vec::new();
    for number in 0..60 {
        clients.push(gateway.send(format!("{}{number:03}{}", post(3), get("/health"))).await);
        gateway.wait_for("requests_held", number + 1).await;
    }
    clients.push(gateway.send(post(3) + "end").await);
    gateway.wait_for("requests_held", 61).await;
    clients.pop();
    gateway.wait_for("requests_held", 60).await;

    served.send(OK).await;
    let mut bodies = Vec::new();
    for _ in 0..2 * 60 {
        let (mut served, head) = pod.next().await;
        if head.starts_with("post") {
            bodies.push(served.take(3).await);
        }
        served.send(OK).await;
    }
    assert_eq!(bodies, Vec::from_iter((0..60).map(|number| format!("{number:03}"))));
    for client in &mut clients {
        client.expect_ok().await;
        client.expect_ok().await;
    }
    assert_eq!(gateway.figure("requests_total").await.unwrap(), 62);
    gateway.process.check_running().unwrap();
}

#[tokio::test]
async fn each_request_of_a_long_queue_is_refused_at_the_limit_of_time() {
    let gateway = Gateway::start(1, "--hold-timeout 2s").await;
    let ask = async |_| gateway.send(GET).await.expect_refusal(503, "within 2s").await;
    futures::future::join_all((0..100).map(ask)).await;
    assert_eq!(gateway.figure("refusals_total{cause=\"held_too_long\"}").await.unwrap(), 100);
}

#[tokio::test]
async fn in_a_long_queue_a_client_that_does_not_wait_for_its_100_is_served() {
    let gateway = Gateway::start(1, "--concurrency 1").await;
    let _earlier = hold(&gateway, &["/earlier"; 40]).await;
    let head = post(3).replace("\r\n\r\n", "\r\nExpect: 100-continue\r\n\r\n");
    let mut client = gateway.send(head + "abc").await;
    client.until("100 Continue\r\n\r\n").await;
    let pod = gateway.pod(0).await;
    for _ in 0..=40 {
        pod.answer().await;
    }
    client.expect_ok().await;
}

#[tokio::test]
async fn clients_that_leave_free_their_places_though_their_prompts_pass_the_limit_together() {
    let gateway = Gateway::start(1, "--max-held-mib 8").await;
    let prompt = "x".repeat(400_000);
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned();
    for request in [post(prompt.len()) + &prompt, chunked + &chunk(&prompt) + "0\r\n\r\n"] {
        let all_held = tokio::sync::Barrier::new(41);
        let give_up = async |_| {
            let mut client = gateway.send("").await;
            let sent = async {
                client.send(&request).await;
                std::future::pending().await
            };
            tokio::select! { () = sent => {}, _ = all_held.wait() => {} }
        };
        let count = async {
            gateway.wait_for("requests_held", 40).await;
            all_held.wait().await;
        };
        tokio::join!(futures::future::join_all((0..40).map(give_up)), count);
        gateway.wait_for("requests_held", 0).await;
        gateway.wait_for("held_bytes", 0).await;
    }
    assert_eq!(gateway.figure("refusals_total{cause=\"too_many_bytes\"}").await.unwrap(), 0);
}
