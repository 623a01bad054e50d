//! What it takes to put a gateway before a workload: its manifests, and one edit of the Service.

mod common;
mod manifests;
mod ports;
mod shared;

use gpuscale_api::autoscaler::Spec;
use gpuscale_api::gateway::LABEL;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::common::{Exposure, Options};
use self::common::{image_for, refusal, server_pod};
use self::manifests::{Plan, Scalable};
use self::ports::{Ports, is_only_for_page};
pub use self::shared::expose_shared;
use crate::cluster::{Cluster, Failure, encode, items, text};
use crate::pod_template::{ADD_PRE_STOP, ADD_READINESS_PROBE, checks_its_health, has_pre_stop};

/// On the Service that goes on selecting the workload's own pods. Its value is the GpuAutoscaler's name.
pub(crate) const PODS_OF: &str = "gpuscale.dev/pods-of";
/// Of a Service's name, and of a label's value.
const NAME_LIMIT: usize = 63;
const MANAGED_BY_ROLLOUTS: &str = "argo-rollouts.argoproj.io/managed-by-rollouts";

pub async fn expose(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    service_name: &str,
    Options { image, arguments }: Options,
) -> Result<Exposure, Failure> {
    let read = async |what: &str, root: &str, resource: &str, name: &str| {
        let path = format!("{root}/namespaces/{}/{resource}/{}", encode(namespace), encode(name));
        cluster.get(&path).await.map_err(|why| {
            Failure::Other(format!("cannot read {what} {name} in namespace {namespace}: {why}"))
        })
    };
    let autoscaler =
        read("GpuAutoscaler", "/apis/gpuscale.dev/v1alpha1", "gpuautoscalers", name).await?;
    let spec = Spec::deserialize(&autoscaler["spec"])
        .map_err(|why| refusal(format!("this release cannot read GpuAutoscaler {name}: {why}")))?;
    let service = read("Service", "/api/v1", "services", service_name).await?;
    let reference = &spec.scale_target_ref;
    let (root, resource) = cluster.locate(&reference.api_version, &reference.kind).await?;
    let target = read(&reference.kind, &root, &resource, &reference.name).await?;
    let template = &target["spec"]["template"];

    let pods_service = format!("{service_name}-pods");
    let selector = if service["spec"]["selector"].get(LABEL).is_some() {
        let earlier = read("Service", "/api/v1", "services", &pods_service).await;
        earlier.map_or(target["spec"]["selector"]["matchLabels"].clone(), |it| {
            it["spec"]["selector"].clone()
        })
    } else {
        service["spec"]["selector"].clone()
    };
    check_service(&service, &selector, &template["metadata"]["labels"], &reference.name)
        .map_err(|why| refusal(format!("Service {service_name} {why}")))?;
    if pods_service.len() > NAME_LIMIT {
        return Err(refusal(format!(
            "the name {pods_service} would be over {NAME_LIMIT} characters"
        )));
    }

    let mut notes = notes(&spec, &service, &selector, &target);
    let image = image_for(server_pod(cluster).await.as_ref(), image, &mut notes);
    let plan = Plan {
        namespace,
        name,
        is_shared: false,
        image: &image,
        arguments: &arguments,
        pull_secrets: &template["spec"]["imagePullSecrets"],
        targets: &[Scalable::of(reference, resource, Some(reference.name.clone()))],
        ports: ports(cluster, namespace, name, service_name).await?,
    };
    let manifests = plan.to_yaml(service_of_pods(&plan, &pods_service, &service, &selector))?;
    Ok(Exposure { manifests, steps: steps(&plan, service_name, &pods_service, &selector, &notes) })
}

/// `service` is the user's, and `selector` what that had before there was a gateway.
fn service_of_pods(plan: &Plan<'_>, name: &str, service: &Value, selector: &Value) -> Value {
    let without_node_port = |port: &Value| {
        let fields =
            port.as_object().into_iter().flatten().filter(|(field, _)| *field != "nodePort");
        Value::from_iter(fields.map(|(field, value)| (field.clone(), value.clone())))
    };
    let ports = Vec::from_iter(items(&service["spec"]["ports"]).iter().map(without_node_port));
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": plan.namespace, "labels": {PODS_OF: plan.name}},
        "spec": {"selector": selector, "ports": ports},
    })
}

/// Those of this Service, and of each that already leads to the gateway.
async fn ports(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    service_name: &str,
) -> Result<Ports, Failure> {
    let services = cluster.list("/api/v1", Some(namespace), "services", "").await;
    let services = services
        .map_err(|why| refusal(format!("cannot list the Services of {namespace}: {why}")))?;
    let is_served = |service: &&Value| {
        service["metadata"]["name"] == service_name
            || (service["spec"]["selector"][LABEL] == name && !is_only_for_page(service))
    };
    Ports::of(&Vec::from_iter(services.iter().filter(is_served))).map_err(refusal)
}

/// `labels` are those of the target's pods, if it has a template.
fn check_service(
    service: &Value,
    selector: &Value,
    labels: &Value,
    target: &str,
) -> Result<(), String> {
    let Some(selector) = selector.as_object().filter(|it| !it.is_empty()) else {
        return Err("has no selector to point at a gateway".into());
    };
    if service["metadata"]["annotations"].get(MANAGED_BY_ROLLOUTS).is_some() {
        return Err("is managed by Argo Rollouts, which rewrites its selector; expose a Service \
                    that the Rollout does not name"
            .into());
    }
    if service["spec"]["clusterIP"] == "None" {
        return Err("is headless, and its clients choose their pods themselves".into());
    }
    match selector.iter().find(|(key, value)| labels.is_object() && labels[key] != **value) {
        Some((key, value)) => {
            Err(format!("does not select the pods of {target}: they lack {key}={}", text(value)))
        }
        None => Ok(()),
    }
}

fn notes(spec: &Spec, service: &Value, selector: &Value, target: &Value) -> Vec<String> {
    let own_labels = target["spec"]["selector"]["matchLabels"].as_object();
    let is_wider = own_labels.is_some_and(|own| own.keys().any(|key| selector[key].is_null()));
    let all = [
        (spec.min_replicas > 0, "For the workload to sleep, set minReplicas to 0."),
        (
            spec.concurrency.is_none(),
            "If the server publishes no queue, set concurrency to the requests that it runs at once.",
        ),
        (
            service["spec"]["sessionAffinity"] == "ClientIP",
            "The Service has sessionAffinity, which the gateway does not keep.",
        ),
        (
            is_wider,
            "The Service selects by fewer labels than the workload. Other pods behind it, such as a canary's, will get no more requests.",
        ),
    ];
    let template = &target["spec"]["template"];
    let of_pods = [
        (!has_pre_stop(template), "A rollout or an eviction cuts the pods' answers.", ADD_PRE_STOP),
        (!checks_its_health(template), "The pods are Ready while they load.", ADD_READINESS_PROBE),
    ];
    let of_pods = of_pods.into_iter().filter(|(applies, ..)| *applies && template.is_object());
    let all = all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
    all.chain(of_pods.map(|(_, fault, fix)| format!("{fault} {fix}"))).collect()
}

/// The API server has checked the names and labels, so none can end its quotes.
fn steps(
    plan: &Plan<'_>,
    service: &str,
    pods_service: &str,
    selector: &Value,
    notes: &[String],
) -> String {
    let Plan { namespace, name, .. } = plan;
    let point_at = |selector: &Value| {
        let patch = json!([{"op": "replace", "path": "/spec/selector", "value": selector}]);
        format!("kubectl patch -n {namespace} service/{service} --type=json -p '{patch}'")
    };
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    format!(
        "Apply these manifests, and wait for the gateway:\n\
         \x20 kubectl rollout status -n {namespace} deployment/{name}-gateway\n\
         Then replace the whole selector of Service {service} with {LABEL}: {name}\n\
         \x20 {}\n\
         The way back, once minReplicas is 1 and a pod is Ready:\n\
         \x20 {}\n\
         Scrape the workload's own pods through Service {pods_service}.\n{notes}",
        point_at(&json!({LABEL: name})),
        point_at(selector),
    )
}
