//! Several models on one address.

use serde_json::{Value, json};

use crate::wire::*;

const FORM: &str = "Content-Type: multipart/form-data; boundary=\"cut\"\r\n";

fn naming(model: &str, padding: usize) -> String {
    post_with("", &format!(r#"{{"input": "{}", "model": "{model}"}}"#, "a".repeat(padding)))
}

fn form(parts: [(&str, &str); 2]) -> String {
    let part = |(name, text)| {
        format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n")
    };
    parts.map(part).concat() + "--cut--\r\n"
}

async fn ask(gateway: &Gateway, pod: &Pod, request: String) {
    let serve = async {
        let (mut served, head) = pod.next_post().await;
        served.body(&head).await;
        served.send(OK).await;
    };
    tokio::join!(serve, async { gateway.send(request).await.expect_ok().await });
}

async fn list(gateway: &Gateway, request: String) -> Value {
    let mut client = gateway.send(request).await;
    let head = client.head().await;
    serde_json::from_slice(&client.body(&head).await).unwrap()
}

#[tokio::test]
async fn the_model_is_found_wherever_it_stands_and_the_body_goes_on_as_it_is() {
    let gateway = Gateway::of_models(&["a=", "org/b:latest="], "--max-held-mib 4").await;
    let pod = gateway.pod(1).await;
    let [large, too_large] = [1 << 20, 3 << 20].map(|size| "x".repeat(size));
    let nested = "[".repeat(1000) + &"]".repeat(1000);
    for (path, headers, body) in [
        ("/v1/embeddings", "", r#"{"model": "org/b"}"#.to_owned()),
        (
            "/v1/completions",
            "",
            r#"{"prompt": {"model": "a"}, "mod\u0065l": "org\/b:latest"}"#.into(),
        ),
        ("/v1/completions", "", format!(r#"{{"prompt": "{large}", "model": "org/b"}}"#)),
        ("/v1/completions", "", format!(r#"{{"model": "org/b", "prompt": "{too_large}"}}"#)),
        ("/v1/completions", "", format!(r#"{{"prompt": {nested}, "model": "org/b"}}"#)),
        ("/v1/completions", "", "\u{feff}{\"prompt\": \"\\ud83d\", \"model\": \"org/b\"}".into()),
        ("/v1/audio/transcriptions", FORM, form([("file", &large), ("model", "org/b")])),
        ("/v1/audio/transcriptions", FORM, form([("model", "org/b"), ("file", &too_large)])),
        ("/v2/models/org%2Fb/infer", "", "{}".into()),
        ("/v1/embeddings?model=", "Content-Encoding: identity\r\n", r#"{"model": "org/b"}"#.into()),
        ("/v1/realtime?model=org%2Fb", "", "anything".into()),
    ] {
        let whole = post_with(headers, &body).replacen("/v1/chat", path, 1);
        let chunked = format!(
            "POST {path} HTTP/1.1\r\nHost: a\r\n{headers}Transfer-Encoding: chunked\r\n\r\n{}{}",
            chunk(&body),
            chunk("")
        );
        for request in [whole, chunked] {
            let serve = async {
                let (mut served, head) = pod.next_post().await;
                assert!(served.body(&head).await == body.as_bytes(), "{path}");
                served.send(OK).await;
            };
            tokio::join!(serve, async { gateway.send(request).await.expect_ok().await });
        }
    }
}

#[tokio::test]
async fn a_request_that_names_no_known_model_is_told_so_and_leaves_no_trace() {
    let gateway = Gateway::of_models(&["a="], "--max-held-mib 1").await;
    for (request, status, code) in [
        (naming("b", 0), 404, "model_not_found"),
        (get("/v1/models/b"), 404, "model_not_found"),
        (get("/v2/models/b/ready"), 404, "model_not_found"),
        (post_with("", "{}"), 400, "model_required"),
        (post_with("", r#"{"model": 5}"#), 400, "model_required"),
        (naming("a", 0).replace("Host", "Content-Encoding: gzip\r\nHost"), 400, "model_required"),
        (GET.into(), 400, "model_required"),
        (naming("a", 600_000), 413, "body_too_large"),
    ] {
        gateway.send(request).await.expect_refusal(status, code).await;
    }
    gateway.wait_for(r#"requests_total{autoscaler="a"}"#, 0).await;
    assert!(gateway.figure(r#"requests_total{autoscaler="b"}"#).await.is_err());
}

#[tokio::test]
async fn a_backend_with_no_name_takes_the_other_requests() {
    let gateway = Gateway::of_models(&["a=", ""], "").await;
    for (request, position) in [(naming("a", 0), 0), (naming("b", 0), 1), (GET.into(), 1)] {
        let pod = gateway.pod(position).await;
        let mut client = gateway.send(request).await;
        pod.answer().await;
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn a_model_that_is_down_and_flooded_holds_up_no_other() {
    for (flags, padding, fit, code) in [
        ("--max-held 10", 0, 10, "too_many_held"),
        ("--max-held-mib 1", 100_000, 10, "too_many_bytes"),
    ] {
        let gateway = Gateway::of_models(&["down=", "slow="], flags).await;
        let mut flood = Vec::new();
        for count in 1..=fit {
            flood.push(gateway.send(naming("down", padding)).await);
            gateway.wait_for(r#"requests_held{autoscaler="down"}"#, count).await;
        }
        gateway.send(naming("down", padding)).await.expect_refusal(503, code).await;
        let mut client = gateway.send(naming("slow", 4 * padding)).await;
        flood[fit - 1].expect_refusal(503, code).await;
        let (mut served, head) = gateway.pod(1).await.next().await;
        served.body(&head).await;
        served.send(OK).await;
        client.expect_ok().await;
    }
}

#[tokio::test]
async fn large_bodies_at_a_pod_that_reads_nothing_take_bounded_memory_and_hold_up_no_chat() {
    let gateway = Gateway::of_models(&["stuck=", "chat="], "--max-held-mib 32").await;
    let (_stuck, chat) = (gateway.pod(0).await, gateway.pod(1).await);
    let before = gateway.process.memory_mib("VmRSS").unwrap();
    let upload = naming("stuck", 12 << 20);
    let uploads = futures::future::join_all((0..20).map(|_| gateway.send(&upload)));
    let chats = async {
        gateway.wait_for(r#"requests_total{autoscaler="stuck"}"#, 3).await;
        for padding in [100_000, 15 << 20, 100_000] {
            ask(&gateway, &chat, naming("chat", padding)).await;
        }
    };
    let _clients = tokio::join!(uploads, chats);
    assert!(gateway.process.memory_mib("VmHWM").unwrap() - before < 160.0);
}

#[tokio::test]
async fn large_bodies_that_are_held_or_slow_cost_another_model_neither_room_nor_a_retry() {
    let gateway = Gateway::of_models(&["down=", "chat="], "--max-held-mib 16").await;
    let chat = gateway.pod(1).await;
    let chunked = "POST /v1/chat HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
    let early =
        post_with("", &format!(r#"{{"model": "down", "input": "{}"}}"#, "a".repeat(1_000_000)));
    let mut others = Vec::new();
    for count in 1..=15 {
        others.push(
            gateway.send(if count <= 12 { early.clone() } else { naming("down", 1_000_000) }).await,
        );
        gateway.wait_for(r#"requests_held{autoscaler="down"}"#, count).await;
    }
    for _ in 0..2 {
        others.push(gateway.send(chunked.to_owned() + &chunk(&" ".repeat(600_000))).await);
    }
    ask(&gateway, &chat, naming("chat", 7 << 20)).await;

    let refuse_once = async {
        for answer in ["HTTP/1.1 503 X\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", OK] {
            let (mut served, head) = chat.next_post().await;
            served.body(&head).await;
            served.send(answer).await;
        }
    };
    let request = early.replace("down", "chat");
    tokio::join!(refuse_once, async { gateway.send(request).await.expect_ok().await });
}

#[tokio::test]
async fn the_list_has_all_but_those_whose_pods_refuse_the_caller() {
    let gateway = Gateway::of_models(&["asleep=", "org/keyed="], "--passive-paths /health").await;
    let pod = gateway.pod(1).await;
    let engine = tokio::spawn(async move {
        loop {
            let (mut served, head) = pod.next().await;
            let list =
                json!({"data": [{"id": "org/keyed", "max_model_len": 9}, {"id": "unrouted"}]})
                    .to_string();
            let (status, body) = if !head.starts_with("get /v1") {
                (404, "")
            } else if head.contains("bearer right") {
                (200, &*list)
            } else {
                (401, "")
            };
            served
                .send(format!(
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                ))
                .await;
        }
    });
    let with_key = |path| get(path).replace("Host", "Authorization: Bearer right\r\nHost");
    let ids = |list: Value| {
        Value::from_iter(list["data"].as_array().unwrap().iter().map(|it| it["id"].clone()))
    };
    assert_eq!(ids(list(&gateway, get("/models")).await), json!(["asleep"]));
    assert_eq!(ids(list(&gateway, get("/v1/models")).await), json!(["asleep"]));
    assert_eq!(list(&gateway, with_key("/v1/models/org%2Fkeyed")).await["max_model_len"], 9);
    assert_eq!(ids(list(&gateway, with_key("/v1/models")).await), json!(["asleep", "org/keyed"]));
    engine.abort();
    let _ = engine.await;
    assert_eq!(ids(list(&gateway, with_key("/v1/models")).await), json!(["asleep", "org/keyed"]));
    assert_eq!(ids(list(&gateway, get("/v1/models")).await), json!(["asleep"]));
    assert_eq!(
        list(&gateway, get("/api/tags")).await["models"],
        json!([{"name": "asleep", "model": "asleep"}])
    );
    gateway.wait_for(r#"requests_total{autoscaler="asleep"}"#, 0).await;
}
