//! The workload's pods, as backends.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use gpuscale_api::gateway::LABEL;
use gpuscale_mirror::pod::{address, holds, is_finished, named_port};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::checks::Checks;
use super::starts::Starts;
use crate::switchboard::Switchboard;
use crate::upstream::Backend;

#[derive(Clone, Debug, PartialEq)]
pub enum TargetPort {
    Number(u16),
    Name(String),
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

impl fmt::Display for TargetPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// They are in the switchboard until this is dropped.
pub struct Pods {
    board: Arc<Switchboard>,
    ports: Vec<TargetPort>,
    /// By name.
    known: HashMap<String, Known>,
    starts: Arc<Starts>,
}

struct Known {
    uid: Option<String>,
    ip: Option<IpAddr>,
    backend: Arc<Backend>,
    checking: Option<(Checks, AbortOnDropHandle<()>)>,
}

impl Pods {
    pub fn new(board: Arc<Switchboard>, ports: Vec<TargetPort>, starts: Arc<Starts>) -> Self {
        Self { board, ports, known: HashMap::new(), starts }
    }

    pub fn set(&mut self, name: &str, pod: Option<Pod>) {
        let pod = pod.filter(is_replica);
        self.starts.set(name, pod.as_ref());
        let is_same = |known: &Known| pod.as_ref().is_some_and(|pod| pod.metadata.uid == known.uid);
        let mut earlier = self.known.remove(name);
        if earlier.take_if(|known| !is_same(known)).is_some() {
            self.board.remove_backend(name);
        }
        let Some(pod) = pod else { return };
        let same = earlier.filter(|known| known.ip == address(&pod));
        let mut known = same.unwrap_or_else(|| self.add(name, &pod));
        self.judge(&mut known, &pod);
        self.known.insert(name.to_owned(), known);
    }

    fn add(&self, name: &str, pod: &Pod) -> Known {
        let ip = address(pod);
        let resolve = |port: &TargetPort| {
            let number = match port {
                TargetPort::Number(number) => *number,
                TargetPort::Name(name) => named_port(pod.spec.as_ref()?, name)?,
            };
            Some(SocketAddr::new(ip?, number))
        };
        let backend = Arc::new(Backend::new(name.into(), self.ports.iter().map(resolve)));
        self.board.add_backend(&backend);
        Known { uid: pod.metadata.uid.clone(), ip, backend, checking: None }
    }

    /// By the kubelet's word, or while it starts by its own checks.
    fn judge(&self, known: &mut Known, pod: &Pod) {
        let is_ready = pod.status.as_ref().is_some_and(|status| holds(status, "Ready"));
        let checks = if is_ready { None } else { Checks::of(pod) };
        if checks.is_some() && checks.as_ref() == known.checking.as_ref().map(|(checks, _)| checks)
        {
            return;
        }
        known.checking = checks.map(|checks| {
            let run = checks.clone().run(self.board.clone(), known.backend.clone());
            (checks, AbortOnDropHandle::new(tokio::spawn(run)))
        });
        self.board.set_fit(&known.backend, is_ready && known.ip.is_some());
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        for name in self.known.keys() {
            self.board.remove_backend(name);
            self.starts.set(name, None);
        }
    }
}

/// A gateway never sends to a gateway, whatever the selector says.
fn is_replica(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none()
        && !is_finished(pod)
        && !pod.labels().contains_key(LABEL)
}
