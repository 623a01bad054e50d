//! A gateway's objects.

use gpuscale_api::autoscaler::TargetRef;
use gpuscale_api::gateway::{LABEL, PORT_NAME, SHARED_LABEL};
use serde_json::{Value, json};

use super::ports::{Ports, Served};
use crate::cluster::Failure;

/// For a request to be held for its 10 minutes, and then to run for as long.
const GRACE_SECONDS: u32 = 1230;

pub struct Plan<'a> {
    pub namespace: &'a str,
    /// The GpuAutoscaler's, or a shared gateway's own.
    pub name: &'a str,
    pub is_shared: bool,
    pub image: &'a str,
    pub arguments: &'a [String],
    pub pull_secrets: &'a Value,
    /// What it may scale.
    pub targets: &'a [Scalable],
    pub ports: Ports,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Scalable {
    pub group: String,
    pub resource: String,
    /// `None` for all of the namespace.
    pub name: Option<String>,
}

impl Scalable {
    pub fn of(target: &TargetRef, resource: String, name: Option<String>) -> Self {
        let group = target.api_version.split_once('/').map_or("", |(group, _)| group);
        Self { group: group.into(), resource, name }
    }
}

impl Plan<'_> {
    /// With this Service.
    pub fn to_yaml(&self, service: Value) -> Result<String, Failure> {
        let rbac = "rbac.authorization.k8s.io/v1";
        let name = self.own_name();
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.namespace}],
        });
        let budget = json!({
            "maxUnavailable": 1,
            "selector": {"matchLabels": self.labels()},
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        });
        let objects = [
            self.object("v1", "ServiceAccount", json!({})),
            self.object(rbac, "Role", json!({"rules": self.rules()})),
            self.object(rbac, "RoleBinding", binding),
            self.object("apps/v1", "Deployment", json!({"spec": self.deployment()})),
            self.object("policy/v1", "PodDisruptionBudget", json!({"spec": budget})),
            service,
        ];
        serde_saphyr::to_string_multiple(&objects)
            .map_err(|error| Failure::Other(error.to_string()))
    }

    pub fn own_name(&self) -> String {
        format!("{}-gateway", self.name)
    }

    /// No more than this one, so that no selector of the user's matches by chance.
    pub fn labels(&self) -> Value {
        let key = if self.is_shared { SHARED_LABEL } else { LABEL };
        json!({key: self.name})
    }

    pub fn object(&self, api_version: &str, kind: &str, mut object: Value) -> Value {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"] =
            json!({"name": self.own_name(), "namespace": self.namespace, "labels": self.labels()});
        object
    }

    fn rules(&self) -> Vec<Value> {
        let rule = |group: &str, resource: &str, name: Option<&str>, verbs: &[&str]| {
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            name.into_iter().for_each(|name| rule["resourceNames"] = json!([name]));
            rule
        };
        let autoscaler = Some(self.name).filter(|_| !self.is_shared);
        let scales = self.targets.iter().map(|Scalable { group, resource, name }| {
            rule(group, &format!("{resource}/scale"), name.as_deref(), &["get", "patch"])
        });
        let reads = [
            rule("", "pods", None, &["list", "watch"]),
            rule("", "events", None, &["list"]),
            rule("gpuscale.dev", "gpuautoscalers", autoscaler, &["get", "list", "watch"]),
        ];
        reads.into_iter().chain(scales).collect()
    }

    fn deployment(&self) -> Value {
        let spread = json!({
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": self.labels()},
            "matchLabelKeys": ["pod-template-hash"],
        });
        let mut pod = json!({
            "serviceAccountName": self.own_name(),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [spread],
            "containers": [self.container()],
        });
        if self.ports.served.iter().any(|port| port.number < 1024) {
            pod["securityContext"]["sysctls"] =
                json!([{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]);
        }
        if self.pull_secrets.is_array() {
            pod["imagePullSecrets"] = self.pull_secrets.clone();
        }
        json!({
            "replicas": 2,
            "minReadySeconds": 2,
            "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "selector": {"matchLabels": self.labels()},
            "template": {"metadata": {"labels": self.labels()}, "spec": pod},
        })
    }

    fn container(&self) -> Value {
        let Ports { served, admin } = &self.ports;
        let mut arguments = vec![
            "gateway".to_owned(),
            if self.is_shared { format!("--shared={}", self.name) } else { self.name.to_owned() },
            format!("--namespace={}", self.namespace),
        ];
        for port in served {
            arguments.push(format!("--listen=[::]:{}", port.number));
            arguments.extend((!self.is_shared).then(|| format!("--target-port={}", port.target())));
        }
        arguments.push(format!("--admin-listen=[::]:{admin}"));
        // The kubelet would put a variable in place of `$(NAME)`.
        arguments.extend(self.arguments.iter().map(|argument| argument.replace('$', "$$")));
        let declare = |Served { number, name }: &Served| match name {
            Some(name) => json!({"containerPort": number, "name": name}),
            None => json!({"containerPort": number}),
        };
        let admin = json!({"containerPort": admin, "name": PORT_NAME});
        let probe = |path: &str, period: u32, failures: u32| {
            json!({
                "httpGet": {"path": path, "port": PORT_NAME},
                "periodSeconds": period,
                "timeoutSeconds": 3,
                "failureThreshold": failures,
            })
        };
        json!({
            "name": "gateway",
            "image": self.image,
            "args": arguments,
            "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "ports": Vec::from_iter(served.iter().map(declare).chain([admin])),
            "readinessProbe": probe("/readyz", 2, 3),
            "livenessProbe": probe("/healthz", 10, 6),
            "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}, "limits": {"memory": "1Gi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        })
    }
}
