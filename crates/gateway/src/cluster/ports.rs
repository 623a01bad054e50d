//! The port on which a pod serves.

use std::str::FromStr;

use gpuscale_mirror::pod::{lasting_containers, named_port, tcp_ports};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

#[derive(Clone, Debug, PartialEq)]
pub enum TargetPort {
    Number(u16),
    Name(String),
    /// The only one that the pod declares, or else the only one that its readiness probes ask.
    Apparent,
}

impl TargetPort {
    pub fn of(&self, spec: &PodSpec) -> Option<u16> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Name(name) => named_port(spec, name),
            Self::Apparent => {
                let declared = lasting_containers(spec).flat_map(tcp_ports);
                let probed = lasting_containers(spec).filter_map(|it| probed_port(spec, it));
                only(declared.filter_map(|port| port.container_port.try_into().ok()))
                    .or_else(|| only(probed))
            }
        }
    }
}

pub fn number_of(port: &IntOrString, spec: &PodSpec) -> Option<u16> {
    match port {
        IntOrString::Int(number) => (*number).try_into().ok(),
        IntOrString::String(name) => named_port(spec, name),
    }
}

fn probed_port(spec: &PodSpec, container: &Container) -> Option<u16> {
    let probe = container.readiness_probe.as_ref()?;
    let by_http = probe.http_get.as_ref().map(|get| &get.port);
    number_of(by_http.or(probe.tcp_socket.as_ref().map(|socket| &socket.port))?, spec)
}

fn only(mut numbers: impl Iterator<Item = u16>) -> Option<u16> {
    numbers.next().filter(|first| numbers.all(|other| other == *first))
}

impl FromStr for TargetPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = text.chars().any(|it| it.is_ascii_lowercase())
            && text.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-');
        match text.parse() {
            Ok(number) if number > 0 => Ok(Self::Number(number)),
            _ if is_name => Ok(Self::Name(text.to_owned())),
            _ => Err("expected a port from 1 to 65535, or the name of a container's port"),
        }
    }
}
