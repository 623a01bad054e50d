//! SIGTERM, and arguments that cannot work.

use std::process::Command;

use anyhow::ensure;
use gpuscale_lab::host::wait::until;
use tokio::net::TcpStream;

use crate::wire::*;

#[tokio::test]
async fn it_ends_only_once_its_streams_and_its_held_requests_have() {
    let (mut gateway, pod) = Gateway::before_a_pod("--concurrency 1").await;
    let mut idle = gateway.send(GET).await;
    pod.answer().await;
    idle.expect_ok().await;
    let mut streaming = gateway.send(GET).await;
    let (mut served, _) = pod.next().await;
    // Else a held request may be sent on this connection, which the test reads no more.
    served.send(STREAM.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n")).await;
    let mut held = Vec::new();
    for _ in 0..50 {
        held.push(gateway.send(GET).await);
    }
    gateway.wait_for("requests_held", 50).await;

    gateway.process.signal("TERM").unwrap();
    assert_eq!(idle.rest().await, "");
    let is_closed = async || {
        ensure!(TcpStream::connect(gateway.address).await.is_err());
        Ok(())
    };
    until("it to stop listening", is_closed).await.unwrap();
    served.send(chunk("last") + "0\r\n\r\n").await;
    assert!(streaming.rest().await.ends_with("last\r\n0\r\n\r\n"));
    for _ in 0..50 {
        pod.answer().await;
    }
    for mut client in held {
        assert!(client.rest().await.ends_with("ok"));
    }
    assert!(gateway.process.ended().await.unwrap().success());
}

#[tokio::test]
async fn during_its_delay_it_still_accepts_and_has_clients_connect_anew() {
    let (gateway, pod) = Gateway::before_a_pod("--shutdown-delay 10m").await;
    gateway.process.signal("TERM").unwrap();
    let has_heard = async || {
        ensure!(gateway.process.log().contains("stopping"));
        Ok(())
    };
    until("the signal", has_heard).await.unwrap();
    let mut client = gateway.send(GET).await;
    pod.answer().await;
    assert!(client.rest().await.starts_with("HTTP/1.1 200"));
}

#[test]
fn wrong_arguments_name_their_cause() {
    for (line, cause) in [
        ("--listen 127.0.0.1:1", "NAME"),
        ("chat --listen 127.0.0.1:1", "--target-port"),
        ("chat --listen 127.0.0.1:1 --target-port 1 --target-port 2", "one --listen for each"),
        ("chat --listen 127.0.0.1:1 --target-port 70000", "1 to 65535"),
        ("a,b=c --listen 127.0.0.1:1 --target-port 1", "object's name"),
        ("chat --listen 127.0.0.1:1 --target-port 1 --concurrency 2", "cannot be used with"),
        ("--backend 127.0.0.1:1 --listen 127.0.0.1:1", "own address"),
        ("--backend 127.0.0.1:2 --listen 127.0.0.1:1 --concurrency 0", "--concurrency"),
        ("--backend 127.0.0.1:2 --listen 127.0.0.1:1 --passive-paths health", "starts with /"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuscale"));
        let output = command.arg("gateway").args(line.split(' ')).env_clear().output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && complaint.contains(cause),
            "{line}: {complaint}"
        );
    }
}

#[tokio::test]
async fn an_idle_http2_client_that_reads_nothing_does_not_keep_it() {
    let mut gateway = Gateway::start(1, "").await;
    let mut client = gateway.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await;
    client.skip(9).await;
    gateway.process.signal("TERM").unwrap();
    client.rest().await;
    assert!(gateway.process.ended().await.unwrap().success());
}
