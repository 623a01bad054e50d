//! A request's way from a Service through the gateway to a pod.

use gpuscale_api::autoscaler::{ConditionKind, ConditionReason};
use gpuscale_api::gateway::{LABEL, PORT_NAME};
use gpuscale_core::cluster::mend_selector;
use gpuscale_core::selector::Selector;
use serde_json::Value;

use super::check::{Check, Link, UPGRADE};
use super::findings::Findings;
use super::gateway_label::Label;
use super::models;
use super::platform::has_sidecar;
use super::remedy::LET_GATEWAY_BE_READ;
use crate::autoscaler::{Autoscaler, Own, selector};
use crate::cluster::{Failure, condition, items, text};
use crate::expose::PODS_OF;
use crate::pod_template::{ADD_READINESS_PROBE, checks_its_health, labels, selects};

const READ_TIMEOUT: &str = "nginx.ingress.kubernetes.io/proxy-read-timeout";
const USUAL_READ_TIMEOUT: f64 = 60.0;

/// The pods of the gateways before an autoscaler's target, without the terminating ones.
pub struct Gateway(Result<Vec<Value>, Failure>);

/// A GpuAutoscaler's gateway, and what is around it.
struct Path<'a> {
    findings: &'a Findings<'a>,
    own: &'a Own,
    label: Label<'a>,
    pods: Vec<&'a Value>,
    /// The Services that select it, and the others.
    before: Vec<&'a Value>,
    beside: Vec<&'a Value>,
}

impl Gateway {
    /// An HPA's target can have one too, through a GpuAutoscaler that only recommends.
    pub async fn find(findings: &Findings<'_>, all: &[Autoscaler]) -> Self {
        let Autoscaler { namespace, target, .. } = findings.autoscaler;
        let is_of_target = |it: &&Autoscaler| it.namespace == *namespace && it.target.is(target);
        let labels = Vec::from_iter(all.iter().filter(is_of_target).filter_map(Label::of));
        let is_its = |pod: &Value| {
            labels.iter().any(|it| it.is_on(pod)) && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let key = labels.first().map_or(LABEL, |label| label.key);
        let pods = findings.cluster.pods(namespace, key).await;
        Self(pods.map(|pods| pods.into_iter().filter(is_its).collect()))
    }

    pub fn is_absent(&self) -> bool {
        self.0.as_ref().is_ok_and(Vec::is_empty)
    }

    pub fn is_waking(&self, findings: &Findings<'_>) -> bool {
        let status = findings.autoscaler.own().and_then(|own| own.status.as_ref());
        let is_well = |kind| status.is_some_and(|it| it.holds(&kind));
        [
            ConditionKind::GatewayAvailable,
            ConditionKind::ReplicasAvailable,
            ConditionKind::GpusAvailable,
        ]
        .into_iter()
        .all(is_well)
            && !findings.pods.iter().any(|pod| is_ready(pod) || has_crashed(pod))
    }

    pub async fn checks(&self, findings: &Findings<'_>) -> Vec<Check> {
        let autoscaler @ Autoscaler { namespace, .. } = findings.autoscaler;
        let (Some(own), Some(label), Ok(pods)) = (autoscaler.own(), Label::of(autoscaler), &self.0)
        else {
            return Vec::new();
        };
        let pods = Vec::from_iter(pods.iter().filter(|pod| label.is_on(pod)));
        if pods.is_empty() {
            return Vec::from_iter(label.lack(own));
        }
        let (services, ingresses) = futures::join!(
            findings.cluster.list("/api/v1", Some(namespace), "services", ""),
            findings.cluster.list("/apis/networking.k8s.io/v1", Some(namespace), "ingresses", ""),
        );
        let services = match services {
            Ok(services) => services,
            Err(why) => return vec![Check::unchecked(Link::Gateway, "list Services", &why)],
        };
        let is_for_clients = |service: &&Value| {
            !pods.iter().any(|pod| selects(service, pod) && is_only_for_page(service, pod))
        };
        let (before, beside) = (services.iter().filter(is_for_clients))
            .partition(|service| pods.iter().any(|pod| selects(service, pod)));
        let path = Path { findings, own, label, pods, before, beside };
        let faults = [
            path.too_few_ready(),
            path.not_selected(),
            path.port_not_served(),
            path.bypassed(),
            path.as_the_controller_sees_it(),
            models::check(autoscaler, own),
            path.shut_out_by_policy(),
            path.behind_a_mesh(),
            path.short_timeout(&ingresses.unwrap_or_default()),
            path.no_health_check(),
            path.no_concurrency(),
        ];
        let mut checks = Vec::from_iter(faults.into_iter().flatten());
        if checks.is_empty() {
            let message = format!(
                "{} pods are Ready behind Service {}{}",
                path.pods.len(),
                names(&path.before),
                models::describe(own)
            );
            checks.push(Check::ok(Link::Gateway, message));
        }
        checks
    }
}

impl Path<'_> {
    fn too_few_ready(&self) -> Option<Check> {
        let Label { namespace, key, name } = self.label;
        let fix = format!("kubectl logs -n {namespace} -l {key}={name} --prefix");
        match self.pods.iter().filter(|pod| is_ready(pod)).count() {
            0 => Some(Check::broken(
                Link::Gateway,
                "GatewayNotReady",
                "none of the gateway's pods is Ready",
                fix,
            )),
            1 => {
                let message =
                    "only one of the gateway's pods is Ready, so its loss would be an outage";
                Some(Check::warning(Link::Gateway, "OneGatewayPod", message, fix))
            }
            _ => None,
        }
    }

    fn not_selected(&self) -> Option<Check> {
        let Label { namespace, key, name } = self.label;
        let has_extra_keys = |service: &&&Value| service["spec"]["selector"][key] == name;
        let fix = format!("Replace the Service's whole selector with {key}: {name}");
        if let Some(service) = self.beside.iter().find(has_extra_keys) {
            let message = format!(
                "Service {} has kept its old labels beside the gateway's, so it selects no pod",
                names(&[service])
            );
            let fix = match self.label.is_shared() {
                true => fix,
                false => mend_selector(namespace, &names(&[service]), name),
            };
            return Some(Check::broken(Link::Gateway, "SelectorMerged", message, fix));
        }
        let message = "no Service selects the gateway, so requests go past it and the workload does not sleep";
        self.before.is_empty().then(|| Check::warning(Link::Gateway, "NotInPath", message, fix))
    }

    fn port_not_served(&self) -> Option<Check> {
        let serves = |pod: &Value, target: &Value| ports_for(target, pod).next().is_some();
        self.before.iter().find_map(|service| {
            let ports = items(&service["spec"]["ports"]);
            let port = ports
                .iter()
                .find(|port| !self.pods.iter().all(|pod| serves(pod, &port["targetPort"])))?;
            let name = names(&[service]);
            let message =
                format!("port {} of Service {name} leads to no port of the gateway", port["port"]);
            let fix = format!("{} | kubectl apply -f -", self.label.expose_command(&name));
            Some(Check::broken(Link::Gateway, "PortNotServed", message, fix))
        })
    }

    fn bypassed(&self) -> Option<Check> {
        let is_for_clients = |service: &Value| {
            service["metadata"]["labels"][PODS_OF].is_null()
                && service["spec"]["clusterIP"] != "None"
        };
        let template = &self.findings.target["spec"]["template"];
        let service = self.beside.iter().find(|it| is_for_clients(it) && selects(it, template));
        // A model keeps its own Service beside a shared gateway, which fails only in a sleep.
        let matters = !self.label.is_shared() || self.own.spec.min_replicas == 0;
        let service = names(&[service.filter(|_| matters && !self.before.is_empty())?]);
        let message = format!(
            "Service {service} selects the workload's own pods, so its requests wake nothing and can be cut"
        );
        let name = &self.findings.autoscaler.name;
        let fix = format!(
            "Have its clients go through the gateway or, if it is only for scrapes, label it {PODS_OF}={name}."
        );
        Some(Check::warning(Link::Gateway, "Bypassed", message, fix))
    }

    fn as_the_controller_sees_it(&self) -> Option<Check> {
        let available = self.own.status.as_ref()?.condition(&ConditionKind::GatewayAvailable)?;
        let message = &available.message;
        match available.reason {
            ConditionReason::GatewayUnheard if self.label.is_shared() => {
                let fix = format!(
                    "If it may not read the scale: {} | kubectl apply -f -\nIf it is not reached: {LET_GATEWAY_BE_READ}",
                    self.label.expose_command("")
                );
                Some(Check::broken(Link::Gateway, &available.reason, message, fix))
            }
            ConditionReason::GatewayUnheard => {
                Some(Check::broken(Link::Gateway, &available.reason, message, LET_GATEWAY_BE_READ))
            }
            ConditionReason::CannotDrain => {
                let fix = format!(
                    "If it lasts, and no rollout is under way:\n{UPGRADE} --set controller.podDeletionCost=true\n\
                     If the gateway does not confirm, read its log, and apply this release's CRD."
                );
                Some(Check::warning(Link::Gateway, "CannotDrain", message, fix))
            }
            _ => None,
        }
    }

    /// It takes any rule that does not go by pods alone to let the gateway in.
    fn shut_out_by_policy(&self) -> Option<Check> {
        let template = &self.findings.target["spec"]["template"];
        let guards = |policy: &&Value| {
            items(&policy["spec"]["policyTypes"]).contains(&"Ingress".into())
                && matches(&selector(&policy["spec"]["podSelector"]), template)
        };
        let admits = |rule: &Value| {
            let is_gateway = |peer: &Value| {
                self.pods.iter().all(|pod| matches(&selector(&peer["podSelector"]), pod))
            };
            let is_near = |peer: &Value| {
                peer["namespaceSelector"].is_null()
                    || self.may_be_own_namespace(&peer["namespaceSelector"])
            };
            items(&rule["from"]).is_empty()
                || items(&rule["from"]).iter().any(|peer| is_gateway(peer) && is_near(peer))
        };
        let policies = Vec::from_iter(self.findings.network_policies.iter().filter(guards));
        let mut rules = policies.iter().flat_map(|policy| items(&policy["spec"]["ingress"]));
        (!policies.is_empty() && !rules.any(admits)).then(|| {
            let message = format!(
                "NetworkPolicy {} does not let the gateway reach the workload's pods",
                names(&policies)
            );
            let fix = format!(
                "Add to its ingress:\n- from: [{{podSelector: {{matchLabels: {{{}: {}}}}}}}]",
                self.label.key, self.label.name
            );
            Check::warning(Link::Gateway, "NetworkPolicy", message, fix)
        })
    }

    fn may_be_own_namespace(&self, selector: &Value) -> bool {
        let name = &selector["matchLabels"]["kubernetes.io/metadata.name"];
        name.is_null() || *name == self.findings.autoscaler.namespace
    }

    fn behind_a_mesh(&self) -> Option<Check> {
        let message = "the pods have a mesh's sidecar, and under strict mTLS the gateway cannot dial their addresses";
        let fix = "Make the workload's port, and the gateway's port named gpuscale, PERMISSIVE.";
        self.findings
            .pods
            .iter()
            .any(has_sidecar)
            .then(|| Check::warning(Link::Gateway, "StrictMtls", message, fix))
    }

    fn short_timeout(&self, ingresses: &[Value]) -> Option<Check> {
        let cold_start = self
            .own
            .status
            .as_ref()?
            .learned?
            .cold_start_seconds
            .filter(|_| self.own.spec.min_replicas == 0)?;
        let leads_here = |ingress: &Value| {
            let paths = items(&ingress["spec"]["rules"])
                .iter()
                .flat_map(|rule| items(&rule["http"]["paths"]));
            let mut backends =
                paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]]);
            backends.any(|backend| {
                self.before.iter().any(|it| it["metadata"]["name"] == backend["service"]["name"])
            })
        };
        let is_nginx =
            |ingress: &&Value| text(&ingress["spec"]["ingressClassName"]).contains("nginx");
        ingresses.iter().filter(is_nginx).filter(|it| leads_here(it)).find_map(|ingress| {
            let timeout = text(&ingress["metadata"]["annotations"][READ_TIMEOUT])
                .parse()
                .unwrap_or(USUAL_READ_TIMEOUT);
            let message = format!(
                "Ingress {} gives up after {timeout} s, and a pod starts in {cold_start:.0} s",
                names(&[ingress])
            );
            let fix = format!("Annotate it with {READ_TIMEOUT}: \"600\"");
            (timeout < cold_start)
                .then(|| Check::warning(Link::Gateway, "ShortTimeout", message, fix))
        })
    }

    fn no_health_check(&self) -> Option<Check> {
        let message =
            "the pods are Ready once they listen, so they get requests while their model loads";
        (!self.findings.pods.iter().all(checks_its_health)).then(|| {
            Check::warning(Link::Gateway, "NoReadinessProbe", message, ADD_READINESS_PROBE)
        })
    }

    fn no_concurrency(&self) -> Option<Check> {
        let is_mute = self.findings.engine.is_none() && self.findings.pods.iter().any(is_ready);
        (is_mute && self.own.spec.concurrency.is_none() && self.own.spec.objective.is_some()).then(|| {
            let message = "no queue is read from the server, so its waits are seen only while all answers are streamed";
            let fix = format!("Set concurrency to the requests that one pod runs at once:\n{}", self.findings.autoscaler.edit_command());
            Check::warning(Link::Gateway, "NoConcurrency", message, fix)
        })
    }
}

fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True"
}

fn has_crashed(pod: &Value) -> bool {
    let lists = ["initContainerStatuses", "containerStatuses"];
    let mut containers = lists.into_iter().flat_map(|list| items(&pod["status"][list]));
    containers.any(|container| container["restartCount"].as_u64() > Some(0))
}

fn is_only_for_page(service: &Value, gateway_pod: &Value) -> bool {
    let [port] = items(&service["spec"]["ports"]) else { return false };
    ports_for(&port["targetPort"], gateway_pod).any(|port| port["name"] == PORT_NAME)
}

/// Those of the pod's that a Service's `targetPort` leads to.
fn ports_for<'a>(target: &'a Value, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
    let ports = items(&pod["spec"]["containers"]).iter().flat_map(|it| items(&it["ports"]));
    ports.filter(move |port| port["containerPort"] == *target || port["name"] == *target)
}

fn matches(selector: &str, pod: &Value) -> bool {
    selector.parse::<Selector>().is_ok_and(|selector| selector.matches(&labels(pod)))
}

fn names(objects: &[&Value]) -> String {
    Vec::from_iter(objects.iter().map(|object| text(&object["metadata"]["name"]))).join(", ")
}
