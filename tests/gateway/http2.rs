//! HTTP/2 and gRPC. The system suite has clients that are not ours.

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use crate::wire::*;

type Call = (Request<RecvStream>, SendResponse<Bytes>);

async fn connect(gateway: &Gateway) -> SendRequest<Bytes> {
    let socket = TcpStream::connect(gateway.address).await.unwrap();
    let mut builder = h2::client::Builder::new();
    let (sender, connection) =
        builder.initial_connection_window_size(1 << 30).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn call(client: &mut SendRequest<Bytes>, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
    let request =
        Request::post(format!("http://chat{path}")).header("content-type", "application/grpc");
    client.send_request(request.header("te", "trailers").body(()).unwrap(), false).unwrap()
}

/// It takes four calls on a connection.
fn serve(pod: Pod) -> mpsc::UnboundedReceiver<Call> {
    let (calls, received) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((socket, _)) = pod.0.accept().await {
            let calls = calls.clone();
            tokio::spawn(async move {
                let handshake =
                    h2::server::Builder::new().max_concurrent_streams(4).handshake(socket);
                let Ok(mut connection) = handshake.await else { return };
                while let Some(Ok(call)) = connection.accept().await {
                    calls.send(call).unwrap();
                }
            });
        }
    });
    received
}

fn status(code: u16) -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())])
}

#[tokio::test]
async fn a_dialogue_goes_frame_by_frame_and_ends_with_its_trailers() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut calls = serve(pod);
    let (answer, mut up) = call(&mut connect(&gateway).await, "/chat.Chat/Talk");
    let (mut request, mut respond) = calls.recv().await.unwrap();
    assert_eq!(request.uri(), "http://chat/chat.Chat/Talk");
    assert_eq!(request.headers()["te"], "trailers");
    let mut down = respond.send_response(Response::new(()), false).unwrap();
    let mut answer = answer.await.unwrap().into_body();
    for word in ["one", "two"] {
        up.send_data(word.into(), false).unwrap();
        down.send_data(request.body_mut().data().await.unwrap().unwrap(), false).unwrap();
        assert_eq!(answer.data().await.unwrap().unwrap(), word);
    }
    down.send_trailers(status(9)).unwrap();
    assert!(answer.data().await.is_none());
    assert_eq!(answer.trailers().await.unwrap().unwrap()["grpc-status"], "9");
}

#[tokio::test]
async fn one_connection_can_have_500_held_and_they_do_not_hold_up_the_one_that_runs() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut calls = serve(pod);
    let mut client = connect(&gateway).await;
    let (answer, mut up) = call(&mut client, "/first");
    let (mut request, _respond) = calls.recv().await.unwrap();
    let mut held = Vec::new();
    for _ in 0..500 {
        client = client.ready().await.unwrap();
        let (answer, mut up) = call(&mut client, "/held");
        up.send_data(vec![0; 20_000].into(), false).unwrap();
        held.push((answer, up));
    }
    gateway.wait_for("requests_held", 500).await;
    up.send_data("still".into(), false).unwrap();
    assert_eq!(request.body_mut().data().await.unwrap().unwrap(), "still");

    drop(held.drain(1..));
    gateway.wait_for("requests_held", 1).await;
    drop((answer, up));
    assert_eq!(calls.recv().await.unwrap().0.uri().path(), "/held");
}

#[tokio::test]
async fn a_stream_that_is_not_read_loses_its_slot_while_its_connection_lives() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut calls = serve(pod);
    let mut client = connect(&gateway).await;
    let _deaf = call(&mut client, "/deaf");
    let (_request, mut respond) = calls.recv().await.unwrap();
    let mut down = respond.send_response(Response::new(()), false).unwrap();
    down.send_data(vec![0; 4 << 20].into(), false).unwrap();
    let _next = call(&mut client, "/next");
    assert_eq!(calls.recv().await.unwrap().0.uri().path(), "/next");
}

#[tokio::test]
async fn a_refusal_and_a_health_check_with_no_pod_are_in_grpcs_terms() {
    let gateway = Gateway::start(1, "--hold-timeout 100ms").await;
    let mut client = connect(&gateway).await;
    let (answer, _up) = call(&mut client, "/chat.Chat/Talk");
    let answer = answer.await.unwrap();
    assert_eq!(answer.headers()["grpc-status"], "14");
    assert!(answer.body().is_end_stream());

    let (answer, _up) = call(&mut client, "/grpc.health.v1.Health/Check");
    let mut body = answer.await.unwrap().into_body();
    assert_eq!(body.data().await.unwrap().unwrap(), [0, 0, 0, 0, 2, 8, 1].as_slice());
    assert_eq!(body.trailers().await.unwrap().unwrap(), status(0));
}

#[tokio::test]
async fn a_pod_that_speaks_only_http1_gets_that() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let request =
        Request::post("http://chat.test/v1/chat").header("cookie", "a=1").header("cookie", "b=2");
    let (answer, mut up) =
        connect(&gateway).await.send_request(request.body(()).unwrap(), false).unwrap();
    up.send_data("abc".into(), true).unwrap();
    pod.next().await.0.send("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    let (mut served, head) = pod.next().await;
    let parts = ["post /v1/chat http/1.1", "host: chat.test", "cookie: a=1; b=2"];
    assert!(parts.iter().all(|part| head.contains(part)), "{head}");
    served.until("abc").await;
    served.send(OK).await;
    assert_eq!(answer.await.unwrap().into_body().data().await.unwrap().unwrap(), "ok");
}

#[tokio::test]
async fn a_pods_limit_on_streams_is_no_hidden_queue() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut calls = serve(pod);
    let mut client = connect(&gateway).await;
    let mut open = Vec::new();
    for _ in 0..10 {
        open.push((call(&mut client, "/chat.Chat/Talk"), calls.recv().await.unwrap()));
    }
    assert_eq!(gateway.figure("requests_forwarded_total").await.unwrap(), 10);
}

#[tokio::test]
async fn a_pod_that_was_too_busy_to_greet_is_asked_again() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut client = connect(&gateway).await;
    let request = || Request::get("http://chat/v1/chat").body(()).unwrap();
    let (answer, _) = client.send_request(request(), true).unwrap();
    let _ungreeted = pod.next().await;
    drop(pod.next().await);
    assert_eq!(answer.await.unwrap().status(), 502);
    let mut calls = serve(pod);
    let (answer, _) = client.send_request(request(), true).unwrap();
    tokio::select! {
        answer = answer => panic!("{answer:?}"),
        call = calls.recv() => assert_eq!(call.unwrap().0.uri().path(), "/v1/chat"),
    }
}

#[tokio::test]
async fn heads_whose_bodies_never_come_count_against_the_limit_of_bytes() {
    let gateway = Gateway::start(1, "--concurrency 1 --max-held-mib 1").await;
    let mut client = connect(&gateway).await;
    let mut streams = Vec::new();
    for _ in 0..200 {
        let request = Request::post("http://chat/").header("content-length", 10);
        let request = request.header("x", "a".repeat(16_000)).body(()).unwrap();
        client = client.ready().await.unwrap();
        streams.push(client.send_request(request, false).unwrap());
    }
    let answers = futures::future::join_all(streams.iter_mut().map(|(answer, _)| answer)).await;
    let mut statuses = answers.into_iter().map(|answer| answer.unwrap().status().as_u16());
    assert!(statuses.any(|status| status == 503));
}

#[tokio::test]
async fn a_watch_of_health_and_tritons_checks_take_no_slot() {
    let (gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut calls = serve(pod);
    let mut client = connect(&gateway).await;
    let mut watches = Vec::new();
    for _ in 0..20 {
        let (answer, up) = call(&mut client, "/grpc.health.v1.Health/Watch");
        let mut body = answer.await.unwrap().into_body();
        assert_eq!(body.data().await.unwrap().unwrap(), [0, 0, 0, 0, 2, 8, 1].as_slice());
        watches.push((body, up));
    }
    let mut open = Vec::new();
    for path in ["/chat.Chat/Talk", "/inference.GRPCInferenceService/ServerReady"] {
        let (answer, mut up) = call(&mut client, path);
        up.send_data(vec![0; 5].into(), true).unwrap();
        let at_pod = calls.recv().await.unwrap();
        assert_eq!(at_pod.0.uri().path(), path);
        open.push((answer, at_pod));
    }
    assert_eq!(gateway.figure("requests_total").await.unwrap(), 1);
}

#[tokio::test]
async fn the_time_held_is_taken_off_a_calls_timeout_and_its_status_is_counted() {
    let gateway = Gateway::start(1, "").await;
    let request = Request::post("http://chat/chat.Chat/Talk").header("grpc-timeout", "90S");
    let request = request.header("content-type", "application/grpc+proto").body(()).unwrap();
    let (answer, _up) = connect(&gateway).await.send_request(request, false).unwrap();
    gateway.wait_for("requests_held", 1).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let (request, mut respond) = serve(gateway.pod(0).await).recv().await.unwrap();
    let left = request.headers()["grpc-timeout"].to_str().unwrap().strip_suffix('u').unwrap();
    assert!(left.parse::<u32>().unwrap() <= 89_000_000, "{left}");
    respond.send_response(Response::new(()), false).unwrap().send_trailers(status(13)).unwrap();
    let _answer = answer.await.unwrap();
    gateway.wait_for("answers_total{status=\"500\",ending=\"whole\"}", 1).await;
}

#[tokio::test]
async fn grpc_web_reaches_a_pod_that_speaks_only_http1() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let request = Request::post("http://chat/a.B/C").header("content-type", "application/grpc-web");
    let _call = connect(&gateway).await.send_request(request.body(()).unwrap(), true).unwrap();
    pod.next().await.0.send("HTTP/1.1 400 Bad Request\r\n\r\n").await;
    assert!(pod.next().await.1.starts_with("post /a.b/c http/1.1"));
}

#[tokio::test]
async fn a_call_may_send_a_mebibyte_in_one_round_trip() {
    let gateway = Gateway::start(1, "").await;
    let (_answer, mut up) = call(&mut connect(&gateway).await, "/chat.Chat/Talk");
    up.send_data(vec![0; 4 << 20].into(), true).unwrap();
    let has_all = async || {
        let held = gateway.figure("held_bytes").await?;
        anyhow::ensure!((1 << 20..2 << 20).contains(&held), "{held}");
        Ok(())
    };
    gpuscale_lab::host::wait::until("its window to be full", has_all).await.unwrap();
}

#[tokio::test]
async fn an_answer_that_the_pod_cuts_is_no_cancellation() {
    let (gateway, pod) = Gateway::before_a_pod("").await;
    let mut calls = serve(pod);
    let (answer, _up) = call(&mut connect(&gateway).await, "/chat.Chat/Talk");
    let (_request, mut respond) = calls.recv().await.unwrap();
    let mut down = respond.send_response(Response::new(()), false).unwrap();
    let mut body = answer.await.unwrap().into_body();
    down.send_reset(h2::Reason::CANCEL);
    assert_eq!(body.data().await.unwrap().unwrap_err().reason(), Some(h2::Reason::INTERNAL_ERROR));
}
