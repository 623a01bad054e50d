//! What `helm test` runs: one question along the HPA's own path, through the API server.

use anyhow::{Context, bail};
use gpuscale_api::group::ApiGroup;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::{Api, Client};

use super::service::{Service, is_of_group, taken};

/// Says what the server answered. Having no GPU pod to tell of is an answer too.
pub async fn self_test(client: &Client, service: &Service) -> anyhow::Result<String> {
    let all = Api::<APIService>::all(client.clone()).list(&Default::default()).await?;
    let registrations: Vec<_> =
        all.into_iter().filter(|it| is_of_group(ApiGroup::Custom, it)).collect();
    if let Some(other) = registrations.iter().find(|it| !service.backs(it)) {
        bail!(taken(ApiGroup::Custom, other));
    }
    let ask = async |path: String| {
        client
            .request_text(
                http::Request::get(format!("/apis/custom.metrics.k8s.io/v1beta2{path}"))
                    .body(Vec::new())
                    .map_err(kube::Error::HttpError)?,
            )
            .await
    };
    let unreachable = "the API server does not reach gpuscale; see the server's log, and the port and firewall notes in the install guide";
    ask(String::new()).await.context(unreachable)?;
    match ask(format!("/namespaces/{}/pods/*/gpu_utilization", service.namespace)).await {
        Ok(_) => Ok("gpuscale answers through the API server".into()),
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Ok(format!("gpuscale answers through the API server ({})", status.message))
        }
        Err(error) => Err(error).context("gpuscale is reached, but does not answer for a metric"),
    }
}
