//! The workload's pods, as backends.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use gpuscale_api::gateway::{LABEL, SHARED_LABEL};
use gpuscale_mirror::pod::{address, holds, is_finished};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::checks::Checks;
use super::ports::TargetPort;
use super::starts::Starts;
use crate::directory::Directory;
use crate::switchboard::Switchboard;
use crate::upstream::Backend;
use crate::workload::{Sight, Workload};

const NO_PORT: &str = "the pods do not say on which port they serve; set spec.gateway.port";

/// They are in the switchboard until this is dropped.
pub struct Pods {
    workload: Arc<Workload>,
    directory: Arc<Directory>,
    board: Arc<Switchboard>,
    ports: Vec<TargetPort>,
    /// By name.
    known: HashMap<String, Known>,
    starts: Arc<Starts>,
    is_listed: bool,
}

struct Known {
    uid: Option<String>,
    ip: Option<IpAddr>,
    lacks_port: bool,
    backend: Arc<Backend>,
    checking: Option<(Checks, AbortOnDropHandle<()>)>,
}

impl Pods {
    pub fn new(
        workload: Arc<Workload>,
        directory: Arc<Directory>,
        ports: Vec<TargetPort>,
        starts: Arc<Starts>,
    ) -> Self {
        let board = workload.board.clone();
        Self { workload, directory, board, ports, known: HashMap::new(), starts, is_listed: false }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.known.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.known.contains_key(name)
    }

    pub fn set(&mut self, name: &str, pod: Option<&Pod>) {
        let pod = pod.filter(|pod| is_replica(pod));
        self.starts.set(name, pod);
        let is_same = |known: &Known| pod.is_some_and(|pod| pod.metadata.uid == known.uid);
        let mut earlier = self.known.remove(name);
        if earlier.take_if(|known| !is_same(known)).is_some() {
            self.board.remove_backend(name);
        }
        if let Some(pod) = pod {
            let same = earlier.filter(|known| known.ip == address(pod));
            let mut known = same.unwrap_or_else(|| self.add(name, pod));
            self.judge(&mut known, pod);
            self.known.insert(name.to_owned(), known);
        }
        if self.is_listed {
            self.check_ports();
        }
    }

    pub fn note_listed(&mut self) {
        if !std::mem::replace(&mut self.is_listed, true) {
            *self.workload.sight.lock() = Sight::Listed;
            self.check_ports();
            self.directory.changes.send_replace(());
        }
    }

    fn check_ports(&self) {
        let lacks_port = !self.known.is_empty() && self.known.values().all(|it| it.lacks_port);
        let mut sight = self.workload.sight.lock();
        if lacks_port {
            self.board.set_failure(Some(NO_PORT.into()));
        }
        if matches!(*sight, Sight::Listed | Sight::NoPort(_)) {
            *sight = if lacks_port { Sight::NoPort(NO_PORT.into()) } else { Sight::Listed };
        }
    }

    fn add(&self, name: &str, pod: &Pod) -> Known {
        let ip = address(pod);
        let numbers = Vec::from_iter(self.ports.iter().map(|port| port.of(pod.spec.as_ref()?)));
        let addresses = numbers.iter().map(|number| Some(SocketAddr::new(ip?, (*number)?)));
        let backend = Arc::new(Backend::new(name.into(), addresses));
        self.board.add_backend(&backend);
        let lacks_port = self.ports == [TargetPort::Apparent] && numbers == [None];
        Known { uid: pod.metadata.uid.clone(), ip, lacks_port, backend, checking: None }
    }

    /// By the kubelet's word, or while it starts by its own checks.
    fn judge(&self, known: &mut Known, pod: &Pod) {
        let is_ready = pod.status.as_ref().is_some_and(|status| holds(status, "Ready"));
        let checks = if is_ready || known.lacks_port { None } else { Checks::of(pod) };
        if checks.is_some() && checks.as_ref() == known.checking.as_ref().map(|(checks, _)| checks)
        {
            return;
        }
        known.checking = checks.map(|checks| {
            let run = checks.clone().run(self.board.clone(), known.backend.clone());
            (checks, AbortOnDropHandle::new(tokio::spawn(run)))
        });
        self.board.set_fit(&known.backend, is_ready && known.ip.is_some() && !known.lacks_port);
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
        && ![LABEL, SHARED_LABEL].iter().any(|label| pod.labels().contains_key(*label))
}
