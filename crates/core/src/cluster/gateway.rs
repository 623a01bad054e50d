//! The gateway of one GpuAutoscaler, as the watched objects show it. While a workload moves from its own
//! to a shared one, it is the pods of both.

use std::collections::BTreeMap;

use gpuscale_api::gateway::{LABEL, PORT_NAME};

use super::autoscaler::Autoscaler;
use super::group::{Group, GroupKind};
use super::pod::{Phase, Pod};
use super::reference::Reference;
use crate::selector::{Requirement, Selector};

/// Far more than a gateway has in an upgrade. Each is read every second.
const POD_LIMIT: usize = 32;

pub struct Gateway<'a> {
    /// The GpuAutoscaler's.
    pub name: &'a str,
    /// The workload behind it, in the same namespace.
    pub target: &'a Reference,
    pub is_asleep: bool,
    /// Those that may have requests. A terminating one still does.
    pub running: Vec<&'a Pod>,
    pods: Vec<&'a Pod>,
    groups: &'a BTreeMap<(GroupKind, String), Group>,
}

impl<'a> Gateway<'a> {
    /// `None` if it has no pod left.
    pub(super) fn new(
        name: &'a str,
        autoscaler: &'a Autoscaler,
        pods: impl Iterator<Item = &'a Pod>,
        groups: &'a BTreeMap<(GroupKind, String), Group>,
    ) -> Option<Self> {
        // A pod that was evicted from a lost node stays until the node is back, perhaps for ever.
        let is_left =
            |pod: &&Pod| pod.phase != Phase::Finished && !(pod.node_lost && pod.terminating);
        let pods = Vec::from_iter(pods.filter(is_left));
        let is_running = |pod: &&Pod| pod.ready || pod.all_containers_running;
        let running = pods.iter().copied().filter(is_running).collect();
        let Autoscaler { target, is_asleep, .. } = autoscaler;
        (!pods.is_empty()).then_some(Self {
            name,
            target,
            is_asleep: *is_asleep,
            running,
            pods,
            groups,
        })
    }

    /// The others stay unheard.
    pub fn pods_to_read(&self) -> impl Iterator<Item = &'a Pod> {
        self.running.iter().copied().take(POD_LIMIT)
    }

    /// Whether requests come through it: a Service selects it, or the namespace has none that could
    /// lead past it.
    pub fn is_in_path(&self) -> bool {
        let services = self.groups.range((GroupKind::Service, String::new())..);
        let mut services = services.map(|(_, it)| it).filter(|it| it.selector.is_some()).peekable();
        services.peek().is_none()
            || services.any(|service| self.pods.iter().any(|pod| brings_requests(service, pod)))
    }

    /// A Service that names the gateway's label, and selects no pod for the other labels that it names.
    /// kubectl merges selectors when a manifest from before the gateway is applied again.
    pub fn service_with_merged_selector(&self) -> Option<&'a str> {
        let names_it = |it: &Requirement| it.key == LABEL && it.test.passes(Some(self.name));
        let is_merged = |selector: &Selector| {
            selector.0.len() > 1
                && selector.0.iter().any(names_it)
                && !self.pods.iter().any(|pod| selector.matches(&pod.labels))
        };
        let mut services = self.groups.range((GroupKind::Service, String::new())..);
        let ((_, name), _) =
            services.find(|(_, it)| it.selector.as_ref().is_some_and(is_merged))?;
        Some(name)
    }

    /// Whether no Service leads to this pod of the workload's, but one that `expose` has made for scrapes.
    pub fn is_only_way_to(&self, backend: &Pod) -> bool {
        let selects = |service: &Group, pod: &Pod| {
            service.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
        };
        let is_for_scrapes = |name: &str| {
            let of_clients = name
                .strip_suffix("-pods")
                .and_then(|it| self.groups.get(&(GroupKind::Service, it.into())));
            of_clients.is_some_and(|service| self.pods.iter().any(|pod| selects(service, pod)))
        };
        let mut services = self.groups.range((GroupKind::Service, String::new())..);
        services.all(|((_, name), service)| !selects(service, backend) || is_for_scrapes(name))
    }
}

/// The command that replaces a Service's whole selector by this JSON. The API server has checked the names
/// and labels, so none can end its quotes.
pub fn point_service(namespace: &str, service: &str, selector: &str) -> String {
    let patch = format!(r#"[{{"op":"replace","path":"/spec/selector","value":{selector}}}]"#);
    format!("kubectl patch -n {namespace} service/{service} --type=json -p '{patch}'")
}

/// For a Service whose selector has been merged with the label of this GpuAutoscaler's gateway.
pub fn mend_selector(namespace: &str, service: &str, autoscaler: &str) -> String {
    let patch = point_service(namespace, service, &format!(r#"{{"{LABEL}":"{autoscaler}"}}"#));
    format!(
        "{patch}\nThen keep this in place of its old manifest:\n\
         gpuscale expose {autoscaler} -n {namespace} --service {service} --edited-service"
    )
}

/// A Service that is only for scrapes of the gateway's page brings none.
fn brings_requests(service: &Group, pod: &Pod) -> bool {
    let is_page = |port: &str| {
        let mut declared = pod.scrape_target.ports.iter();
        port == PORT_NAME
            || declared.any(|(name, number)| name == PORT_NAME && port.parse() == Ok(*number))
    };
    service.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && !service.only_port.as_deref().is_some_and(is_page)
}
