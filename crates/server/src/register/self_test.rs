//! What `helm test` runs: one question along the HPA's own path, through the API server.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use gpuscale_api::group::{ApiGroup, HAS_SOURCE};
use http::Request;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::client::Body;
use kube::{Api, Client, ResourceExt};
use tokio::time::{sleep, timeout};

use crate::service::{Service, is_of_group, taken};

/// The server registers only once it is ready, and its agents may start later.
const PATIENCE: Duration = Duration::from_secs(60);
/// A server that has just become ready may be about to take the group over.
const PATIENCE_WITH_ANOTHER: Duration = Duration::from_secs(3);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(15);
const UNREACHABLE: &str = "the API server does not reach gpuscale; see the server's log, and the \
    port and firewall notes in the install guide";
const NO_SOURCE: &str = "gpuscale answers, but reads no agent, exporter or Prometheus, so no GPU \
    metric has a value; gpuscale doctor says why";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Taken(String);

/// Says what the server answered. Having no GPU pod to tell of is an answer too. A server that
/// `forwards` takes the group over only once its old pods have gone.
pub async fn self_test(
    client: &Client,
    service: &Service,
    forwards: bool,
) -> anyhow::Result<String> {
    let began = Instant::now();
    loop {
        let outcome = timeout(ATTEMPT_LIMIT, attempt(client, service)).await;
        let error = match outcome.context(UNREACHABLE).flatten() {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let will_stay = error.is::<Taken>() && !forwards;
        if began.elapsed() > if will_stay { PATIENCE_WITH_ANOTHER } else { PATIENCE } {
            return Err(error);
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn attempt(client: &Client, service: &Service) -> anyhow::Result<String> {
    let group = ApiGroup::Custom;
    let mut all = Api::<APIService>::all(client.clone()).list(&Default::default()).await?.items;
    all.retain(|it| is_of_group(group, it));
    if let Some(other) = all.iter().find(|it| !service.backs(it)) {
        bail!(Taken(taken(group, other)));
    }
    let newest =
        all.last().context("gpuscale has not registered; see the server's log")?.name_any();
    let root = format!("/apis/{group}/{}", newest.split('.').next().unwrap_or_default());
    let names = client.send(Request::get(&root).body(Body::empty())?).await.context(UNREACHABLE)?;
    ensure!(names.status().is_success(), "{UNREACHABLE} (HTTP {})", names.status());
    ensure!(names.headers().get(HAS_SOURCE).is_none_or(|it| it != "false"), NO_SOURCE);

    let path = format!("{root}/namespaces/{}/pods/*/gpu_utilization", service.namespace);
    match client.request_text(Request::get(path).body(Vec::new())?).await {
        Ok(_) => Ok("gpuscale answers through the API server".into()),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Ok(format!("gpuscale answers through the API server ({})", status.message))
        }
        Err(error) => Err(error).context("gpuscale is reached, but does not answer for a metric"),
    }
}
