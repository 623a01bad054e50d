//! A gateway's objects, from the file that the chart makes them from.

use std::collections::BTreeSet;

use gpuscale_api::autoscaler::TargetRef;
use gpuscale_api::gateway::{LABEL, PORT_NAME, SHARED_LABEL};
use serde_json::{Value, json};

use super::common::Image;
use super::ports::{Ports, Served};
use crate::cluster::Failure;

const TEMPLATE: &str = include_str!("../../../../charts/gpuscale/files/gateway.yaml");

pub struct Plan<'a> {
    pub namespace: &'a str,
    /// The GpuAutoscaler's, or a shared gateway's own.
    pub name: &'a str,
    pub is_shared: bool,
    pub image: &'a Image,
    pub arguments: &'a [String],
    /// What it may scale.
    pub targets: &'a [Scalable],
    pub ports: Ports,
}

pub struct Scalable {
    pub group: String,
    pub resource: String,
    /// `None` for all of the namespace.
    pub name: Option<String>,
}

pub struct Service {
    pub name: String,
    pub labels: Value,
    pub selector: Value,
    pub ports: Value,
}

impl Scalable {
    pub fn of(target: &TargetRef, resource: String, name: Option<String>) -> Self {
        let group = target.api_version.split_once('/').map_or("", |(group, _)| group);
        Self { group: group.into(), resource, name }
    }
}

impl Plan<'_> {
    pub fn to_yaml(&self, service: &Service) -> Result<String, Failure> {
        let filled = fill(TEMPLATE, &self.gaps(service));
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&filled).map_err(|it| Failure::Other(it.to_string()))?;
        serde_saphyr::to_string_multiple(&objects).map_err(|it| Failure::Other(it.to_string()))
    }

    pub fn own_name(&self) -> String {
        format!("{}-gateway", self.name)
    }

    /// No more than this one, so that no selector of the user's matches by chance.
    pub fn labels(&self) -> Value {
        let key = if self.is_shared { SHARED_LABEL } else { LABEL };
        json!({key: self.name})
    }

    fn gaps(&self, service: &Service) -> Value {
        let targets = || self.targets.iter();
        let has_low_port = self.ports.served.iter().any(|port| port.number < 1024);
        let low_ports = json!({"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"});
        json!({
            "name": self.own_name(),
            "namespace": self.namespace,
            "labels": self.labels(),
            "autoscalers": Vec::from_iter((!self.is_shared).then_some(self.name)),
            "scaleGroups": BTreeSet::from_iter(targets().map(|it| &it.group)),
            "scales": BTreeSet::from_iter(targets().map(|it| format!("{}/scale", it.resource))),
            "targets": BTreeSet::from_iter(targets().filter_map(|it| it.name.as_ref())),
            "pullSecrets": self.image.pull_secrets,
            "nodeSelector": {},
            "tolerations": [],
            "sysctls": Vec::from_iter(has_low_port.then_some(low_ports)),
            "image": self.image.name,
            "pullPolicy": self.image.pull_policy,
            "args": self.all_arguments(),
            "ports": self.declared_ports(),
            "serviceName": service.name,
            "serviceLabels": service.labels,
            "serviceSelector": service.selector,
            "servicePorts": service.ports,
        })
    }

    fn all_arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            "gateway".to_owned(),
            if self.is_shared { format!("--shared={}", self.name) } else { self.name.to_owned() },
            format!("--namespace={}", self.namespace),
        ];
        for port in &self.ports.served {
            arguments.push(format!("--listen=[::]:{}", port.number));
            arguments.extend((!self.is_shared).then(|| format!("--target-port={}", port.target())));
        }
        arguments.push(format!("--admin-listen=[::]:{}", self.ports.admin));
        // The kubelet would put a variable in place of `$(NAME)`.
        arguments.extend(self.arguments.iter().map(|argument| argument.replace('$', "$$")));
        arguments
    }

    fn declared_ports(&self) -> Vec<Value> {
        let declare = |Served { number, name }: &Served| match name {
            Some(name) => json!({"containerPort": number, "name": name}),
            None => json!({"containerPort": number}),
        };
        let admin = json!({"containerPort": self.ports.admin, "name": PORT_NAME});
        self.ports.served.iter().map(declare).chain([admin]).collect()
    }
}

/// Puts JSON in the place of each `{{ .gap }}`.
fn fill(template: &str, gaps: &Value) -> String {
    let fill_first = |part: &str| match part.split_once(" }}") {
        Some((gap, rest)) => format!("{}{rest}", gaps[gap]),
        None => part.to_owned(),
    };
    template.split("{{ .").map(fill_first).collect()
}
