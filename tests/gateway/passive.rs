//! The requests that take no slot, and what is said to them with no pod.

use crate::wire::*;

fn with(path: &str, header: &str) -> String {
    get(path).replace("\r\n\r\n", &format!("\r\n{header}\r\n\r\n"))
}

fn json(status: u16, more: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\n{more}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}

const BASE: &str = r#"{"data":[{"id":"base"}]}"#;
const ADAPTED: &str = r#"{"data":[{"id":"base"},{"id":"adapter"}]}"#;

/// One caller asks, the gateway then asks for itself, and the pod goes.
async fn asleep_after(header: &str, to_caller: String, to_gateway: String) -> Gateway {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway.send(with("/v1/models", header)).await;
    pod.next().await.0.send(to_caller).await;
    client.until("]}").await;
    let (mut served, head) = pod.next().await;
    assert_eq!(head.trim().lines().count(), 3, "{head}");
    let is_private = !to_gateway.contains(" 200 ");
    served.send(to_gateway).await;
    served.rest().await;
    if is_private {
        gateway.wait_for("models_private", 1).await;
    }
    gateway
}

async fn list(gateway: &Gateway, header: &str) -> String {
    gateway.send(with("/v1/models", &format!("{header}\r\nConnection: close"))).await.rest().await
}

#[tokio::test]
async fn a_callers_list_goes_to_no_other_whatever_header_has_named_it() {
    for name in ["Authorization", "X-Forwarded-User", "X-Forwarded-For", "User-Agent", "X-Made-Up"]
    {
        let own = format!("{name}: alice");
        let gateway = asleep_after(&own, json(200, "", ADAPTED), json(200, "", BASE)).await;
        assert!(list(&gateway, &format!("{own}\r\nX-Request-Id: 2")).await.ends_with(ADAPTED));
        for other in [format!("{name}: bob"), "Accept: */*".into()] {
            assert!(list(&gateway, &other).await.ends_with(BASE), "{other}");
        }
    }
}

#[tokio::test]
async fn a_sleep_is_no_way_past_the_key() {
    let key = "Authorization: right";
    let gateway = asleep_after(key, json(200, "", BASE), json(401, "", "{}")).await;
    assert!(list(&gateway, key).await.ends_with(BASE));
    assert!(list(&gateway, "Authorization: wrong").await.starts_with("HTTP/1.1 503"));
    assert!(list(&gateway, "Accept: */*").await.starts_with("HTTP/1.1 401"));
    assert_eq!(gateway.figure("requests_total").await.unwrap(), 0);
}

#[tokio::test]
async fn a_pod_that_shows_all_to_a_caller_with_no_name_has_no_public_list() {
    for caching in ["", "Cache-Control: no-store\r\n"] {
        let (own, all) = (json(200, caching, BASE), json(200, "", ADAPTED));
        let gateway = asleep_after("X-Tenant: a", own, all).await;
        gateway.wait_for("models_private", 1).await;
        assert!(!list(&gateway, "X-Tenant: b").await.contains("adapter"));
        assert_eq!(list(&gateway, "X-Tenant: a").await.ends_with(BASE), caching.is_empty());
    }
}

#[tokio::test]
async fn a_list_that_comes_in_chunks_is_kept_and_a_huge_one_passes_whole() {
    for (list, is_kept) in [("{llama".to_owned(), true), ("{".repeat(600_000), false)] {
        let (gateway, pod) = Gateway::before_a_pod("").await;
        let mut client = gateway.send(get("/api/tags")).await;
        let (mut served, _) = pod.next().await;
        drop(pod);
        let answer = format!("{STREAM}{}{}0\r\n\r\n", chunk(&list), chunk("END"));
        let (_, passed) = tokio::join!(served.send(answer), client.until("END\r\n0\r\n\r\n"));
        assert!(passed.len() > list.len());
        drop(served);
        client.send(get("/api/tags")).await;
        client.until(if is_kept { "{llamaEND" } else { r#"{"models":[]}"# }).await;
    }
}

#[tokio::test]
async fn monitors_polls_and_a_pages_files_are_answered_with_no_pod_and_wake_nothing() {
    let gateway = Gateway::start(1, "").await;
    for (request, expected) in [
        (with("/", "User-Agent: Uptime-Kuma/1.23"), "200 OK"),
        (with("/", "User-Agent: Mozilla/5.0+(compatible; UptimeRobot/2.0)"), "200 OK"),
        (get("/").replace("GET", "HEAD"), "200 OK"),
        (get("/v2/models/resnet/ready"), "200 OK"),
        (get("/api/ps"), r#"{"models":[]}"#),
        (get("/api/version"), r#"{"version":"#),
        (get("/favicon.ico"), "no_pods"),
        (get("/assets/index.js?v=2"), "no_pods"),
    ] {
        gateway.send(request).await.until(expected).await;
    }
    assert_eq!(gateway.figure("requests_total").await.unwrap(), 0);
    let _page = gateway.send(with("/", "Accept: text/html,*/*")).await;
    let _image = gateway.send(get("/draw/cat.png")).await;
    gateway.wait_for("requests_held", 2).await;
}

#[tokio::test]
async fn they_take_no_slot_and_are_not_counted() {
    let (gateway, pod, _busy) = Gateway::full("").await;
    for request in [
        get("/health"),
        get("/metrics?a=b"),
        get("/v2/health/ready"),
        get("/bundle.css"),
        with("/", "Accept: text/html,*/*"),
        with("/", "User-Agent: GoogleHC/1.0"),
        with("/slots", "User-Agent: gpuscale/0.1.0"),
    ] {
        let mut client = gateway.send(request).await;
        pod.answer().await;
        client.expect_ok().await;
    }
    assert_eq!(gateway.figure("requests_total").await.unwrap(), 1);
    let _held = gateway.send(post(0).replace("/v1/chat", "/v1/models")).await;
    gateway.wait_for("requests_held", 1).await;
}

#[tokio::test]
async fn the_list_of_paths_can_be_changed() {
    let (gateway, pod, _busy) = Gateway::full("--passive-paths /status/*").await;
    let _held = gateway.send(get("/health")).await;
    gateway.wait_for("requests_held", 1).await;
    let _client = gateway.send(get("/status/gpu")).await;
    assert_eq!(pod.answer().await, "/status/gpu");
}

#[tokio::test]
async fn a_caller_that_is_turned_away_in_any_way_makes_the_list_private() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = gateway.send(with("/v1/models", "X-User: alice")).await;
    for _ in ["alice", "the gateway"] {
        pod.next().await.0.send(json(200, "", ADAPTED)).await;
    }
    client.until("]}").await;
    gateway.wait_for("models_private", 0).await;
    client.send(with("/v1/models", "X-User: bob")).await;
    pod.next().await.0.send(json(302, "", "{}")).await;
    gateway.wait_for("models_private", 1).await;
}

#[tokio::test]
async fn a_slow_file_is_asked_of_one_pod_only() {
    let gateway = Gateway::start(2, "").await;
    let pods = [gateway.pod(0).await, gateway.pod(1).await];
    let mut client = gateway.send(get("/app.js")).await;
    let next = async || tokio::select! { it = pods[0].next() => it, it = pods[1].next() => it };
    let (mut served, _) = next().await;
    assert!(tokio::time::timeout(std::time::Duration::from_secs(1), next()).await.is_err());
    served.send(OK).await;
    client.expect_ok().await;
}
