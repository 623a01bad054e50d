//! A namespace's shared gateway, with a Service of its own.

use std::collections::BTreeSet;

use gpuscale_api::autoscaler::Spec;
use gpuscale_api::gateway::{SHARED_LABEL, USUAL_PORT};
use serde::Deserialize;
use serde_json::{Value, json};

use super::common::{Exposure, Options, image_for, refusal, server_pod};
use super::manifests::{Plan, Scalable};
use super::ports::{Ports, Served};
use crate::cluster::{Cluster, Failure, encode};

const PORT: u64 = 8000;
/// With `-gateway` it is a Service's name.
const NAME_LIMIT: usize = 55;

pub async fn expose_shared(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    Options { image, arguments }: Options,
) -> Result<Exposure, Failure> {
    if name.len() > NAME_LIMIT || name.contains('.') || name.starts_with(|it: char| it.is_numeric())
    {
        return Err(refusal(format!(
            "a shared gateway's name begins with a letter, has no dot, and has at most {NAME_LIMIT} characters"
        )));
    }
    let mut notes = Vec::new();
    let server = server_pod(cluster).await;
    let image = image_for(server.as_ref(), image, &mut notes);
    let plan = Plan {
        namespace,
        name,
        is_shared: true,
        image: &image,
        arguments: &arguments,
        pull_secrets: server.as_ref().map_or(&Value::Null, |pod| &pod["imagePullSecrets"]),
        targets: &Vec::from_iter(kinds(cluster, namespace, name).await?),
        ports: Ports {
            served: vec![Served { number: PORT, name: None }],
            admin: USUAL_PORT.into(),
        },
    };
    if plan.pull_secrets.is_array() {
        notes.push(format!(
            "Its pods name the server's pull secrets, which {namespace} must have too."
        ));
    }
    check_name_is_free(cluster, &plan).await?;
    let port = json!({"name": "http", "port": 80, "targetPort": PORT, "appProtocol": "http"});
    let service = json!({"spec": {"selector": plan.labels(), "ports": [port]}});
    let manifests = plan.to_yaml(plan.object("v1", "Service", service))?;
    let own_name = plan.own_name();
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    let steps = format!(
        "Apply these manifests. A model joins by this in its GpuAutoscaler's spec:\n\
         \x20 gateway: {{name: {name}}}\n\
         Clients then find all models at http://{own_name}.{namespace}/v1\n{notes}"
    );
    Ok(Exposure { manifests, steps })
}

/// Kubernetes' own, and those of the GpuAutoscalers that have joined.
async fn kinds(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<BTreeSet<Scalable>, Failure> {
    let own =
        |resource: &str| Scalable { group: "apps".into(), resource: resource.into(), name: None };
    let mut kinds = BTreeSet::from(["deployments", "statefulsets"].map(own));
    let all =
        cluster.list("/apis/gpuscale.dev/v1alpha1", Some(namespace), "gpuautoscalers", "").await;
    let all = all
        .map_err(|why| refusal(format!("cannot list the GpuAutoscalers of {namespace}: {why}")))?;
    for spec in all.iter().filter_map(|object| Spec::deserialize(&object["spec"]).ok()) {
        let target = &spec.scale_target_ref;
        if spec.gateway.is_some_and(|it| it.name == name)
            && let Ok((_, resource)) = cluster.locate(&target.api_version, &target.kind).await
        {
            kinds.insert(Scalable::of(target, resource, None));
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
