//! A gateway's objects.

use gpuscale_api::gateway::{LABEL, PORT_NAME};
use serde_json::{Value, json};

use super::ports::{Ports, Served};
use crate::cluster::items;

/// On the Service that goes on selecting the workload's own pods. Its value is the GpuAutoscaler's name.
pub const PODS_OF: &str = "gpuscale.dev/pods-of";
/// For a request to be held for its 10 minutes, and then to run for as long.
const GRACE_SECONDS: u32 = 1230;

pub struct Plan<'a> {
    pub namespace: &'a str,
    /// The GpuAutoscaler's.
    pub name: &'a str,
    pub image: &'a str,
    pub arguments: &'a [String],
    pub pull_secrets: &'a Value,
    pub target_group: &'a str,
    pub target_resource: &'a str,
    pub target_name: &'a str,
    pub ports: Ports,
    pub pods_service: &'a str,
    /// The user's, and what it selected before there was a gateway.
    pub service: &'a Value,
    pub selector: &'a Value,
}

impl Plan<'_> {
    pub fn objects(&self) -> Vec<Value> {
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
        vec![
            self.object("v1", "ServiceAccount", json!({})),
            self.object(rbac, "Role", json!({"rules": self.rules()})),
            self.object(rbac, "RoleBinding", binding),
            self.object("apps/v1", "Deployment", json!({"spec": self.deployment()})),
            self.object("policy/v1", "PodDisruptionBudget", json!({"spec": budget})),
            self.service_of_pods(),
        ]
    }

    fn own_name(&self) -> String {
        format!("{}-gateway", self.name)
    }

    /// No more than this one, so that no selector of the user's matches by chance.
    fn labels(&self) -> Value {
        json!({LABEL: self.name})
    }

    fn object(&self, api_version: &str, kind: &str, mut object: Value) -> Value {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"] =
            json!({"name": self.own_name(), "namespace": self.namespace, "labels": self.labels()});
        object
    }

    fn rules(&self) -> Value {
        json!([
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["list"]},
            {
                "apiGroups": ["gpuscale.dev"],
                "resources": ["gpuautoscalers"],
                "resourceNames": [self.name],
                "verbs": ["get", "list", "watch"],
            },
            {
                "apiGroups": [self.target_group],
                "resources": [format!("{}/scale", self.target_resource)],
                "resourceNames": [self.target_name],
                "verbs": ["get", "patch"],
            },
        ])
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
            self.name.to_owned(),
            format!("--namespace={}", self.namespace),
        ];
        for port in served {
            arguments.push(format!("--listen=[::]:{}", port.number));
            arguments.push(format!("--target-port={}", port.target()));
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

    fn service_of_pods(&self) -> Value {
        let without_node_port = |port: &Value| {
            let fields =
                port.as_object().into_iter().flatten().filter(|(field, _)| *field != "nodePort");
            Value::from_iter(fields.map(|(field, value)| (field.clone(), value.clone())))
        };
        let ports =
            Vec::from_iter(items(&self.service["spec"]["ports"]).iter().map(without_node_port));
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.pods_service, "namespace": self.namespace, "labels": {PODS_OF: self.name}},
            "spec": {"selector": self.selector, "ports": ports},
        })
    }
}
