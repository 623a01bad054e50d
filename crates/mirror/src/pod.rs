//! What both the server and the gateway ask of a Pod object.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    Container, ContainerPort, ContainerStatus, Pod, PodCondition, PodSpec, PodStatus,
};

pub fn tcp_ports(container: &Container) -> impl Iterator<Item = &ContainerPort> {
    let ports = container.ports.iter().flatten();
    ports.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
}

/// The containers that run for the pod's whole life: its own and its sidecars.
pub fn lasting_containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    let sidecars = spec
        .init_containers
        .iter()
        .flatten()
        .filter(|it| it.restart_policy.as_deref() == Some("Always"));
    spec.containers.iter().chain(sidecars)
}

pub fn named_port(spec: &PodSpec, name: &str) -> Option<u16> {
    let mut ports = lasting_containers(spec).flat_map(tcp_ports);
    ports.find(|port| port.name.as_deref() == Some(name))?.container_port.try_into().ok()
}

pub fn address(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub fn condition<'a>(status: &'a PodStatus, kind: &str) -> Option<&'a PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

pub fn holds(status: &PodStatus, kind: &str) -> bool {
    condition(status, kind).is_some_and(|condition| condition.status == "True")
}

pub fn statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    status.container_statuses.iter().chain(&status.init_container_statuses).flatten()
}

/// In milliseconds since the epoch. `None` unless it is running.
pub fn start_of(container: &Container, status: &PodStatus) -> Option<i64> {
    let state = statuses(status).find(|it| it.name == container.name)?.state.as_ref()?;
    Some(state.running.as_ref()?.started_at.as_ref()?.0.as_millisecond())
}
