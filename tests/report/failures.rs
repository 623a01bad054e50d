//! A store that fails. It is a stand-in, since a real Prometheus has no tokens and no partial
//! answers.

use gpuscale_lab::sources::pages::{self, Response};
use serde_json::{Value, json};

use crate::gpuscale;

/// The store has the name of a GPU's series, and answers queries so.
async fn report(answer: Response, flags: &str) -> (i32, String, String) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = format!(
        "report --prometheus http://user:secret@{} --since 1h {flags}",
        listener.local_addr().unwrap()
    );
    pages::serve(listener, Default::default(), move |head| match head.contains("/values?") {
        true => Response::Page(
            json!({"status": "success", "data": ["DCGM_FI_DEV_GPU_UTIL"]}).to_string(),
        ),
        false => answer.clone(),
    });
    tokio::task::spawn_blocking(move || gpuscale(&line)).await.unwrap()
}

fn success(labels: Value) -> Value {
    let now = jiff::Timestamp::now().as_second();
    let values = Vec::from_iter((0..120).map(|step| json!([now - 3600 + step * 30, "0"])));
    let mut series = json!({"metric": labels, "values": values});
    series["metric"]["__name__"] = "DCGM_FI_DEV_GPU_UTIL".into();
    json!({"status": "success", "data": {"resultType": "matrix", "result": [series]}})
}

#[tokio::test]
async fn each_failure_names_its_cause_and_gives_no_figures() {
    let page = |it: Value| Response::Page(it.to_string());
    let whole = success(json!({"UUID": "a"})).to_string();
    for (answer, cause) in [
        (Response::Other("401 Unauthorized", b"bad token".into()), "refused the credentials"),
        (Response::Other("302 Found\r\nLocation: /login", Vec::new()), "login page"),
        (
            Response::Other("422 Unprocessable Entity", br#"{"error": "too many samples"}"#.into()),
            "too many samples",
        ),
        (Response::Page(whole[..whole.len() / 2].into()), "partial"),
        (Response::Page("<html>".into()), "not one of the query API"),
        (Response::Reset, "cannot be reached"),
        (page(json!({"status": "success", "data": {"result": []}})), "no series of a GPU"),
        (Response::Page(whole), "name no pod"),
    ] {
        let (status, out, error) = report(answer, "").await;
        assert!(status == 1 && out.is_empty() && error.contains(cause), "{cause}: {error}");
        assert!(!error.contains("secret"));
    }
}

#[tokio::test]
async fn a_partial_answer_is_told_in_every_form() {
    let mut answer = success(json!({"UUID": "a", "namespace": "n", "pod": "p"}));
    answer["warnings"] = json!(["store b is unhealthy"]);
    for form in ["table", "csv", "json", "html"] {
        let (status, out, error) =
            report(Response::Page(answer.to_string()), &format!("-o {form}")).await;
        let is_told = |text: &str| text.contains("partial answers") && text.contains("store b is");
        assert!(status == 0 && is_told(&error), "{error}");
        assert_eq!(is_told(&out), ["json", "html"].contains(&form), "{out}");
    }
}

#[tokio::test]
async fn wrong_arguments_are_refused() {
    for flags in
        ["--since 7", "--since 400d", "--since=-1d", "--since 1mo", "--price $2", "--price NaN"]
    {
        let (status, _, error) =
            gpuscale(&format!("report --prometheus http://127.0.0.1:1 {flags}"));
        assert!(status == 2 && error.contains("expected"), "{flags}: {error}");
    }
}
