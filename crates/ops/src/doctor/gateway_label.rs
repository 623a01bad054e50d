//! Which gateway a GpuAutoscaler has: a shared one, or its own.

use gpuscale_api::gateway::{LABEL, SHARED_LABEL};
use serde_json::Value;

use super::check::{Check, Link};
use crate::autoscaler::{Autoscaler, Own};

/// Of the gateway's pods.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub namespace: &'a str,
    pub key: &'static str,
    pub name: &'a str,
}

impl<'a> Label<'a> {
    /// An HPA has none.
    pub fn of(autoscaler: &'a Autoscaler) -> Option<Self> {
        let shared = autoscaler.own()?.spec.gateway.as_ref().map(|it| (SHARED_LABEL, &it.name));
        let (key, name) = shared.unwrap_or((LABEL, &autoscaler.name));
        Some(Self { namespace: &autoscaler.namespace, key, name })
    }

    pub fn is_shared(self) -> bool {
        self.key == SHARED_LABEL
    }

    pub fn is_on(self, pod: &Value) -> bool {
        pod["metadata"]["labels"][self.key] == self.name
    }

    pub fn expose_command(self, service: &str) -> String {
        let Self { namespace, name, .. } = self;
        match self.is_shared() {
            true => format!("gpuscale expose --shared {name} -n {namespace}"),
            false => format!("gpuscale expose {name} -n {namespace} --service {service}"),
        }
    }

    /// Where no pod has it.
    pub fn lack(self, own: &Own) -> Option<Check> {
        let fix = self.expose_command("SERVICE");
        if self.is_shared() {
            let message = format!("this namespace has no shared gateway {}", self.name);
            let fix = format!(
                "Name one that it has:\nkubectl get services -n {} -l {SHARED_LABEL} -L {SHARED_LABEL}\n\
                 Or make this one:\n{fix}",
                self.namespace
            );
            return Some(Check::broken(Link::Gateway, "NoGateway", message, fix));
        }
        let message =
            "minReplicas 0 and concurrency take effect only behind a gateway, and it has none";
        let needs_one = own.spec.min_replicas == 0 || own.spec.concurrency.is_some();
        needs_one.then(|| Check::warning(Link::Gateway, "NoGateway", message, fix))
    }
}
