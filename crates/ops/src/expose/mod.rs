//! What it takes to put a gateway before a workload: its manifests, and one edit of the Service.

mod common;
mod manifests;
mod ports;
mod shared;

use gpuscale_api::autoscaler::Spec;
use gpuscale_api::gateway::LABEL;
use gpuscale_core::cluster::point_service;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::common::{Exposure, Options};
use self::common::{Image, refusal};
use self::manifests::{Plan, Scalable, Service};
use self::ports::{Ports, is_only_for_page};
pub use self::shared::{expose_shared, shared_gateway_name};
use crate::cluster::{Cluster, Failure, encode, items, text};
use crate::pod_template::advice;

/// On the Service that goes on selecting the workload's own pods. Its value is the GpuAutoscaler's name.
pub(crate) const PODS_OF: &str = "gpuscale.dev/pods-of";
/// Of a Service's name, and of a label's value.
const NAME_LIMIT: usize = 63;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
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
    let mut image = Image::find(cluster, image, &mut notes).await;
    // The workload's may be all that this namespace has for the registry.
    let own_secrets = items(&template["spec"]["imagePullSecrets"]);
    image.pull_secrets.retain(|secret| !own_secrets.contains(secret));
    image.pull_secrets.extend_from_slice(own_secrets);
    let plan = Plan {
        namespace,
        name,
        is_shared: false,
        image: &image,
        arguments: &arguments,
        targets: &[Scalable::of(reference, resource, Some(reference.name.clone()))],
        ports: ports(cluster, namespace, name, service_name).await?,
    };
    let manifests = plan.to_yaml(&service_of_pods(name, &pods_service, &service, &selector))?;
    let edited_service = serde_saphyr::to_string(&edited(&service, plan.labels()))
        .map_err(|error| Failure::Other(error.to_string()))?;
    let steps = steps(&plan, service_name, &pods_service, &selector, &edited_service, &notes);
    Ok(Exposure { manifests, edited_service, steps })
}

/// With this selector, and without what the cluster has added to it.
fn edited(service: &Value, selector: Value) -> Value {
    let Value::Object(mut metadata) = service["metadata"].clone() else { return Value::Null };
    metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&&**key));
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove(LAST_APPLIED);
    }
    metadata.retain(|_, value| *value != json!({}));
    let mut spec = without(&service["spec"], &["clusterIP", "clusterIPs", "ipFamilies"]);
    spec["selector"] = selector;
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}

fn without(object: &Value, fields: &[&str]) -> Value {
    let kept = object.as_object().into_iter().flatten().filter(|(it, _)| !fields.contains(&&***it));
    kept.map(|(field, value)| (field.clone(), value.clone())).collect()
}

/// `service` is the user's, and `selector` what that had before there was a gateway.
fn service_of_pods(autoscaler: &str, name: &str, service: &Value, selector: &Value) -> Service {
    let ports = items(&service["spec"]["ports"]).iter();
    Service {
        name: name.into(),
        labels: json!({PODS_OF: autoscaler}),
        selector: selector.clone(),
        ports: ports.map(|port| without(port, &["nodePort"])).collect(),
    }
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
        (
            spec.gateway.is_some(),
            "The GpuAutoscaler names a shared gateway. Apply this only if it still has its own too.",
        ),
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
    let all = all.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned());
    all.chain(advice(&target["spec"]["template"])).collect()
}

fn steps(
    plan: &Plan<'_>,
    service: &str,
    pods_service: &str,
    selector: &Value,
    edited_service: &str,
    notes: &[String],
) -> String {
    let Plan { namespace, name, .. } = plan;
    let point_at = |selector| point_service(namespace, service, &Value::to_string(selector));
    let edited_service: String = edited_service.lines().map(|it| format!("  {it}\n")).collect();
    let notes: String = notes.iter().map(|note| format!("{note}\n")).collect();
    format!(
        "Apply these manifests, and wait for the gateway:\n\
         \x20 kubectl rollout status -n {namespace} deployment/{name}-gateway\n\
         Then replace the whole selector of Service {service} with {LABEL}: {name}\n\
         \x20 {}\n\
         Keep this in place of its old manifest, which would undo that. --edited-service prints it alone.\n\
         {edited_service}\
         The way back, once minReplicas is 1 and a pod is Ready:\n\
         \x20 {}\n\
         Scrape the workload's own pods through Service {pods_service}.\n{notes}",
        point_at(&plan.labels()),
        point_at(selector),
    )
}
