//! A namespace's shared gateway, with a Service of its own.

use gpuscale_api::autoscaler::Spec;
use gpuscale_api::gateway::{SHARED_LABEL, USUAL_PORT};
use serde::Deserialize;
use serde_json::json;

use super::common::{Exposure, Image, Options, refusal};
use super::manifests::{Plan, Scalable, Service};
use super::ports::{Ports, Served};
use crate::cluster::{Cluster, Failure, encode};

const PORT: u64 = 8000;
/// With `-gateway` it is a Service's name.
const NAME_LIMIT: usize = 55;

pub fn shared_gateway_name(name: &str) -> Result<String, String> {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    let is_label = name.starts_with(|it: char| it.is_ascii_lowercase())
        && name.chars().all(is_allowed)
        && !name.ends_with('-');
    (is_label && name.len() <= NAME_LIMIT).then(|| name.to_owned()).ok_or_else(|| {
        format!("a shared gateway's name begins with a letter, and has at most {NAME_LIMIT} small letters, digits and hyphens")
    })
}

pub async fn expose_shared(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    Options { image, arguments }: Options,
) -> Result<Exposure, Failure> {
    let mut notes = Vec::new();
    let image = Image::find(cluster, image, &mut notes).await;
    let plan = Plan {
        namespace,
        name,
        is_shared: true,
        image: &image,
        arguments: &arguments,
        targets: &kinds(cluster, namespace, name).await?,
        ports: Ports {
            served: vec![Served { number: PORT, name: None }],
            admin: USUAL_PORT.into(),
        },
    };
    check_name_is_free(cluster, &plan).await?;
    let port = json!({"name": "http", "port": 80, "targetPort": PORT, "appProtocol": "http"});
    let own_name = plan.own_name();
    let manifests = plan.to_yaml(&Service {
        name: own_name.clone(),
        labels: plan.labels(),
        selector: plan.labels(),
        ports: json!([port]),
    })?;
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    let steps = format!(
        "Apply these manifests. A model joins by this in its GpuAutoscaler's spec:\n\
         \x20 gateway: {{name: {name}}}\n\
         Clients then find all models at http://{own_name}.{namespace}/v1\n{notes}"
    );
    Ok(Exposure { manifests, edited_service: String::new(), steps })
}

/// Kubernetes' own, and those of the GpuAutoscalers that have joined.
async fn kinds(cluster: &Cluster, namespace: &str, name: &str) -> Result<Vec<Scalable>, Failure> {
    let own =
        |resource: &str| Scalable { group: "apps".into(), resource: resource.into(), name: None };
    let mut kinds = Vec::from(["deployments", "statefulsets"].map(own));
    let all =
        cluster.list("/apis/gpuscale.dev/v1alpha1", Some(namespace), "gpuautoscalers", "").await;
    let all = all
        .map_err(|why| refusal(format!("cannot list the GpuAutoscalers of {namespace}: {why}")))?;
    for spec in all.iter().filter_map(|object| Spec::deserialize(&object["spec"]).ok()) {
        let target = &spec.scale_target_ref;
        if spec.gateway.is_some_and(|it| it.name == name)
            && let Ok((_, resource)) = cluster.locate(&target.api_version, &target.kind).await
        {
            kinds.push(Scalable::of(target, resource, None));
        }
    }
    Ok(kinds)
}

/// To apply it must replace nothing of another's.
async fn check_name_is_free(cluster: &Cluster, plan: &Plan<'_>) -> Result<(), Failure> {
    let own_name = plan.own_name();
    for (kind, root, resource) in
        [("Service", "/api/v1", "services"), ("Deployment", "/apis/apps/v1", "deployments")]
    {
        let path = format!(
            "{root}/namespaces/{}/{resource}/{}",
            encode(plan.namespace),
            encode(&own_name)
        );
        if cluster
            .get(&path)
            .await
            .is_ok_and(|it| it["metadata"]["labels"][SHARED_LABEL] != plan.name)
        {
            return Err(refusal(format!(
                "{kind} {own_name} exists, and is no shared gateway's; choose another name"
            )));
        }
    }
    Ok(())
}
