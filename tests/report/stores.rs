//! Hosted stores. Each is a stand-in before a real Prometheus, and refuses as public reports say.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpuscale_lab::sources::history::HOUR;
use gpuscale_lab::sources::pages::{self, Response};

use crate::{assert_hours, history, item, json, track, utilization};

/// It is given a request's target, and the size of Prometheus' answer.
type Refuses = Box<dyn Fn(&str, usize) -> Option<&'static str> + Send + Sync>;

fn get(address: &str, target: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {target} HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

#[tokio::test]
async fn a_store_that_throttles_or_has_limits_gives_the_same_report() {
    let mut tracks = Vec::new();
    for end in ["q", "w", "z", "b"] {
        let pod = format!("embedder-7d9f8c6b54-x2v4{end}");
        let owner = format!(
            r#"kube_pod_owner{{namespace="search",pod="{pod}",owner_kind="StatefulSet",owner_name="owner"}}"#
        );
        tracks.push(track(utilization(end, "search", &pod), 0..6 * HOUR, |_| Some(40.0)));
        tracks.push(track(owner, 0..6 * HOUR, |_| Some(1.0)));
    }
    let history = history(&tracks, 8 * HOUR, &[]).await;
    let queries = AtomicUsize::new(0);
    let is_third = move || queries.fetch_add(1, Ordering::Relaxed) % 3 == 2;
    let stores: [(&str, Refuses); 4] = [
        ("one that passes all on", Box::new(|_, _| None)),
        ("Azure's", Box::new(|target, _| target.contains("/series").then_some("400 Bad Request"))),
        ("Mimir", Box::new(move |_, _| is_third().then_some("429 Too Many Requests"))),
        ("Amazon's", Box::new(|_, size| (size > 10_000).then_some("413 Content Too Large"))),
    ];
    for (store, refuses) in stores {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let real = history.url.trim_start_matches("http://").to_owned();
        pages::serve(listener, Default::default(), move |head| {
            let target = head.split(' ').nth(1).unwrap();
            let body = get(&real, target);
            match refuses(target, body.len()) {
                Some(status) => Response::Other(status, b"not now, or not so".into()),
                None => Response::Page(body),
            }
        });
        let line = format!("report --prometheus http://{address} --since 12h");
        let report = tokio::task::spawn_blocking(move || json(&line)).await.unwrap();
        println!("{store}");
        assert_hours(item(&report, "owner"), [24.0, 0.0, 40.0]);
    }
}
