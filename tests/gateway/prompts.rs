//! Bodies that are read for their prompts.

use gpuscale_lab::host::wait::until;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use serde_json::json;

use crate::wire::*;

const HEAD: &str =
    "POST /v1/chat/completions HTTP/1.1\r\nHost: chat\r\nContent-Type: application/json\r\n";

fn chat(user: usize, bytes: usize) -> String {
    let content = format!("{user} asks\n").repeat(bytes / 8);
    json!({"model": "chat-8b", "messages": [{"role": "user", "content": content}]}).to_string()
}

fn with_length(body: &[u8]) -> Vec<u8> {
    [format!("{HEAD}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

fn in_chunks(body: &[u8], size: usize) -> Vec<u8> {
    let chunk = |data: &[u8]| [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
    let chunks = body.chunks(size).chain([&[][..]]).flat_map(chunk);
    format!("{HEAD}Transfer-Encoding: chunked\r\n\r\n").bytes().chain(chunks).collect()
}

/// Gives the position of the pod that got it, and the body that this one read.
async fn pass(gateway: &Gateway, pods: &[Pod; 2], request: &[u8]) -> (usize, Vec<u8>) {
    let serve = async {
        let (position, (mut served, head)) = tokio::select! {
            first = pods[0].next_post() => (0, first),
            second = pods[1].next_post() => (1, second),
        };
        let body = served.body(&head).await;
        served.send(OK).await;
        (position, body)
    };
    let (mut client, served) = tokio::join!(gateway.send(request), serve);
    client.expect_ok().await;
    served
}

async fn before_two_pods(flags: &str) -> (Gateway, [Pod; 2]) {
    let gateway = Gateway::start(2, flags).await;
    let pods = [gateway.pod(0).await, gateway.pod(1).await];
    (gateway, pods)
}

#[tokio::test]
async fn by_default_a_prompt_returns_to_its_pod_however_it_is_sent() {
    for (flags, returns) in [("", true), ("--routing least-requests", false)] {
        let (gateway, pods) = before_two_pods(flags).await;
        let mut last = pass(&gateway, &pods, &with_length(chat(1, 20_000).as_bytes())).await.0;
        for request in [
            in_chunks(chat(1, 25_000).as_bytes(), 100),
            in_chunks(chat(1, 45_000).as_bytes(), 5000),
            with_length(chat(1, 60_000).as_bytes()),
        ] {
            let (pod, _) = pass(&gateway, &pods, &request).await;
            assert_eq!(std::mem::replace(&mut last, pod) == pod, returns, "{flags}");
        }
        gateway.wait_for("warm_prompts_total", if returns { 3 } else { 0 }).await;
    }
}

#[tokio::test]
async fn one_that_is_compressed_too_large_or_no_prompt_is_routed_by_load() {
    let (gateway, pods) = before_two_pods("--max-held-mib 1").await;
    let small = String::from_utf8(with_length(chat(1, 20_000).as_bytes())).unwrap();
    for request in [
        small.replacen("Host:", "Content-Encoding: gzip\r\nHost:", 1).into_bytes(),
        small.replacen("/v1/chat/completions", "/tokenize", 1).into_bytes(),
        with_length(chat(1, 400_000).as_bytes()),
        in_chunks(chat(1, 400_000).as_bytes(), 10_000),
    ] {
        let (first, _) = pass(&gateway, &pods, &request).await;
        assert_ne!(pass(&gateway, &pods, &request).await.0, first);
    }
    assert_eq!(gateway.figure("prompts_total").await.unwrap(), 0);
}

#[tokio::test]
async fn it_reads_the_size_of_a_pods_cache_and_takes_nothing_for_cached_where_that_is_off() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let serve = async |bytes| {
        let serve = async {
            let (mut served, head) = pod.next().await;
            served.body(&head).await;
            served.send(OK).await;
        };
        let request = with_length(chat(1, bytes).as_bytes());
        tokio::join!(gateway.send(request), serve).0.expect_ok().await;
    };
    serve(100_000).await;
    let (mut reader, head) = pod.next().await;
    assert!(head.starts_with("get /metrics "), "{head}");
    let page = "vllm:cache_config_info{enable_prefix_caching=\"False\"} 1\n";
    reader.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{page}", page.len())).await;
    let is_cold = async || {
        let before = gateway.figure("warm_prompts_total").await?;
        serve(100).await;
        anyhow::ensure!(gateway.figure("warm_prompts_total").await? == before);
        Ok(())
    };
    serve(100).await;
    until("a prompt to be cold again", is_cold).await.unwrap();
}

#[tokio::test]
async fn bodies_at_a_slow_pod_make_room_for_a_held_prompt_which_is_then_read() {
    let (gateway, pod) = Gateway::before_a_pod("--max-held-mib 1 --concurrency 3").await;
    let request = with_length(chat(1, 220_000).as_bytes());
    let mut running = Vec::new();
    for _ in 0..3 {
        let serve = async {
            let (mut served, head) = pod.next().await;
            served.body(&head).await;
            served
        };
        running.push(tokio::join!(gateway.send(&request), serve));
    }
    let mut held = gateway.send(&request).await;
    let is_read = async || {
        anyhow::ensure!(gateway.figure("held_bytes").await? > 220_000);
        Ok(())
    };
    until("its body to be read", is_read).await.unwrap();
    running[0].1.send(OK).await;
    let (mut served, head) = pod.next_post().await;
    served.body(&head).await;
    served.send(OK).await;
    held.expect_ok().await;
    gateway.wait_for("prompts_total", 2).await;
}

/// Good JSON, the same with some bytes changed or cut off, and any bytes.
fn bodies() -> impl Strategy<Value = Vec<u8>> {
    let good = || {
        let spelled =
            r#"\{ ?"prompt" ?: ?"([a-z é]|\\n|\\u00e9|\\ud83d){0,200}", "n": 1\.[0-9]{1,30}\}\n?"#;
        prop_oneof![spelled, (0..300_000_usize).prop_map(|bytes| chat(2, bytes))]
            .prop_map(String::into_bytes)
    };
    let spoiled = (good(), any::<prop::sample::Index>(), any::<Option<u8>>());
    let spoiled = spoiled.prop_map(|(mut body, place, byte)| {
        let at = place.index(body.len());
        match byte {
            Some(byte) => body[at] = byte,
            None => body.truncate(at),
        }
        body
    });
    let nested = (0..50_000_usize)
        .prop_map(|depth| format!("{{\"messages\":{}", "[".repeat(depth)).into_bytes());
    prop_oneof![good(), spoiled, nested, prop::collection::vec(any::<u8>(), 0..2000)]
}

#[test]
fn any_body_arrives_unchanged() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // Its largest bodies are too large to hold.
    let (gateway, pods) = runtime.block_on(before_two_pods("--max-held-mib 1"));
    let cases = (bodies(), prop::option::of(20..70_000_usize));
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&cases, |(body, chunk_size)| {
        let request = chunk_size.map_or_else(|| with_length(&body), |size| in_chunks(&body, size));
        prop_assert!(runtime.block_on(pass(&gateway, &pods, &request)).1 == body);
        Ok(())
    });
    outcome.unwrap();
}
